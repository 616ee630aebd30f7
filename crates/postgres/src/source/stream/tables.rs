//! The tables as they were last announced, and the events that bring them up to the catalog.
//!
//! A definition is announced as soon as it is seen, which is ahead of the stream. Until the stream has
//! caught up with that moment, a [`Doubt`] says how older changes may differ from it.

use std::collections::{BTreeMap, HashSet};

use wakelog_model::source::{Event, Scope, SourceKey, SourceTable};
use wakelog_model::{Result, limits};

use super::batch::{Batch, Stamp, is_complete};
use super::identify::{self, Doubt, Mapping};
use super::labels::{RESPELLED, Spelled};
use super::pgoutput::{Action, Images, Relation};
use crate::source::catalog::{Catalog, Definition, Watch};
use crate::source::position::{Lsn, Snapshot};

/// What all open batches may hold together.
const OPEN_BYTES: usize = 4 * limits::BATCH_BYTES;
const UNCHANGED_VALUES: usize = 3_000;

/// Events that are ready, each with the memory that it holds.
#[derive(Default)]
pub struct Outbox {
    pub events: Vec<(Event, usize)>,
    open_bytes: usize,
    /// Unchanged values since the last boundary.
    pub unchanged: usize,
}

impl Outbox {
    /// A few rows with unchanged values stand for much data, which cannot be delivered before a boundary.
    pub fn is_heavy(&self) -> bool {
        self.unchanged >= UNCHANGED_VALUES
    }

    fn push(&mut self, event: Event) {
        self.events.push((event, 1024));
    }
}

/// What becomes of a table's changes, until its description or its definition changes.
pub enum Route {
    Ignore,
    /// They cannot be placed, so the table has to be read again.
    Lose,
    Read(Mapping),
}

pub struct Tracked {
    table: SourceTable,
    pub watch: Watch,
    batch: Batch,
    pub route: Option<Route>,
    pub spelled: Spelled,
    /// The catalog promises whole old rows, and from here on the stream has them.
    whole_from: Option<Lsn>,
    /// It was dropped. Its last changes are still to come.
    leaving: Option<Leaving>,
    /// A copy is on its way for whatever is lost before this.
    stale_until: Lsn,
}

#[derive(Clone, Copy)]
struct Leaving {
    /// The last boundary at which it was still there.
    seen: Lsn,
    until: Lsn,
}

impl Tracked {
    fn new(table: SourceTable, watch: Watch, any_bytes: bool) -> Self {
        let batch = Batch::new(&table, &watch, any_bytes);
        Self {
            table,
            watch,
            batch,
            route: None,
            spelled: Spelled::default(),
            whole_from: None,
            leaving: None,
            stale_until: Lsn(0),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.table.problem.is_some()
    }

    fn flush(&mut self, out: &mut Outbox, more: bool) -> Result<()> {
        let bytes = self.batch.rows.bytes();
        if self.batch.rows.len() > 0 {
            out.events.push((Event::Changes(self.batch.take(&self.table, more)?), bytes));
            out.open_bytes -= bytes;
        }
        Ok(())
    }

    /// Reports that a change is missing, unless a copy that will cover it has been asked for.
    pub fn lose(&mut self, commit: Lsn, doubts: &[Doubt], reason: &str, out: &mut Outbox) {
        if commit >= self.stale_until && self.leaving.is_none() {
            let doubts = doubts.iter().filter(|doubt| doubt.table == self.watch.oid);
            self.stale_until = doubts.map(|doubt| doubt.until).fold(Lsn(commit.0 + 1), Lsn::max);
            out.push(Event::Stale { table: self.table.identity.clone(), reason: reason.into() });
        }
    }

    pub fn find_route(&self, relation: &Relation, doubts: &[Doubt]) -> Route {
        let doubts: Vec<_> = doubts.iter().filter(|doubt| doubt.table == self.watch.oid).collect();
        if self.is_blocked() || doubts.iter().any(|doubt| doubt.is_new) {
            return Route::Ignore;
        }
        match identify::map(relation, &self.table, &self.watch, &doubts) {
            Some(mapping) if !mapping.is_lossy || self.leaving.is_none() => Route::Read(mapping),
            _ => Route::Lose,
        }
    }

    /// Whether a change's enum labels and composites are as the catalog had them in `snapshot`.
    #[inline]
    pub fn is_current(
        &mut self,
        images: &Images,
        transaction: u64,
        snapshot: &Snapshot,
        doubts: &[Doubt],
    ) -> bool {
        match &self.route {
            Some(Route::Read(mapping)) if !self.spelled.is_empty() && self.leaving.is_none() => {
                self.spelled.is_current(&images.new, &mapping.places, transaction, snapshot, doubts)
            }
            _ => true,
        }
    }

    /// Why rows that `transaction` wrote to a partition may be gone with no events.
    pub fn partition_loss(&self, oid: u32, transaction: u64, snapshot: &Snapshot) -> Option<&'static str> {
        if !self.watch.is_partitioned {
            return None;
        }
        let Some(part) = self.watch.part(oid) else { return Some("a partition was detached or dropped") };
        // Within the transaction that creates it, a partition is truncated in place, which leaves no trace.
        (oid != self.watch.oid && snapshot.is_written_since(part.attached?, transaction)).then_some(
            "a partition was filled by the transaction that made it, which may have truncated it too",
        )
    }

