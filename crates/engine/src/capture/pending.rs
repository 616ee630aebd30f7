//! One table's changes since the last record.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use wakelog_log::{Novelty, Segment, Shape};
use wakelog_model::meta::Op;
use wakelog_model::{Result, meta};

#[derive(Default)]
pub struct Pending {
    pub segments: Vec<Segment>,
    /// The rows of the next segment.
    pub open: Vec<RecordBatch>,
    pub open_rows: u32,
    open_bytes: usize,
    pub widest_open_row: u64,
    /// Whether an open row may replace another.
    replaces: bool,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.open.is_empty()
    }

    /// What it holds in memory.
    pub fn bytes(&self) -> usize {
        self.open_bytes + self.segments.iter().rev().map(Segment::unplaced_bytes).sum::<usize>()
    }

    /// `exact` says that the log has just the source's rows, so that an insert is sure to be new to it.
    pub fn push(&mut self, batch: RecordBatch, exact: bool) {
        let ops = Shape::added(&batch, meta::OP_CODE).as_primitive::<Int32Type>().values();
        self.replaces |= !exact || ops.iter().any(|op| *op != Op::Insert as i32);
        self.open_rows += batch.num_rows() as u32;
        self.open_bytes +=
            batch.columns().iter().map(|column| wakelog_keyed::value_bytes(column) + 256).sum::<usize>();
        self.widest_open_row = self.widest_open_row.max(Shape::widest_row(batch.columns()));
        self.open.push(batch);
    }

    /// Turns the open rows into a segment, which stays in memory.
    pub async fn seal(&mut self, shape: &Arc<Shape>) -> Result<()> {
        if !self.open.is_empty() {
            let Self { segments, open, replaces, .. } = std::mem::take(self);
            let (shape, novelty) = (shape.clone(), if replaces { Novelty::Unknown } else { Novelty::Absent });
            self.segments = segments;
            self.segments.extend(tokio::task::spawn_blocking(move || shape.encode(open, novelty)).await??);
        }
        Ok(())
    }

    /// The log may have had rows that the source had silently lost.
    pub fn doubt_novelty(&mut self) {
        self.replaces |= !self.open.is_empty();
        self.segments
            .iter_mut()
            .filter_map(Segment::file_mut)
            .for_each(|file| file.novelty = Novelty::Unknown);
    }
}
