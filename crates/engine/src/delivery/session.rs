//! One connection to the destination: follows the log, and commits in rounds.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use wakelog_log::{Entry, Log, Presence, State};
use wakelog_model::destination::{Delivered, Load, Writer};
use wakelog_model::{Result, TableId};

use super::ledger::{Entries, SetAside};
use super::naming::Naming;
use super::range::{Share, gather};
use super::track::{Circumstances, Course, Track, settle_names};
use super::{Delivery, owner};
use crate::orders::{AllOrders, TableOrders};

/// With fewer rows than this for each table, a commit's time goes to the files that every table needs.
const ROWS_WORTH_A_VERSION: u64 = 10_000;

pub enum End {
    Finished,
    /// It is paused, or has no log to read.
    Waiting,
    Reopen,
    /// A process with another number of shards has started.
    Resharded,
}

pub struct Session<'a, 'b> {
    pub(super) delivery: &'a mut Delivery<'b>,
    pub(super) naming: Naming<'b>,
    pub(super) log: Log,
    pub(super) state: State,
    pub(super) tracks: BTreeMap<TableId, Track>,
    pub(super) orders: Arc<AllOrders>,
    pub(super) ledger: Arc<Entries>,
    pub(super) writer: Box<dyn Writer>,
    pub(super) has_committed: bool,
}

impl<'a, 'b> Session<'a, 'b> {
    pub async fn run(delivery: &'a mut Delivery<'b>) -> Result<End> {
        let (task, engine) = (delivery.task, &delivery.task.engine);
        let (orders, log) = (engine.orders.read().await?, engine.log(delivery.source));
        if orders.of(&task.name).stop != task.stop_order {
            return Ok(End::Finished);
        }
        let sharding = orders.of(&task.name).sharding;
        if sharding.count() != task.shard.count {
            return Ok(End::Resharded);
        }
        delivery.obey_retries(&orders);
        let (_, state) = tokio::try_join!(delivery.ledger.confirm(), log.state())?;
        let Some(state) = state.filter(|_| !orders.of(&task.name).paused) else {
            return Ok(End::Waiting);
        };
        delivery.base_record = state.head.base_record();
        let owner = owner(&state, delivery.source, &task.name, task.shard.index);
        let note_owner = |entries: &mut Entries| {
            // Table numbers mean nothing in another log.
            if entries.owners.insert(owner.clone()) {
                entries.set_aside.clear();
            }
        };
        let mut ledger = delivery.ledger.update(note_owner).await?;
        let mut writer = delivery.destination.open(&owner).await?;
        if sharding.ever().len() > 1 {
            delivery.adopt(&mut *writer, &state, sharding).await?;
            ledger = delivery.ledger.confirm().await?;
        }
        let tracks = writer
            .tables()
            .await?
            .into_iter()
            .map(|(id, delivered)| (id, Track { delivered: Some(delivered), ..Track::default() }));
        let naming = Naming {
            config: engine.destination_config(&task.name)?,
            profile: delivery.destination.profile(),
        };
        // The checkpoints may be newer than the state that was read before them.
        let state = log.state().await?.unwrap_or(state);
        let mut session = Self {
            delivery,
            naming,
            log,
            state,
            tracks: tracks.collect(),
            orders,
            ledger,
            writer,
            has_committed: false,
        };
        session.trace().await?;
        session.follow().await
    }

