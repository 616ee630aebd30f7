//! One table's changes since the last record.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use tokio_util::task::AbortOnDropHandle;
use wakelog_log::{Novelty, Packer, Segment, Shape};
use wakelog_model::meta::Op;
use wakelog_model::{Result, meta};

/// Rows are written out when they take this much.
pub const PENDING_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Pending {
    pub segments: Vec<Segment>,
    /// The rows of the next segment.
    pub open: Vec<RecordBatch>,
    pub open_rows: u32,
    open_bytes: usize,
    pub widest_open_row: u64,
    /// That of the open rows, if there are any.
    novelty: Option<Novelty>,
    writing: Option<(Range<usize>, Writing)>,
}

type Writing = AbortOnDropHandle<Result<Vec<Segment>>>;

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.open.is_empty()
    }

    /// What it holds in memory, and is not writing out yet.
    pub fn bytes(&self) -> usize {
        let first = self.writing.as_ref().map_or(0, |(span, _)| span.end);
        self.open_bytes + self.segments[first..].iter().map(Segment::unplaced_bytes).sum::<usize>()
    }

    /// `exact` says that the log has just the source's rows, so that an insert is sure to be new to it.
    pub fn push(&mut self, batch: RecordBatch, exact: bool) {
        let ops = Shape::added(&batch, meta::OP_CODE).as_primitive::<Int32Type>().values();
        let novelty = match exact {
            true if ops.iter().all(|op| *op == Op::Insert as i32) => Novelty::Absent,
            true => Novelty::Inserts,
            false => Novelty::Unknown,
        };
        self.novelty = Some(self.novelty.map_or(novelty, |so_far| so_far.min(novelty)));
        self.open_rows += batch.num_rows() as u32;
        self.open_bytes +=
            batch.columns().iter().map(|column| wakelog_keyed::value_bytes(column) + 256).sum::<usize>();
        self.widest_open_row = self.widest_open_row.max(Shape::widest_row(batch.columns()));
        self.open.push(batch);
    }

    /// Turns the open rows into a segment, which stays in memory, and sees any write through.
    pub async fn seal(&mut self, shape: &Arc<Shape>) -> Result<()> {
        if !self.open.is_empty() {
            let Self { segments, open, novelty, writing, .. } = std::mem::take(self);
            let (shape, novelty) = (shape.clone(), novelty.unwrap_or(Novelty::Unknown));
            (self.segments, self.writing) = (segments, writing);
            self.segments.extend(tokio::task::spawn_blocking(move || shape.encode(open, novelty)).await??);
        }
        if let Some((span, writing)) = self.writing.take() {
            for (segment, written) in self.segments[span].iter_mut().zip(writing.await??) {
                segment.take_place_of(&written);
            }
        }
        Ok(())
    }

    /// Frees memory if it holds much. The write goes on while the next rows are gathered.
    pub async fn spill(&mut self, shape: &Arc<Shape>, packer: &Packer) -> Result<()> {
        let bytes = self.bytes();
        if bytes < PENDING_BYTES {
            return Ok(());
        }
        self.seal(shape).await?;
        let first = self.segments.iter().position(|segment| segment.unplaced_bytes() > 0).unwrap_or(0);
        let (mut copies, packer) = (self.segments[first..].to_vec(), packer.clone());
        let write = async move { packer.place(copies.iter_mut().collect::<Vec<_>>()).await.map(|()| copies) };
        self.writing = Some((first..self.segments.len(), AbortOnDropHandle::new(tokio::spawn(write))));
        // There is no room for two huge rows at once.
        if bytes > PENDING_BYTES * 2 { self.seal(shape).await } else { Ok(()) }
    }

    /// The log may have had rows that the source had silently lost.
    pub fn doubt_novelty(&mut self) {
        self.novelty = self.novelty.map(|_| Novelty::Unknown);
        self.segments
            .iter_mut()
            .filter_map(Segment::file_mut)
            .for_each(|file| file.novelty = Novelty::Unknown);
    }
}
