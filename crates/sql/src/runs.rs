//! Regroups a load's steps into runs of one kind and a bounded size, whatever size they came in.

use std::iter::once;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::{SortColumn, concat, interleave_record_batch, lexsort_to_indices};
use futures::stream::{BoxStream, Fuse, StreamExt};
use tokio::task::spawn_blocking;
use wakelog_model::destination::{Batches, Rows, Stamp, Step};
use wakelog_model::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Insert,
    Upsert,
    Delete,
}

pub enum Run {
    Clear(Stamp),
    Rows(Gathered),
}

/// Rows of neighbouring steps of one kind; at least one. Upserts and deletes share no key.
pub struct Gathered {
    pub kind: Kind,
    /// Whether only the limit parts it from the run before, so that the two share no key either. An
    /// empty step of another kind makes no run, but does part them.
    pub continues: bool,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

/// A step that has been taken from the stream and not used up.
enum Begun {
    Clear(Stamp),
    Rows(Kind, Batches),
}

pub struct Runs {
    steps: Fuse<BoxStream<'static, Result<Step>>>,
    begun: Option<Begun>,
    /// The kind of the last run, unless a step of another kind has come since.
    unbroken: Option<Kind>,
}

impl Runs {
    pub fn new(steps: BoxStream<'static, Result<Step>>) -> Self {
        Self { steps: steps.fuse(), begun: None, unbroken: None }
    }

    /// A run is closed once it holds as many bytes as `limit` gives for its kind.
    pub async fn next(&mut self, limit: fn(Kind) -> usize) -> Result<Option<Run>> {
        let mut run: Option<Gathered> = None;
        while let Some(step) = self.next_step().await? {
            match step {
                Begun::Clear(stamp) if run.is_none() => {
                    self.unbroken = None;
                    return Ok(Some(Run::Clear(stamp)));
                }
                Begun::Rows(kind, batches) if run.as_ref().is_none_or(|run| run.kind == kind) => {
                    self.unbroken.take_if(|last| *last != kind);
                    let fresh =
                        Gathered { kind, continues: self.unbroken.is_some(), batches: Vec::new(), bytes: 0 };
                    let mut gathered = run.take().unwrap_or(fresh);
                    let fill = move || gathered.fill(batches, limit(kind)).map(|rest| (gathered, rest));
                    let (gathered, rest) = spawn_blocking(fill).await??;
                    run = Some(gathered).filter(|run| !run.batches.is_empty());
                    if let Some(rest) = rest {
                        self.begun = Some(Begun::Rows(kind, rest));
                        break;
                    }
                }
                other => {
                    self.begun = Some(other);
                    break;
                }
            }
        }
        self.unbroken = run.as_ref().map(|run| run.kind);
        Ok(run.map(Run::Rows))
    }

    async fn next_step(&mut self) -> Result<Option<Begun>> {
        if self.begun.is_some() {
            return Ok(self.begun.take());
        }
        Ok(self.steps.next().await.transpose()?.map(|step| match step {
            Step::Clear(stamp) => Begun::Clear(stamp),
            Step::Insert(rows) => Begun::Rows(Kind::Insert, lazily(rows)),
            Step::Upsert(rows) => Begun::Rows(Kind::Upsert, lazily(rows)),
            Step::Delete(keys) => Begun::Rows(Kind::Delete, Box::new(once(Ok(keys)))),
        }))
    }
}

/// Leaves all decoding to the thread that iterates.
fn lazily(rows: Arc<dyn Rows>) -> Batches {
    Box::new(once(rows).flat_map(|rows| rows.batches().unwrap_or_else(|error| Box::new(once(Err(error))))))
}

impl Gathered {
    /// Returns the batches that are left if the limit is reached.
    fn fill(&mut self, mut batches: Batches, limit: usize) -> Result<Option<Batches>> {
        while self.bytes < limit {
            let Some(batch) = batches.next().transpose()? else { return Ok(None) };
            if batch.num_rows() > 0 {
                for column in batch.columns() {
                    self.bytes += column.to_data().get_slice_memory_size()?;
                }
                self.batches.push(batch);
            }
        }
        Ok(Some(batches))
    }

    pub fn count(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The rows in pieces of about `bytes`, in the order of the named columns, or as they came if there
    /// are none. Sorting is done here, and each piece is put together when it is asked for.
    pub fn pieces(self, order: &[String], bytes: usize) -> Result<Batches> {
        let rows = self.count().div_ceil(self.bytes.div_ceil(bytes).max(1));
        if order.is_empty() {
            let slices = move |batch: RecordBatch| {
                let all = batch.num_rows();
                (0..all).step_by(rows).map(move |at| Ok(batch.slice(at, rows.min(all - at))))
            };
            return Ok(Box::new(self.batches.into_iter().flat_map(slices)));
        }
        let places = self.sorted(order)?;
        Ok(Box::new((0..places.len()).step_by(rows).map(move |at| {
            let batches: Vec<_> = self.batches.iter().collect();
            Ok(interleave_record_batch(&batches, &places[at..places.len().min(at + rows)])?)
        })))
    }

    /// Each row's batch and its number there.
    fn sorted(&self, order: &[String]) -> Result<Vec<(usize, usize)>> {
        let whole = |name: &String| {
            let parts: Option<Vec<&dyn Array>> =
                self.batches.iter().map(|batch| Some(batch.column_by_name(name)?.as_ref())).collect();
            let parts =
                parts.ok_or_else(|| Error::internal(format_args!("a step lacks the column {name}")))?;
            Ok(SortColumn { values: concat(&parts)?, options: None })
        };
        let columns: Vec<_> = order.iter().map(whole).collect::<Result<_>>()?;
        let places = self.batches.iter().enumerate();
        let places: Vec<_> =
            places.flat_map(|(at, batch)| (0..batch.num_rows()).map(move |row| (at, row))).collect();
        Ok(lexsort_to_indices(&columns, None)?.values().iter().map(|&row| places[row as usize]).collect())
    }
}
