//! The hand-over from a backfill to the stream. All of it happens between transactions.
//!
//! A chunk joins the log once the stream has passed its fence. By then every change that its snapshot
//! saw has been logged, so a key that any change has touched is at least as new in the log, and its
//! row in the chunk is masked. Every other row is still as the snapshot saw it.
//!
//! A table that is read in one snapshot holds its changes back instead, and then applies those that
//! the snapshot did not see.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use tokio::time::Instant;
use wakelog_keyed::{Key, KeyMap, Keys};
use wakelog_log::{BackfillKind, Body, Segment, State};
use wakelog_model::meta::Op;
use wakelog_model::source::{Mark, Plan};
use wakelog_model::{Error, ErrorKind, Result};

use super::ahead::Ahead;
use super::copy::{Chunk, Errand, News, OUTDATED, is_read_whole};
use super::spool::Spool;
use super::table::{Captured, Setting};
use crate::Pacing;

pub enum Stage {
    Idle,
    Planning(Errand),
    /// For the stream to reach the plan.
    Waiting(Plan),
    Reading(Box<Reading>),
}

pub struct Reading {
    errand: Errand,
    /// They join the log in this order, so the last comes after every fence.
    arrived: VecDeque<Chunk>,
    touched: KeyMap<()>,
    pub holds: bool,
    pub held: Spool,
}

impl Stage {
    pub fn has_touched(&self, key: Key<'_>) -> bool {
        matches!(self, Self::Reading(reading) if reading.touched.contains(key))
    }
}

impl Reading {
    pub fn touch(&mut self, keys: &Keys) {
        for key in keys.iter() {
            self.touched.insert(key, ());
        }
    }
}

impl Captured {
    pub fn is_reading(&self) -> bool {
        matches!(self.stage, Stage::Reading(_))
    }

    /// Whether it is about to be compared with the log, which must then have all of its changes.
    pub fn awaits_commit(&self, mark: Mark) -> bool {
        matches!(&self.stage, Stage::Waiting(plan) if plan.after <= mark)
            && !self.pending.is_empty()
            && self.is_repeat()
    }