    async fn follow(&mut self) -> Result<End> {
        let (task, pacing) = (self.delivery.task, self.delivery.task.engine.pacing());
        let every = self.naming.config.every.unwrap_or(self.naming.profile.every);
        let (mut next_round, mut next_upkeep, mut next_poll) =
            (Instant::now(), Instant::now(), Instant::now() + pacing.poll);
        let (mut goal, mut is_stale, mut last_round) = (None, true, Instant::now());
        let config = self.naming.config;
        let commit_rows =
            config.commit_rows.or(self.delivery.destination.commit_rows().filter(|_| config.every.is_none()));
        let (mut was_filling, mut repairs) = (false, self.repairs_ordered());
        loop {
            let is_capturing = *self.delivery.bell.borrow_and_update();
            match self.catch_up().await? {
                Some(moved) => is_stale |= moved,
                None => return Ok(End::Reopen),
            }
            if task.once && !is_capturing && goal.is_none() {
                self.log.check_end(&self.state).await?;
                goal = Some(self.state.link.number);
            }
            if Instant::now() >= next_poll {
                next_poll = Instant::now() + pacing.poll;
                if self.has_new_orders().await? {
                    return Ok(End::Reopen);
                }
            }
            if std::mem::take(&mut is_stale) {
                self.assess().await?;
                if self.obey_skips().await? || self.obey_repairs(&mut repairs, self.has_committed).await? {
                    return Ok(End::Reopen);
                }
            }
            let is_past_goal = |track: &Track| {
                !track.needs_base && goal.is_some_and(|goal| track.records.min() > Some(goal))
            };
            let has_work = self.tracks.values().any(|track| track.has_work() && !is_past_goal(track));
            // The end of a first copy is not kept waiting either.
            let is_early = commit_rows
                .is_some_and(|rows| self.waiting_rows() >= rows || was_filling && !self.is_filling());
            // `once` commits at its end anyway, and nobody waits for fresh rows before that.
            let is_put_off = task.once && Instant::now() < last_round + pacing.idle_commit && self.is_thin();
            if has_work && (goal.is_some() || is_early || Instant::now() >= next_round && !is_put_off) {
                last_round = Instant::now();
                was_filling = self.is_filling();
                if self.round().await? {
                    next_round = last_round + every;
                }
                is_stale = true;
                continue;
            }
            if !has_work && !self.has_committed {
                self.writer.commit(Vec::new()).await?;
                self.has_committed = true;
                self.delivery.succeeded(&[]);
                self.report().await?;
                if self.obey_repairs(&mut repairs, true).await? {
                    return Ok(End::Reopen);
                }
            }
            if goal.is_some() {
                return self.writer.maintain().await.map(|()| End::Finished);
            }
            if Instant::now() >= next_upkeep {
                self.log.check_end(&self.state).await?;
                self.writer.maintain_beside_commits().await?;
                next_upkeep = Instant::now() + pacing.glance();
            }
            let wake = if has_work && !is_put_off { next_poll.min(next_round) } else { next_poll };
            timeout_at(wake, self.delivery.bell.changed()).await.ok();
        }
    }

    fn waiting_rows(&self) -> u64 {
        let waiting = |(id, track): (&TableId, &Track)| {
            let delivered = track.checkpoint().map_or(0, |delivered| delivered.progress.logged);
            let is_followed = matches!(track.course, Course::Follow(_));
            Some(self.state.tables.get(id).filter(|_| is_followed)?.tally.logged.saturating_sub(delivered))
        };
        self.tracks.iter().filter_map(waiting).sum()
    }

    /// Whether few rows are waiting for tables that have been delivered before.
    fn is_thin(&self) -> bool {
        let tables = self.tracks.values().filter(|track| track.has_work() && track.delivered.is_some());
        self.waiting_rows() < tables.count() as u64 * ROWS_WORTH_A_VERSION
    }

    /// Whether the first copy of a table that the source can read is still under way.
    fn is_filling(&self) -> bool {
        self.state.tables.values().any(|Entry { table, .. }| {
            table.generation > 0 && table.presence == Presence::Captured && !table.filled
        })
    }

    pub(super) fn asked(&self, table: TableId) -> TableOrders {
        let task = self.delivery.task;
        match task.shard.has(table) {
            true => self.orders.of(&task.name).table(self.delivery.source, table),
            false => TableOrders { removed: true, ..TableOrders::default() },
        }
    }

    /// Any new order starts a new session, as does a quarantine that has run out.
    async fn has_new_orders(&mut self) -> Result<bool> {
        let (task, source) = (self.delivery.task, self.delivery.source);
        let (_, orders) = tokio::try_join!(self.delivery.ledger.confirm(), task.engine.orders.read())?;
        let is_retrying = !task.once && self.delivery.release_quarantines();
        Ok(is_retrying
            || orders.of(&task.name) != self.orders.of(&task.name)
            || orders.of(source).tables != self.orders.of(source).tables)
    }

