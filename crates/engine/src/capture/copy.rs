//! Reading a table beside the stream. The rows become segments, which no record names yet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use wakelog_keyed::{KeyMap, Keys, is_huge};
use wakelog_log::{Keying, Log, Novelty, Output, Packer, Positions, Segment, State, Table};
use wakelog_model::meta::Op;
use wakelog_model::source::{Fence, Part, Plan, ReadOutcome, SourceTable, TableReader, Values};
use wakelog_model::{Clock, Error, Result};

use super::keyless::Copies;
use super::known::Known;
use super::shape::Shaper;

const PLANS_AT_ONCE: usize = 32;

/// What the tables of one session share.
pub struct Tools {
    pub reader: Arc<dyn TableReader>,
    pub log: Log,
    pub packer: Packer,
    pub positions: Positions,
    pub clock: Clock,
    /// Rung when a task has news.
    pub news: Notify,
    readers: usize,
    planning: Semaphore,
    tables: Semaphore,
    /// Chunks in memory: those being read, and one more that is being stored.
    chunks: Semaphore,
    reads: Semaphore,
}

pub enum News {
    Planned(Plan),
    /// More rows have been read from a table that is not in chunks.
    Progress(u64),
    Chunk(Chunk),
    Failed(Error),
}

pub struct Chunk {
    /// `None` for what ends the backfill.
    pub number: Option<u32>,
    pub rows_read: u64,
    pub segments: Vec<Segment>,
    pub fence: Option<Fence>,
}

/// Work in the background. Dropping it ends the work.
pub struct Errand {
    pub news: mpsc::UnboundedReceiver<News>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Messenger(mpsc::UnboundedSender<News>, Arc<Tools>);

/// One pass over a table.
struct Pass {
    messenger: Messenger,
    table: Table,
    shaper: Arc<Shaper>,
    /// What the log had at the start, if only differences are to be logged.
    known: Option<Known>,
    copies: Mutex<Copies>,
    seen: Mutex<KeyMap<()>>,
}

impl Tools {
    pub fn new(
        reader: Arc<dyn TableReader>,
        writer: &wakelog_log::Writer,
        clock: Clock,
        readers: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            reader,
            log: writer.log().clone(),
            packer: writer.packer().clone(),
            positions: writer.positions().clone(),
            clock,
            news: Notify::new(),
            readers,
            planning: Semaphore::new(PLANS_AT_ONCE),
            tables: Semaphore::new(readers + 1),
            chunks: Semaphore::new(readers + 1),
            reads: Semaphore::new(readers),
        })
    }

    pub fn plan(self: &Arc<Self>, source: SourceTable) -> Errand {
        self.errand(|messenger| async move {
            let _turn = messenger.1.planning.acquire().await;
            messenger.send(News::Planned(messenger.1.reader.plan(&source).await?));
            Ok(())
        })
    }

    /// Reads what is left of the table's backfill. With `compare`, it keeps only how the source differs
    /// from the log in that state.
    pub fn copy(self: &Arc<Self>, table: Table, shaper: Arc<Shaper>, compare: Option<Arc<State>>) -> Errand {
        self.errand(|messenger| async move {
            let tools = messenger.1.clone();
            let _turn = tools.tables.acquire().await;
            let known = match compare {
                Some(state) => Some(Known::load(&tools.log, &state, &table, shaper.shape.clone()).await?),
                None => None,
            };
            Arc::new(Pass {
                messenger,
                table,
                shaper,
                known,
                copies: Mutex::default(),
                seen: Mutex::default(),
            })
            .run()
            .await
        })
    }

    /// Reads some of a table into segments. `prepare` makes each batch, on a thread that may block.
    pub async fn read(
        &self,
        source: &SourceTable,
        wanted: &[usize],
        part: Part,
        mut output: Output,
        prepare: impl Fn(Values) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<(Vec<Segment>, u64, Fence)> {
        let ((sink, mut batches), prepare) = (mpsc::channel::<Values>(1), Arc::new(prepare));
        let write = async move {
            let (mut rows, mut ready) = (0, None);
            loop {
                let next = async {
                    let (Some(values), prepare) = (batches.recv().await, prepare.clone()) else {
                        return Ok(None);
                    };
                    rows += values.rows as u64;
                    tokio::task::spawn_blocking(move || prepare(values)).await?.map(Some)
                };
                // One batch is encoded while the next is prepared, if there is room for both.
                if let Some(huge) = ready.take_if(|batch: &mut RecordBatch| is_huge(batch)) {
                    output.write(huge).await?;
                }
                let written = OptionFuture::from(ready.take().map(|batch| output.write(batch)));
                ready = tokio::try_join!(next, written.map(Option::transpose))?.0;
                if ready.is_none() {
                    return Ok((output, rows));
                }
            }
        };
        let read = async {
            // The stream waits for rows by key, so those must not wait for a copy.
            let _turn =
                if matches!(part, Part::Keys { .. }) { None } else { Some(self.reads.acquire().await) };
            self.reader.read(source, wanted, part, sink).await
        };
        match tokio::try_join!(biased; write, read)? {
            ((output, rows), ReadOutcome::Done(fence)) => Ok((output.finish().await?, rows, fence)),
            (_, ReadOutcome::Outdated) => {
                Err(Error::retry(OUTDATED, "the table changed while it was being read"))
            }
        }
    }

    fn errand<F>(self: &Arc<Self>, work: impl FnOnce(Messenger) -> F) -> Errand
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, news) = mpsc::unbounded_channel();
        let messenger = Messenger(sender, self.clone());
        let work = AbortOnDropHandle::new(tokio::spawn(work(messenger.clone())));
        let task = tokio::spawn(async move {
            if let Err(error) = work.await.map_err(Error::from).flatten() {
                messenger.send(News::Failed(error));
            }
        });
        Errand { news, _task: AbortOnDropHandle::new(task) }
    }
}