    /// Moves the backfill on as far as the stream allows. `state` gives a shared copy of the log's.
    pub async fn advance(
        &mut self,
        mark: Mark,
        paused: bool,
        state: &mut Option<Arc<State>>,
        setting: &Setting<'_>,
    ) -> Result<()> {
        if self.table.ahead_until.take_if(|until| *until <= mark).is_some() {
            (self.ahead, self.changed) = (Ahead::default(), true);
        }
        self.ahead.reach(mark);
        if self.table.backfill.is_none() || !self.table.is_captured() {
            return Ok(());
        }
        if paused {
            self.stop_copy();
            return Ok(());
        }
        let failure = self.take_news();
        while let Stage::Reading(reading) = &mut self.stage
            && let Some(chunk) = reading
                .arrived
                .pop_front_if(|chunk| chunk.fence.as_ref().is_none_or(|fence| fence.mark <= mark))
        {
            self.absorb(chunk, setting).await?;
        }
        if let Some(error) = failure {
            return self.fail(error, setting);
        }
        let Some(backfill) = &self.table.backfill else { return Ok(()) };
        match &self.stage {
            Stage::Idle if self.retry_at.is_some_and(|at| at > Instant::now()) => {}
            Stage::Idle if backfill.plan.is_some() => self.start_reading(state, setting).await?,
            Stage::Idle => {
                if self.table.filled || self.table.generation > 1 {
                    tracing::info!(
                        "{}: reading {} again: {}",
                        setting.source,
                        self.table.name(),
                        backfill.reason
                    );
                }
                self.stage = Stage::Planning(setting.tools.plan(self.table.source.clone()));
            }
            Stage::Waiting(plan) if plan.after <= mark && !self.awaits_commit(mark) => {
                let plan = plan.clone();
                if backfill.kind == BackfillKind::First && backfill.mixed {
                    let marker = self.marker(Body::Restart, setting.tools.clock.now(), setting);
                    self.add_segments(vec![marker], setting).await?;
                    (self.copies, self.table.ahead_until) = (None, None);
                }
                if let Some(backfill) = &mut self.table.backfill {
                    (backfill.plan, backfill.mixed) = (Some(plan), false);
                }
                self.changed = true;
                self.start_reading(state, setting).await?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish_backfill(&mut self) {
        (self.table.backfill, self.table.filled, self.changed) = (None, true, true);
        (self.stage, self.failures, self.blocks, self.retry_at) = (Stage::Idle, 0, 0, None);
    }

    fn is_repeat(&self) -> bool {
        self.table.backfill.as_ref().is_some_and(|backfill| backfill.kind == BackfillKind::Repeat)
    }

    fn take_news(&mut self) -> Option<Error> {
        loop {
            let errand = match &mut self.stage {
                Stage::Planning(errand) => errand,
                Stage::Reading(reading) => &mut reading.errand,
                Stage::Idle | Stage::Waiting(_) => return None,
            };
            match (errand.news.try_recv().ok()?, &mut self.stage) {
                (News::Failed(error), _) => return Some(error),
                (News::Planned(plan), stage) => *stage = Stage::Waiting(plan),
                (News::Progress(rows), _) => self.count_read(rows, None),
                (News::Chunk(chunk), Stage::Reading(reading)) => reading.arrived.push_back(chunk),
                (News::Chunk(_), _) => {}
            }
        }
    }

    fn count_read(&mut self, rows: u64, chunk: Option<u32>) {
        if let Some(backfill) = &mut self.table.backfill {
            backfill.rows_read += rows;
            backfill.done.extend(chunk);
            self.changed = true;
        }
    }

    fn fail(&mut self, error: Error, setting: &Setting<'_>) -> Result<()> {
        self.failures += 1;
        if error.is_storage() || matches!(error.kind, ErrorKind::Fenced | ErrorKind::Gap) {
            return Err(error);
        }
        if !error.is_passing() || self.failures >= Pacing::ATTEMPTS {
            self.block(error, setting);
            return Ok(());
        }
        if error.code == OUTDATED {
            self.need_backfill(&error.message);
        } else {
            tracing::warn!("{}: {} will be read again: {error}", setting.source, self.table.name());
            self.stop_copy();
        }
        self.retry_at = Some(Instant::now() + setting.pacing.wait_after(self.failures));
        Ok(())
    }

    async fn start_reading(&mut self, state: &mut Option<Arc<State>>, setting: &Setting<'_>) -> Result<()> {
        let mut touched = KeyMap::default();
        if !self.is_repeat() && self.table.backfill.as_ref().is_some_and(|backfill| backfill.mixed) {
            let segments = self.all_segments(setting).await?;
            let shape = &self.shaper.shape;
            for file in segments.iter().filter_map(Segment::file) {
                for batch in setting.tools.log.open(file).await?.read(&shape.key_schema, None).await? {
                    let ops = batch.column(batch.num_columns() - 1).as_primitive::<Int32Type>().values();
                    for (key, _) in Keys::of(&batch, &shape.key)?
                        .iter()
                        .zip(ops)
                        .filter(|(_, op)| **op != Op::Read as i32)
                    {
                        touched.insert(key, ());
                    }
                }
            }
        }
        let compare =
            self.is_repeat().then(|| state.get_or_insert_with(|| Arc::new(setting.state.clone())).clone());
        let errand = setting.tools.copy(self.table.clone(), self.shaper.clone(), compare);
        // Only rows that the log has are taken from such a snapshot, so it cannot stand in for an insert.
        let holds = is_read_whole(&self.table) && !self.table.changes_only;
        self.stage = Stage::Reading(Box::new(Reading {
            errand,
            arrived: VecDeque::new(),
            touched,
            holds,
            held: Spool::default(),
        }));
        Ok(())
    }

    async fn absorb(
        &mut self,
        Chunk { number, rows_read, mut segments, fence }: Chunk,
        setting: &Setting<'_>,
    ) -> Result<()> {
        let Stage::Reading(reading) = &mut self.stage else { return Ok(()) };
        let shape = &self.shaper.shape;
        for file in segments.iter_mut().filter_map(Segment::file_mut) {
            if reading.touched.is_empty() {
                break;
            }
            let mut first = 0;
            for batch in setting.tools.log.open(file).await?.read(&shape.key_schema, None).await? {
                let keys = Keys::of(&batch, &shape.key)?;
                file.skip.extend(
                    keys.iter()
                        .zip(first..)
                        .filter(|(key, _)| reading.touched.contains(*key))
                        .map(|(_, row)| row),
                );
                first += batch.num_rows() as u32;
            }
        }
        let held = std::mem::take(&mut reading.held);
        segments.retain(|segment| segment.changes() > 0);
        self.add_segments(segments, setting).await?;
        self.count_read(rows_read, number);
        self.failures = 0;
        if number.is_some() {
            return Ok(());
        }
        self.finish_backfill();
        self.copies = None;
        let Some(fence) = fence else { return Ok(()) };
        for incoming in held.drain()? {
            let incoming = incoming?;
            let unseen =
                incoming.transactions.iter().zip(0..).filter(|(transaction, _)| !(fence.sees)(**transaction));
            let unseen: Vec<u32> = unseen.map(|(_, row)| row).collect();
            if !unseen.is_empty() {
                self.apply(incoming.take(unseen.into_iter())?, setting).await?;
            }
        }
        self.end_transaction(setting).await
    }
}