    async fn assess(&mut self) -> Result<()> {
        let (name, source) = (&self.delivery.task.name, self.delivery.source);
        for (id, entry) in &self.state.tables {
            let asked = self.asked(*id);
            let is_quarantined = self.delivery.is_quarantined(*id)
                && asked.skip <= self.ledger.set_aside.get(id).map_or(0, |aside| aside.order);
            let is_stopped = is_quarantined || asked.paused || self.orders.of(source).own(source, *id).paused;
            let circumstances = Circumstances { naming: &self.naming, destination: name, asked, is_stopped };
            self.tracks.entry(*id).or_default().assess(entry, &circumstances);
        }
        settle_names(&mut self.tracks, &self.state.tables, &self.naming);
        self.report().await
    }

    /// Returns whether it got as far as can be got for now.
    async fn round(&mut self) -> Result<bool> {
        // A first commit may show what an interrupted one left, so it has to bring all tables level.
        let is_loading =
            |track: &Track| track.has_work() && matches!(track.course, Course::Follow(_) | Course::Hold);
        if (self.has_committed || !self.tracks.values().any(is_loading)) && self.clear_the_way().await? {
            return Ok(false);
        }
        let shares =
            gather(&self.log, &self.state, &self.tracks, &self.naming, self.delivery.setbacks).await?;
        let loads: Vec<_> =
            shares.iter().filter(|share| share.is_news()).map(|share| self.load(share)).collect();
        let ids: Vec<_> = loads.iter().map(|load| load.table).collect();
        self.delivery.was_committing = true;
        let counts = if ids.is_empty() { BTreeMap::new() } else { self.writer.commit(loads).await? };
        self.delivery.was_committing = false;
        for share in shares {
            let track = self.tracks.entry(share.table).or_default();
            track.records.remove_range(..=share.through);
            (track.stuck_at, track.needs_base, track.waiting_since) = (share.stuck_at, false, None);
            if share.is_news() {
                if share.has_gap && share.next.layout.mode.keeps_history() {
                    let (name, table) = (&self.delivery.task.name, &share.next.layout.name);
                    tracing::warn!(
                        "{name}: some history of {table} had expired, so it got the current rows instead"
                    );
                }
                let rows = counts.get(&share.table).copied().unwrap_or(0);
                (track.delivered, track.rebuild) = (Some(Delivered { checkpoint: share.next, rows }), None);
            } else if track.delivered.is_none() {
                track.begun = Some(share.next.progress);
            }
        }
        if ids.is_empty() {
            return Ok(false);
        }
        self.has_committed = true;
        self.delivery.succeeded(&ids);
        let (task, query_ids) = (self.delivery.task, self.writer.take_query_ids());
        if !query_ids.is_empty() {
            task.engine.remember_commit(&task.name, ids.len(), query_ids).await;
        }
        self.assess().await?;
        let is_level = !self.tracks.values().any(Track::has_work);
        self.writer.maintain_beside_commits().await?;
        Ok(is_level)
    }

    fn load(&self, share: &Share) -> Load {
        let mut segments = share.segments.clone();
        let aside = self.set_aside(share.table).filter(|aside| !aside.rows.is_empty());
        aside.iter().for_each(|aside| aside.leave_out(&mut segments));
        share.load(&self.log, segments, aside.is_none() && !self.delivery.troubles.contains_key(&share.table))
    }

    pub(super) fn set_aside(&self, table: TableId) -> Option<&SetAside> {
        self.ledger.set_aside.get(&table).filter(|aside| aside.resync >= self.asked(table).resync)
    }

    /// Drops and renames that free a name. Returns whether there were any.
    async fn clear_the_way(&mut self) -> Result<bool> {
        for (id, track) in &mut self.tracks {
            match (&track.course, &mut track.delivered) {
                (Course::Drop, _) => {
                    self.writer.drop_table(*id).await.map_err(|error| error.in_table(*id))?;
                    track.delivered = None;
                }
                (Course::MakeWay(name), Some(Delivered { checkpoint, .. })) => {
                    let mut next = checkpoint.clone();
                    next.layout.name = name.clone();
                    let (expected, steps) = (Some(checkpoint.clone()), futures::stream::empty().boxed());
                    self.writer
                        .commit(vec![Load {
                            table: *id,
                            expected,
                            next: next.clone(),
                            steps,
                            replay: false,
                            mends: false,
                        }])
                        .await?;
                    *checkpoint = next;
                }
                _ => continue,
            }
            self.trace().await?;
            return Ok(true);
        }
        Ok(false)
    }
}
