use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use roaring::RoaringBitmap;
use wakelog_log::{Fold, Novelty, Shape};

use crate::fixture::{DELETE, INSERT, Row, change, table};

const KEYS: i64 = 16;

struct File {
    rows: Vec<Row>,
    skip: RoaringBitmap,
    novelty: Novelty,
}

/// A file and a row in it.
type Places = BTreeSet<(usize, u32)>;

fn file(map: &mut BTreeMap<i64, i64>, random: &mut fastrand::Rng) -> File {
    let (mut rows, mut skip) = (Vec::new(), RoaringBitmap::new());
    for row in 0..random.u32(..12) {
        // A masked row changes nothing.
        let is_masked = random.u8(..5) == 0 && skip.insert(row);
        rows.push(if is_masked { (random.i64(0..KEYS), 0, INSERT) } else { change(map, KEYS, random) });
    }
    let novelty = match random.u8(..3) {
        0 => Novelty::Unknown,
        1 if rows.iter().all(|row| row.2 == INSERT) => Novelty::Absent,
        _ => Novelty::Inserts,
    };
    File { rows, skip, novelty }
}

fn keys(rows: &[Row]) -> RecordBatch {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.2))),
    ];
    RecordBatch::try_new(Shape::of(&table(1)).key_schema.clone(), columns).unwrap()
}

/// Upserts, deletes, last values and new rows.
fn folded(files: &[File], batch_rows: usize) -> [Places; 4] {
    let (mut fold, mut verdicts, mut found) = (Fold::default(), Vec::new(), <[Places; 4]>::default());
    for (at, file) in files.iter().enumerate().rev() {
        let batches: Vec<_> = file.rows.chunks(batch_rows).map(keys).collect();
        verdicts.push((at, fold.older(&batches, &file.skip, file.novelty).unwrap()));
    }
    for ((at, verdict), new) in verdicts.into_iter().zip(fold.new_rows()) {
        let kinds = [verdict.upserts, verdict.deletes, verdict.last_values, new];
        for (places, rows) in found.iter_mut().zip(kinds) {
            places.extend(rows.iter().map(|row| (at, row)));
        }
    }
    found
}

/// The same, from each key's history and the table as it was before.
fn expected(files: &[File], before: &BTreeMap<i64, i64>) -> [Places; 4] {
    let mut histories: BTreeMap<i64, Vec<_>> = BTreeMap::new();
    for (at, file) in files.iter().enumerate() {
        for ((key, _, op), row) in file.rows.iter().zip(0..).filter(|(_, row)| !file.skip.contains(*row)) {
            histories.entry(*key).or_default().push(((at, row), *op));
        }
    }
    let [mut upserts, mut deletes, mut last_values, mut new] = <[Places; 4]>::default();
    for (key, history) in histories {
        let (((first_file, _), _), (newest, op)) = (history[0], history[history.len() - 1]);
        if op == DELETE {
            deletes.insert(newest);
            last_values.extend(history.iter().rfind(|(_, op)| *op != DELETE).map(|(place, _)| *place));
        } else {
            upserts.insert(newest);
        }
        if !before.contains_key(&key) && files[first_file].novelty != Novelty::Unknown {
            new.insert(newest);
        }
    }
    [upserts, deletes, last_values, new]
}

#[test]
fn a_fold_agrees_with_each_keys_history() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let before: BTreeMap<_, _> = (0..KEYS).filter(|_| random.bool()).map(|key| (key, 0)).collect();
        let mut map = before.clone();
        let files: Vec<_> = (0..random.u8(1..6)).map(|_| file(&mut map, &mut random)).collect();
        assert_eq!(folded(&files, random.usize(1..8)), expected(&files, &before), "seed {seed}");
    }
}