    /// Returns whether nothing of the change was lost.
    #[inline]
    pub fn change(
        &mut self,
        action: Action,
        images: &Images,
        stamp: Stamp,
        out: &mut Outbox,
    ) -> Result<bool> {
        let Some(Route::Read(mapping)) = &self.route else {
            return Ok(matches!(self.route, Some(Route::Ignore)));
        };
        if !is_complete(&self.table, action, images, &mapping.places) {
            return Ok(false);
        }
        let (before, is_whole) = (self.batch.rows.bytes(), !mapping.is_lossy);
        let unchanged = self.batch.unchanged.len();
        self.batch.push(action, images, &mapping.places, stamp)?;
        out.unchanged += self.batch.unchanged.len() - unchanged;
        out.open_bytes += self.batch.rows.bytes() - before;
        if self.batch.rows.bytes() >= limits::BATCH_BYTES {
            self.flush(out, true)?;
        }
        Ok(is_whole)
    }
}

pub struct Tables {
    pub tracked: BTreeMap<u32, Tracked>,
    pub doubts: Vec<Doubt>,
    pub out: Outbox,
    /// The earliest place at which [`Tables::settle`] has something to do.
    next_settling: Lsn,
    any_bytes: bool,
    /// PostgreSQL 14 decides once whether a relation is published, and misses ATTACH and DETACH.
    pub sender_keeps_partitions: bool,
    /// Tables for whose sake the walsender has to be replaced.
    outdated: Vec<u32>,
}

impl Tables {
    pub fn new(known: Vec<SourceTable>, doubts: Vec<Doubt>, any_bytes: bool) -> Result<Self> {
        let track = |table| Watch::of(&table).map(|watch| (watch.oid, Tracked::new(table, watch, any_bytes)));
        let tracked = known.into_iter().map(track).collect::<Result<_>>()?;
        let (out, sender_keeps_partitions, outdated) = Default::default();
        Ok(Self { tracked, doubts, out, next_settling: Lsn(0), any_bytes, sender_keeps_partitions, outdated })
    }

    pub fn read_binary(&self) -> bool {
        let captured = self.tracked.values().filter(|tracked| !tracked.is_blocked());
        captured.flat_map(|tracked| &tracked.watch.columns).all(|column| column.codec.reads_binary())
    }

    pub fn is_crowded(&self) -> bool {
        self.out.open_bytes >= OPEN_BYTES
    }

    pub fn has_open_rows(&self) -> bool {
        self.out.open_bytes > 0
    }

    pub fn flush(&mut self) -> Result<()> {
        self.tracked.values_mut().try_for_each(|tracked| tracked.flush(&mut self.out, false))
    }

    pub fn truncate(&mut self, oid: u32, Stamp { transaction, at }: Stamp) -> Result<()> {
        let is_new = self.doubts.iter().any(|doubt| doubt.table == oid && doubt.is_new);
        if let Some(tracked) = self.tracked.get_mut(&oid).filter(|tracked| !tracked.is_blocked() && !is_new) {
            tracked.flush(&mut self.out, false)?;
            self.out.push(Event::Truncate { table: tracked.table.identity.clone(), transaction, at });
        }
        Ok(())
    }

