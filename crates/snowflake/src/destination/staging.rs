//! Uploads the rows of a commit, and sums up each load's steps as a few parts, however many there were.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use wakelog_keyed::value_bytes;
use wakelog_model::destination::{Checkpoint, Load, Stamp};
use wakelog_model::layout::{Layout, Mode};
use wakelog_model::{Error, FieldId, Result, TableId};
use wakelog_sql::runs::{Gathered, Kind, Run, Runs};

use super::bounds::KeyFacts;
use super::wire;
use crate::client::{Folder, StagedFile};

/// Of rows before they are encoded: in one file, and in all that are on their way.
const FILE_BYTES: usize = 16 << 20;
const BUSY_BYTES: usize = 64 << 20;
const UPLOADS_AT_ONCE: usize = 16;

/// A load whose rows are on the stage.
pub struct Staged {
    pub table: TableId,
    pub expected: Option<Checkpoint>,
    pub next: Checkpoint,
    pub match_on: Vec<FieldId>,
    pub parts: Vec<Part>,
}

pub enum Part {
    Clear(Stamp),
    /// Rows that replace none.
    Copy {
        files: Files,
        has_empty_text: bool,
    },
    /// Upserts and deletes, each with the number of its step.
    Merge {
        files: Files,
        keys: KeyFacts,
        upserts: bool,
        deletes: bool,
    },
}

/// The files of the commit's folder whose names start with `prefix`.
pub struct Files {
    pub prefix: String,
    pub count: usize,
    pub rows: u64,
}

/// Sorts one load's runs into parts.
struct Planner {
    load: Staged,
    contents: Contents,
    runs: i32,
}

/// What the table holds after the runs so far.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Nothing,
    /// Rows that share no key with those that continue them, so that even upserts replace nothing.
    OneRun,
    Anything,
}

/// The rows of one file.
struct Parcel {
    /// The start of its name.
    prefix: String,
    batches: Vec<RecordBatch>,
    change: Option<(i32, bool)>,
}

/// Reads one load after another, while earlier files are encoded and uploaded.
pub async fn stage(folder: &Arc<Folder>, loads: Vec<Load>) -> Result<Vec<Staged>> {
    let (room, mut uploads, mut staged) = (Arc::new(Semaphore::new(BUSY_BYTES)), JoinSet::new(), Vec::new());
    for load in loads {
        let match_on = load.match_on();
        let Load { table, expected, next, steps, .. } = load;
        let (layout, own) = (Arc::new(next.layout.clone()), |error: Error| error.in_table(table));
        let contents = if expected.is_none() { Contents::Nothing } else { Contents::Anything };
        let load = Staged { table, expected, next, match_on, parts: Vec::new() };
        let (mut planner, mut runs) = (Planner { load, contents, runs: 0 }, Runs::new(steps));
        while let Some(run) = runs.next(|_| FILE_BYTES).await.map_err(own)? {
            let parcel;
            (parcel, planner) = spawn_blocking(move || (planner.take(run), planner)).await?;
            let Some(parcel) = parcel.map_err(own)? else { continue };
            let bytes: usize = parcel.batches.iter().flat_map(RecordBatch::columns).map(value_bytes).sum();
            let share = bytes.clamp(BUSY_BYTES / UPLOADS_AT_ONCE, BUSY_BYTES) as u32;
            let share = room.clone().acquire_many_owned(share).await.map_err(Error::internal)?;
            let (folder, layout) = (folder.clone(), layout.clone());
            uploads.spawn(async move {
                let _share = share;
                parcel.upload(&folder, table, layout).await
            });
            while let Some(done) = uploads.try_join_next() {
                done??;
            }
        }
        planner.close_part();
        staged.push(planner.load);
    }
    while let Some(done) = uploads.join_next().await {
        done??;
    }
    Ok(staged)
}

impl Parcel {
    async fn upload(self, folder: &Folder, table: TableId, layout: Arc<Layout>) -> Result<()> {
        let Self { prefix, batches, change } = self;
        let file =
            spawn_blocking(move || wire::encode(&layout, batches, change).map(StagedFile::new)).await?;
        let file = file.map_err(|error| error.in_table(table))?;
        folder.put(&format!("{prefix}{}.parquet", hex::encode(&file.digest()[..16])), file).await
    }
}

impl Planner {
    fn take(&mut self, run: Run) -> Result<Option<Parcel>> {
        self.runs += 1;
        match run {
            Run::Rows(rows) => return self.rows(rows),
            Run::Clear(_) if self.contents == Contents::Nothing => {}
            Run::Clear(stamp) if self.load.next.layout.mode == Mode::SoftDelete => {
                self.close_part();
                self.contents = Contents::Anything;
                self.load.parts.push(Part::Clear(stamp));
            }
            Run::Clear(stamp) => {
                (self.load.parts, self.contents) = (vec![Part::Clear(stamp)], Contents::Nothing)
            }
        }
        Ok(None)
    }

    fn rows(&mut self, rows: Gathered) -> Result<Option<Parcel>> {
        let (kind, count) = (rows.kind, rows.count() as u64);
        if kind == Kind::Delete && self.contents == Contents::Nothing {
            return Ok(None);
        }
        self.contents = match self.contents {
            Contents::Nothing => Contents::OneRun,
            Contents::OneRun if rows.continues => Contents::OneRun,
            _ => Contents::Anything,
        };
        let replaces_none = kind == Kind::Insert || self.contents == Contents::OneRun;
        let fresh = || Files { prefix: format!("{}_{}_", self.load.table.0, self.runs), count: 0, rows: 0 };
        match self.load.parts.last() {
            Some(Part::Merge { .. }) => {}
            Some(Part::Copy { .. }) if replaces_none => {}
            _ if replaces_none => self.load.parts.push(Part::Copy { files: fresh(), has_empty_text: false }),
            _ => {
                let key: Vec<_> =
                    self.load.match_on.iter().filter_map(|id| self.load.next.layout.column(*id)).collect();
                let part =
                    Part::Merge { files: fresh(), keys: KeyFacts::new(&key), upserts: false, deletes: false };
                self.load.parts.push(part);
            }
        }

        let batches: Vec<_> = rows.pieces(&[], usize::MAX)?.collect::<Result<_>>()?;
        let (files, change) = match self.load.parts.last_mut() {
            Some(Part::Copy { files, has_empty_text }) => {
                *has_empty_text = *has_empty_text || batches.iter().any(wire::has_empty_text);
                (files, None)
            }
            Some(Part::Merge { files, keys, upserts, deletes }) => {
                batches.iter().try_for_each(|batch| keys.add(batch))?;
                *(if kind == Kind::Delete { deletes } else { upserts }) = true;
                (files, Some((self.runs, kind == Kind::Delete)))
            }
            _ => return Err(Error::internal("rows have no part")),
        };
        files.count += 1;
        files.rows += count;
        Ok(Some(Parcel { prefix: format!("{}{}_", files.prefix, files.count), batches, change }))
    }

    fn close_part(&mut self) {
        if let Some(Part::Merge { keys, .. }) = self.load.parts.last_mut() {
            keys.close();
        }
    }
}
