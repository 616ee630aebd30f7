//! Finding the newest change of each key. Only keys are read, and the files stay as they are.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use roaring::RoaringBitmap;
use wakelog_keyed::{KeyMap, Keys};
use wakelog_model::meta::Op;
use wakelog_model::{Error, Result};

use crate::{Log, Novelty, Segment, Shape};

/// Takes files from the newest to the oldest.
#[derive(Default)]
pub struct Fold {
    newest: KeyMap<Newest>,
    /// Each file's number of rows.
    files: Vec<u32>,
    rows: u32,
}

struct Newest {
    /// How many rows were taken before it.
    age: u32,
    /// It is a delete, and the row that it removes has not been met yet.
    awaits_row: bool,
    /// The oldest change so far found no row with the key.
    is_new: bool,
}

/// A file's rows by what they mean for their keys. All others have been overtaken.
#[derive(Debug, Default)]
pub struct Verdict {
    pub upserts: RoaringBitmap,
    pub deletes: RoaringBitmap,
    /// The last values of keys that were deleted afterwards.
    pub last_values: RoaringBitmap,
}

impl Fold {
    /// `batches` hold every row of the next older file, with the columns of [`Shape::key_schema`].
    pub fn older(
        &mut self,
        batches: &[RecordBatch],
        skip: &RoaringBitmap,
        novelty: Novelty,
    ) -> Result<Verdict> {
        let (mut upserts, mut deletes, mut last_values) = (Vec::new(), Vec::new(), Vec::new());
        let mut row = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
        self.files.push(row);
        for batch in batches.iter().rev() {
            let (ops, key) =
                batch.columns().split_last().ok_or_else(|| Error::internal("a fold has no key"))?;
            for (key, op) in Keys::new(key)?.iter().zip(ops.as_primitive::<Int32Type>().values().iter()).rev()
            {
                let age = self.rows;
                (row, self.rows) = (row - 1, age.wrapping_add(1));
                if skip.contains(row) {
                    continue;
                }
                let (is_delete, mut is_newest) = (*op == Op::Delete as i32, false);
                let newest = self.newest.get_or_insert_with(key, || {
                    is_newest = true;
                    Newest { age, awaits_row: is_delete, is_new: false }
                });
                newest.is_new =
                    novelty >= if *op == Op::Insert as i32 { Novelty::Inserts } else { Novelty::Absent };
                if is_newest {
                    if is_delete { deletes.push(row) } else { upserts.push(row) }
                } else if !is_delete && std::mem::take(&mut newest.awaits_row) {
                    last_values.push(row);
                }
            }
        }
        let bitmap =
            |rows: Vec<u32>| RoaringBitmap::from_sorted_iter(rows.into_iter().rev()).map_err(Error::internal);
        Ok(Verdict {
            upserts: bitmap(upserts)?,
            deletes: bitmap(deletes)?,
            last_values: bitmap(last_values)?,
        })
    }

    /// For each file in the order taken: the newest changes of keys that the table lacked before all of
    /// them. The files must have had fewer than 2³² rows.
    pub fn new_rows(self) -> Vec<RoaringBitmap> {
        let mut ages: Vec<_> =
            self.newest.values().filter(|newest| newest.is_new).map(|newest| newest.age).collect();
        ages.sort_unstable();
        let (mut ages, mut end) = (&ages[..], 0);
        let rows_of = |rows: &u32| {
            end += rows;
            let own;
            (own, ages) = ages.split_at(ages.partition_point(|age| *age < end));
            own.iter().rev().map(|age| end - 1 - age).collect()
        };
        self.files.iter().map(rows_of).collect()
    }
}

/// Narrows all of a table's segments to the rows that it has at their end.
pub async fn only_live_rows(log: &Log, shape: &Shape, mut segments: Vec<Segment>) -> Result<Vec<Segment>> {
    Segment::keep_after_last_clear(&mut segments);
    let distinct = segments.iter().filter_map(Segment::file).all(|file| file.novelty >= Novelty::Absent);
    let mut fold = Fold::default();
    for file in segments.iter_mut().rev().filter_map(Segment::file_mut) {
        file.novelty = Novelty::Unseen;
        if !distinct {
            let (batches, skip) =
                (log.open(file).await?.read(&shape.key_schema, None).await?, file.skip.clone());
            let verdict;
            (verdict, fold) =
                tokio::task::spawn_blocking(move || (fold.older(&batches, &skip, Novelty::Unknown), fold))
                    .await?;
            file.skip.insert_range(0..file.rows);
            file.skip -= verdict?.upserts;
        }
    }
    segments.retain(|segment| segment.changes() > 0);
    Ok(segments)
}
