//! What the log has of a table, so that a repeated backfill adds only what differs.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{filter, filter_record_batch};
use parking_lot::Mutex;
use wakelog_keyed::{KeyMap, Keys, conform, decode};
use wakelog_log::{Log, Novelty, Output, Segment, Shape, State, Table, only_live_rows};
use wakelog_model::meta::Op;
use wakelog_model::{Result, field_id};

use super::copy::Tools;
use super::digest::digests;
use super::shape::Shaper;

/// The columns after `_wakelog_original`, which say nothing about a row's values.
const STAMP_COLUMNS: usize = Shape::ADDED.len() - 1;

pub struct Known {
    shape: Arc<Shape>,
    segments: Vec<Segment>,
    /// The hash of each row that the source has not shown yet.
    unmet: Mutex<KeyMap<[u8; 16]>>,
}

impl Known {
    pub async fn load(log: &Log, state: &State, table: &Table, shape: Arc<Shape>) -> Result<Self> {
        let segments = only_live_rows(log, &shape, log.segments(state, table.id).await?).await?;
        let mut unmet = KeyMap::default();
        for file in segments.iter().filter_map(Segment::file) {
            let (bytes, shape, skip) = (log.fetch(file).await?, shape.clone(), file.skip.clone());
            let add = move || {
                for batch in decode(bytes, &shape.schema, &skip)? {
                    let batch = batch?;
                    let hashes = digests(&batch.columns()[..batch.num_columns() - STAMP_COLUMNS]);
                    for (key, hash) in Keys::of(&batch, &shape.key)?.iter().zip(hashes) {
                        unmet.insert(key, hash.to_le_bytes());
                    }
                }
                Result::<_>::Ok(unmet)
            };
            unmet = tokio::task::spawn_blocking(add).await??;
        }
        Ok(Self { shape, segments, unmet: Mutex::new(unmet) })
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The rows that the log has otherwise, and unless `known_only` those that it lacks.
    pub fn differing(&self, columns: Vec<ArrayRef>, known_only: bool) -> Result<Vec<ArrayRef>> {
        let fields = self.shape.schema.fields();
        let key = self
            .shape
            .key
            .iter()
            .filter_map(|id| fields.iter().position(|field| field_id(field) == Some(*id)));
        let keys = Keys::new(&key.map(|index| columns[index].clone()).collect::<Vec<_>>())?;
        let hashes = digests(&columns);
        let differs: Vec<bool> = {
            let mut unmet = self.unmet.lock();
            let rows = keys.iter().zip(hashes);
            rows.map(|(key, hash)| unmet.remove(key).map_or(!known_only, |known| known != hash.to_le_bytes()))
                .collect()
        };
        let differs = BooleanArray::from(differs);
        Ok(columns.iter().map(|column| filter(column, &differs)).collect::<Result<_, _>>()?)
    }

    /// Deletes for the rows that the source never showed.
    pub async fn vanished(&self, tools: &Tools, shaper: &Shaper) -> Result<Vec<Segment>> {
        let mut output = Output::new(self.shape.clone(), tools.packer.clone(), Novelty::Unknown);
        for file in self.segments.iter().filter_map(Segment::file) {
            if self.unmet.lock().is_empty() {
                break;
            }
            for batch in tools.log.open(file).await?.read(&self.shape.key_schema, None).await? {
                let gone: Vec<bool> = {
                    let mut unmet = self.unmet.lock();
                    Keys::of(&batch, &self.shape.key)?.iter().map(|key| unmet.remove(key).is_some()).collect()
                };
                let rows = conform(&filter_record_batch(&batch, &gone.into())?, &self.shape.schema)?;
                let columns = rows.columns()[..rows.num_columns() - STAMP_COLUMNS].to_vec();
                output.write(shaper.stamped(columns, tools, Op::Delete)?).await?;
            }
        }
        output.finish().await
    }
}