pub const OUTDATED: &str = "table_changed";

/// Rows with no key of the source's own can only be told apart within one snapshot.
pub fn is_read_whole(table: &Table) -> bool {
    matches!(table.keying, Keying::Synthetic | Keying::Named)
}

pub fn duplicate_key() -> Error {
    Error::blocked("duplicate_key", "two of its rows have the same `key`")
        .with_fix("name columns that are unique, or remove the duplicate; the table is then copied again")
}

impl Messenger {
    fn send(&self, news: News) {
        self.0.send(news).ok();
        self.1.news.notify_one();
    }
}

impl Pass {
    async fn run(self: Arc<Self>) -> Result<()> {
        let tools = &self.messenger.1;
        let backfill = self.table.backfill.as_ref();
        let Some((plan, done)) =
            backfill.and_then(|backfill| Some((Arc::new(backfill.plan.clone()?), &backfill.done)))
        else {
            return Err(Error::internal("a backfill has no plan"));
        };
        let mut last = Chunk { number: None, rows_read: 0, segments: Vec::new(), fence: None };
        if is_read_whole(&self.table) {
            last = self.clone().read(None, Part::Whole).await?;
        } else if !(self.table.changes_only && self.known.as_ref().is_some_and(Known::is_empty)) {
            let numbers: Vec<u32> = (0..plan.chunks).filter(|number| !done.contains(*number)).collect();
            let pass = self.clone();
            let reads = stream::iter(numbers).map(move |number| {
                AbortOnDropHandle::new(tokio::spawn(
                    pass.clone().read(Some(number), Part::Chunk(plan.clone(), number)),
                ))
            });
            let mut reads = reads.buffer_unordered(tools.readers + 1);
            while let Some(chunk) = reads.try_next().await? {
                self.messenger.send(News::Chunk(chunk?));
            }
        }
        if let Some(known) = &self.known {
            last.segments.extend(known.vanished(tools, &self.shaper).await?);
        }
        self.messenger.send(News::Chunk(last));
        Ok(())
    }

    async fn read(self: Arc<Self>, number: Option<u32>, part: Part) -> Result<Chunk> {
        let tools = &self.messenger.1;
        let _turn = tools.chunks.acquire().await;
        let novelty = match self.table.generation {
            _ if self.known.is_some() => Novelty::Unknown,
            1 => Novelty::Unseen,
            _ => Novelty::Absent,
        };
        let output = Output::new(self.shaper.shape.clone(), tools.packer.clone(), novelty);
        let (pass, wanted) = (self.clone(), self.shaper.in_source(0..self.shaper.width()));
        let prepare = move |values: Values| {
            if number.is_none() {
                pass.messenger.send(News::Progress(values.rows as u64));
            }
            pass.prepare(values)
        };
        let (segments, rows, fence) = tools.read(&self.table.source, &wanted, part, output, prepare).await?;
        Ok(Chunk { number, rows_read: if number.is_some() { rows } else { 0 }, segments, fence: Some(fence) })
    }

    fn prepare(&self, values: Values) -> Result<RecordBatch> {
        let mut columns = self.shaper.values(values)?;
        match self.table.keying {
            Keying::Synthetic => self.copies.lock().identify(&mut columns),
            Keying::Named => {
                let (keys, mut seen) = (Keys::new(&self.shaper.key_of(&columns))?, self.seen.lock());
                if keys.iter().any(|key| seen.insert(key, ()).is_some()) {
                    return Err(duplicate_key());
                }
            }
            Keying::Unique | Keying::Deferred => {}
        }
        if let Some(known) = &self.known {
            columns = known.differing(columns, self.table.changes_only)?;
        }
        self.shaper.stamped(columns, &self.messenger.1, Op::Read)
    }
}
