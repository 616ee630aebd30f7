//! Where the latest row of each key is, in the log or among the pending changes.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int32Type, SchemaRef};
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use wakelog_keyed::{Key, KeyMap, Keys, StoredFile, conform};
use wakelog_log::{File, Log, Segment, Shape};
use wakelog_model::meta::Op;
use wakelog_model::{Error, Result};

use super::pending::Pending;

/// Footers kept in memory.
const OPEN_FILES: usize = 1_024;

/// Segments are numbered in order: the committed ones, the pending ones, and then the open rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub segment: u32,
    pub row: u32,
}

#[derive(Default)]
pub struct Versions {
    rows: KeyMap<Location>,
    /// For each segment, how many keys point at it.
    live: Vec<u32>,
    /// Those that nothing points at are forgotten.
    committed: Vec<Option<Box<File>>>,
    footers: Mutex<std::collections::HashMap<u32, StoredFile>>,
}

impl Versions {
    pub async fn load(log: &Log, shape: &Shape, committed: &[Segment]) -> Result<Self> {
        let mut versions = Self::default();
        versions.add_segments(log, shape, 0, committed).await?;
        versions.commit(committed);
        Ok(versions)
    }

    pub fn get(&self, key: Key<'_>) -> Option<Location> {
        self.rows.get(key).copied()
    }

    /// Takes in `segments`, the first of which has this index among the pending ones.
    pub async fn add_segments(
        &mut self,
        log: &Log,
        shape: &Shape,
        index: usize,
        segments: &[Segment],
    ) -> Result<()> {
        for (segment, index) in segments.iter().zip(index..) {
            let Some(file) = segment.file() else {
                self.rows = KeyMap::default();
                self.live.fill(0);
                continue;
            };
            let mut row = 0;
            for batch in log.open(file).await?.read(&shape.key_schema, None).await? {
                self.add_rows(&batch, shape, index, row, &file.skip)?;
                row += batch.num_rows() as u32;
            }
        }
        Ok(())
    }

    /// The batch's last column is the operation. Returns whether an insert met its key.
    pub fn add_rows(
        &mut self,
        batch: &RecordBatch,
        shape: &Shape,
        index: usize,
        first_row: u32,
        skip: &RoaringBitmap,
    ) -> Result<bool> {
        let segment = self.committed.len() + index;
        self.live.resize(self.live.len().max(segment + 1), 0);
        let ops = batch.column(batch.num_columns() - 1).as_primitive::<Int32Type>().values();
        let mut collided = false;
        for ((key, op), row) in Keys::of(batch, &shape.key)?.iter().zip(ops).zip(first_row..) {
            let replaced = match *op {
                _ if skip.contains(row) => continue,
                op if op == Op::Delete as i32 => self.rows.remove(key),
                _ => {
                    self.live[segment] += 1;
                    self.rows.insert(key, Location { segment: segment as u32, row })
                }
            };
            if let Some(replaced) = replaced {
                self.live[replaced.segment as usize] -= 1;
                collided |= *op == Op::Insert as i32;
            }
        }
        Ok(collided)
    }

    /// The pending segments have their places and are about to leave.
    pub fn commit(&mut self, segments: &[Segment]) {
        let first = self.committed.len();
        self.committed.extend(segments.iter().map(|segment| segment.file().cloned().map(Box::new)));
        self.live.resize(self.live.len().max(self.committed.len()), 0);
        // Each pass looks at every segment, so passes get rarer as they get longer.
        let stride = self.committed.len() / 64 + 1;
        if first / stride != self.committed.len() / stride {
            self.committed
                .iter_mut()
                .zip(&self.live)
                .filter(|(_, live)| **live == 0)
                .for_each(|(file, _)| *file = None);
        }
        self.footers
            .get_mut()
            .retain(|segment, _| (*segment as usize) < first && self.live[*segment as usize] > 0);
    }

    /// A bound on the size of any one of a segment's rows.
    pub fn widest_row(&self, segment: u32, pending: &Pending) -> u64 {
        self.file(segment, pending).map_or(pending.widest_open_row, |file| file.widest_row)
    }

    /// Some columns of some of a segment's rows, in their order.
    pub async fn read(
        &self,
        log: &Log,
        pending: &Pending,
        segment: u32,
        rows: &RoaringBitmap,
        schema: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        let Some(file) = self.file(segment, pending) else {
            if segment as usize != self.committed.len() + pending.segments.len() {
                return Err(Error::internal("the index points at a segment that is gone"));
            }
            let (mut batches, mut first) = (Vec::new(), 0);
            for batch in &pending.open {
                let end = first + batch.num_rows() as u32;
                let rows = UInt32Array::from_iter_values(rows.range(first..end).map(|row| row - first));
                if !rows.is_empty() {
                    batches.push(take_record_batch(&conform(batch, schema)?, &rows)?);
                }
                first = end;
            }
            return Ok(batches);
        };
        let known = self.footers.lock().get(&segment).cloned();
        let stored = match known {
            Some(stored) => stored,
            None => log.open(file).await?,
        };
        // A footer holds on to a file that is only in memory.
        if file.is_placed() {
            let mut footers = self.footers.lock();
            if footers.len() >= OPEN_FILES {
                footers.clear();
            }
            footers.insert(segment, stored.clone());
        }
        stored.read(schema, Some(rows)).await
    }

    fn file<'a>(&'a self, segment: u32, pending: &'a Pending) -> Option<&'a File> {
        match (segment as usize).checked_sub(self.committed.len()) {
            None => self.committed[segment as usize].as_deref(),
            Some(index) => pending.segments.get(index)?.file(),
        }
    }
}
