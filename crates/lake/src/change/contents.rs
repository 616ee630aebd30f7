//! A table's files in memory, and the work on them that takes CPU time and never waits.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use wakelog_keyed::Keys;
use wakelog_model::Result;

use super::Rewrite;
use super::index::{Deleted, FileNumber, Index, Place};
use crate::catalog::Marks;
use crate::folder::Folder;
use crate::iceberg::{DataFile, Manifest, Snapshot, manifest, vector};

const PARALLEL_READS: usize = 32;

#[derive(Default)]
pub(crate) struct Contents {
    pub files: BTreeMap<FileNumber, DataFile>,
    pub(super) manifests: Vec<Manifest>,
    pub(super) deleted: Deleted,
    pub(super) index: Option<Index>,
    pub rewrite: Option<Rewrite>,
    next_number: FileNumber,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrival {
    Adds,
    Replaces,
}

impl Contents {
    pub async fn read(folder: &Folder, snapshot: &Snapshot) -> Result<Self> {
        let manifest::Inventory { manifests, files } = manifest::read(folder, snapshot).await?;
        let reads: Vec<_> = files.iter().map(|file| vector::read(folder, file)).collect();
        let vectors: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        let mut contents = Self { manifests, ..Self::default() };
        for (file, deleted) in files.into_iter().zip(vectors) {
            let number = contents.new_number(deleted);
            contents.files.insert(number, file);
        }
        Ok(contents)
    }

    /// The files of another program's compaction. `None` unless it has kept as many rows as `marks` says: one
    /// that has missed a delete has more.
    pub async fn import(folder: &Folder, snapshot: &Snapshot, marks: &Marks) -> Result<Option<Self>> {
        let live = |(file, deleted): &(DataFile, RoaringBitmap)| file.rows.saturating_sub(deleted.len());
        let undo = |reason: &str| {
            let name = &marks.checkpoint.layout.name;
            tracing::warn!("another program's compaction of {name} is undone: {reason}");
            Ok(None)
        };
        let files = match manifest::read_foreign(folder, snapshot).await {
            Ok(Some(files)) if files.iter().map(live).sum::<u64>() == marks.rows => files,
            Ok(Some(_)) => return undo("it has other rows"),
            Ok(None) => return undo("it has files that the lake cannot take over"),
            Err(error) if error.is_passing() => return Err(error),
            Err(error) => return undo(&error.message),
        };
        let mut contents = Self::default();
        for (file, deleted) in files {
            let number = contents.new_number(deleted);
            contents.files.insert(number, file);
        }
        Ok(Some(contents))
    }

    pub(super) fn new_number(&mut self, deleted: RoaringBitmap) -> FileNumber {
        self.next_number += 1;
        self.deleted.0.insert(self.next_number, deleted);
        self.next_number
    }

    /// Of those in [`Contents::files`].
    pub(super) fn live_rows(&self, number: FileNumber) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.files[&number].rows as u32);
        rows - &self.deleted.0[&number]
    }

    pub(super) fn live_count(&self) -> usize {
        self.files.values().map(DataFile::live_rows).sum::<u64>() as usize
    }

    pub(super) fn remove(&mut self, number: FileNumber) {
        self.files.remove(&number);
        self.deleted.0.remove(&number);
        if let Some(index) = &mut self.index {
            index.covered.remove(&number);
            index.rows.forget(number);
        }
    }

    pub(super) fn clear(&mut self) {
        (self.files, self.deleted, self.index, self.rewrite) = Default::default();
    }

    /// Tells the index, if there is one, that these are the keys of those rows of a file.
    pub(super) fn note(
        &mut self,
        batch: &RecordBatch,
        file: FileNumber,
        rows: impl Iterator<Item = u32>,
        arrival: Arrival,
    ) -> Result<()> {
        let Some(index) = &mut self.index else { return Ok(()) };
        let keys = Keys::of(batch, &index.key)?;
        match arrival {
            Arrival::Adds => index.rows.add(&keys, file, rows, &self.deleted)?,
            Arrival::Replaces => {
                self.deleted.extend(index.rows.replace(&keys, rows.map(|row| Place { file, row }))?)
            }
        }
        index.covered.insert(file);
        Ok(())
    }
}
