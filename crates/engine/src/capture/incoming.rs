//! A batch of changes after the rules, before and after it is put in order by key.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use wakelog_model::meta::Op;
use wakelog_model::source::{Cell, ChangeKind};
use wakelog_model::{Micros, Result};

/// As [`wakelog_model::source::Changes`], with the log's columns.
pub struct Incoming {
    /// They end with `_wakelog_original`.
    pub columns: Vec<ArrayRef>,
    pub kinds: Vec<ChangeKind>,
    pub transactions: Vec<u64>,
    pub times: Vec<Micros>,
    pub unchanged: Vec<Cell>,
    /// The key as the source has it, for asking the source. Empty if it cannot be asked.
    pub source_key: Vec<ArrayRef>,
}

/// One incoming row that becomes a row of the log.
#[derive(Clone, Copy)]
pub struct Pick {
    pub row: u32,
    pub op: Op,
    /// It is the new half of a key change, whose old half is the pick before.
    pub moved: bool,
}

/// Changes by key, in the order in which they are logged.
pub struct Ordered {
    pub rows: Incoming,
    pub picks: Vec<Pick>,
}

impl Pick {
    pub fn new(row: usize, op: Op) -> Self {
        Self { row: row as u32, op, moved: false }
    }
}

impl Incoming {
    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// These rows, in this order. No row with unchanged cells may come twice.
    pub fn take(&self, rows: impl Iterator<Item = u32>) -> Result<Self> {
        let rows = UInt32Array::from_iter_values(rows);
        fn pick<T: Copy>(values: &[T], rows: &UInt32Array) -> Vec<T> {
            rows.values().iter().map(|row| values[*row as usize]).collect()
        }
        let is_whole =
            rows.len() == self.len() && rows.values().iter().zip(0..).all(|(row, index)| *row == index);
        let arrays = |arrays: &[ArrayRef]| {
            if is_whole { Ok(arrays.to_vec()) } else { take_arrays(arrays, &rows, None) }
        };
        let cells = rows.values().iter().zip(0..).filter(|_| !self.unchanged.is_empty());
        let cells = cells
            .flat_map(|(old, row)| self.unchanged_in(*old).iter().map(move |cell| Cell { row, ..*cell }));
        Ok(Self {
            columns: arrays(&self.columns)?,
            kinds: pick(&self.kinds, &rows),
            transactions: pick(&self.transactions, &rows),
            times: pick(&self.times, &rows),
            unchanged: cells.collect(),
            source_key: arrays(&self.source_key)?,
        })
    }

    pub fn ordered(&self, picks: Vec<Pick>) -> Result<Ordered> {
        Ok(Ordered { rows: self.take(picks.iter().map(|pick| pick.row))?, picks })
    }

    pub fn unchanged_in(&self, row: u32) -> &[Cell] {
        let from = &self.unchanged[self.unchanged.partition_point(|cell| cell.row < row)..];
        &from[..from.partition_point(|cell| cell.row == row)]
    }
}