    /// Takes in the catalog as it was just before `now`. The last boundary was at `boundary`.
    pub fn redefine(&mut self, catalog: Catalog, scope: &dyn Scope, boundary: Lsn, now: Lsn) -> Result<()> {
        self.flush()?;
        self.next_settling = Lsn(0);
        let in_scope: HashSet<_> =
            catalog.definitions.iter().map(|definition| definition.watch.oid).collect();
        let names: HashSet<_> = catalog.definitions.iter().map(|definition| &definition.table.name).collect();
        self.tracked.retain(|oid, tracked| {
            let dropped = catalog.name(*oid).is_none();
            // Nothing is left to show that a dropped table's columns did not trade names first.
            let SourceTable { identity, name, .. } = &tracked.table;
            if dropped && !names.contains(name) && !scope.hides_columns(identity, name) {
                tracked.leaving.get_or_insert(Leaving { seen: boundary, until: now });
                tracked.route = None;
            } else if !in_scope.contains(oid) {
                self.out.push(Event::Gone { table: tracked.table.identity.clone(), dropped });
                return false;
            }
            true
        });
        // A renamed table gives up its name before a new one takes it.
        let (known, new): (Vec<_>, Vec<_>) = catalog
            .definitions
            .into_iter()
            .partition(|definition| self.tracked.contains_key(&definition.watch.oid));
        known.into_iter().chain(new).for_each(|definition| self.define(definition, now));
        Ok(())
    }

    fn define(&mut self, mut new: Definition, now: Lsn) {
        let (oid, mut whole_from, mut stale) = (new.watch.oid, None, None);
        let old = self.tracked.get_mut(&oid);
        if let Some(old) = old.as_ref().filter(|old| !old.is_blocked() && !old.table.whole_old_rows)
            && new.table.whole_old_rows
            && matches!(new.table.key, SourceKey::Unique(_))
        {
            (new.table.whole_old_rows, whole_from) = (false, old.whole_from.or(Some(now)));
        }
        let may_outdate = self.sender_keeps_partitions && new.watch.is_partitioned;
        let spelled = Spelled::take(&mut new);
        match old {
            Some(old) if old.table == new.table => {
                return (old.whole_from, old.spelled) = (whole_from, spelled);
            }
            _ if new.table.problem.is_some() => {}
            Some(old) if !old.is_blocked() => {
                stale = new.silent_change(&old.table, &old.watch);
                let mut doubt = Doubt::between(&old.table, &old.watch, &new, now);
                doubt.outdates_sender = may_outdate && stale.is_some();
                stale = stale.or_else(|| old.spelled.has_passed(&doubt).then(|| RESPELLED.into()));
                self.doubts.push(doubt);
            }
            old => {
                let mut doubt = Doubt::new_table(oid, now);
                doubt.outdates_sender = may_outdate && old.is_some();
                self.doubts.push(doubt);
            }
        }
        self.out.push(Event::Table(new.table.clone()));
        let mut tracked =
            Tracked { whole_from, spelled, ..Tracked::new(new.table, new.watch, self.any_bytes) };
        if let Some(reason) = stale {
            tracked.stale_until = now;
            self.out.push(Event::Stale { table: tracked.table.identity.clone(), reason });
        }
        self.tracked.insert(oid, tracked);
    }

    /// The stream has reached `position`: all that comes now was committed from there on.
    pub fn settle(&mut self, position: Lsn) -> Result<()> {
        if position < self.next_settling {
            return Ok(());
        }
        self.flush()?;
        for doubt in self.doubts.extract_if(.., |doubt| doubt.until <= position) {
            self.tracked.entry(doubt.table).and_modify(|tracked| tracked.route = None);
            self.outdated.extend(doubt.outdates_sender.then_some(doubt.table));
        }
        self.tracked.retain(|_, tracked| {
            if tracked.leaving.is_some_and(|leaving| leaving.until <= position) {
                self.out.push(Event::Gone { table: tracked.table.identity.clone(), dropped: true });
                return false;
            }
            if tracked.whole_from.take_if(|from| *from <= position).is_some() {
                (tracked.table.whole_old_rows, tracked.route) = (true, None);
                self.out.push(Event::Table(tracked.table.clone()));
            }
            true
        });
        let waiting = self.tracked.values().flat_map(|tracked| {
            tracked.leaving.map(|leaving| leaving.until).into_iter().chain(tracked.whole_from)
        });
        self.next_settling =
            waiting.chain(self.doubts.iter().map(|doubt| doubt.until)).min().unwrap_or(Lsn(u64::MAX));
        Ok(())
    }

    /// Whether the walsender has to be replaced now. What it may have missed is reported.
    pub fn take_outdated(&mut self) -> bool {
        for tracked in self.outdated.iter().filter_map(|oid| self.tracked.get(oid)) {
            let reason = "its partitions changed".into();
            self.out.push(Event::Stale { table: tracked.table.identity.clone(), reason });
        }
        !std::mem::take(&mut self.outdated).is_empty()
    }

    /// How far everything has been reported, which a drop has not while its table is leaving.
    pub fn reported(&self, position: Lsn) -> Lsn {
        self.tracked
            .values()
            .filter_map(|tracked| tracked.leaving)
            .map(|leaving| leaving.seen)
            .fold(position, Lsn::min)
    }
}
