//! Turns pgoutput's messages into events, whichever way they came. No I/O happens here.

use std::collections::HashMap;
use std::sync::Arc;

use wakelog_model::Result;

use super::batch::Stamp;
use super::labels::RESPELLED;
use super::pgoutput::{Action, Images, Message, Relation};
use super::piece::{Item, Piece};
use super::tables::{Route, Tables};
use crate::source::link::Link;
use crate::source::position::{Lsn, Snapshot};
use crate::source::slot::{Witness, restored};
use crate::source::values::malformed;

/// Why decoding stopped.
#[derive(PartialEq)]
pub enum Pause {
    Drained,
    /// A transaction has ended, and the caller asked to stop there.
    Committed,
    /// The next change needs the catalog as of this transaction or later.
    Catalog(u64),
    /// The next change has a type whose binary form cannot be read.
    Text,
}

#[derive(Clone, Copy)]
struct Transaction {
    stamp: Stamp,
    commit: Lsn,
    /// Changes and truncations so far.
    changes: u64,
    /// How many of the first ones have been handed out before.
    repeats: u64,
}

pub struct Decoder {
    pub tables: Tables,
    pub position: Lsn,
    pub last: Witness,
    /// Of the last look at the catalog.
    pub snapshot: Snapshot,
    pub is_binary: bool,
    /// The server has yet to show that it has `last`.
    awaits_witness: bool,
    /// Each with the transaction that it came in.
    relations: HashMap<u32, (Relation, u64)>,
    /// The relation that was described just before this message. Before a partitioned table's change,
    /// that is the partition.
    described: Option<u32>,
    open: Option<Transaction>,
    /// The transaction that was open when the feed started again.
    interrupted: Option<Transaction>,
    link: Arc<Link>,
}

impl Decoder {
    /// `confirmed` is the slot's position, before which the server sends nothing.
    pub fn new(
        link: Arc<Link>,
        tables: Tables,
        snapshot: Snapshot,
        position: Lsn,
        last: Witness,
        confirmed: Lsn,
    ) -> Self {
        Self {
            is_binary: tables.read_binary(),
            awaits_witness: last.at.is_some() && confirmed <= last.commit,
            tables,
            position,
            last,
            snapshot,
            relations: HashMap::new(),
            described: None,
            open: None,
            interrupted: None,
            link,
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none() && self.interrupted.is_none() && !self.awaits_witness
    }

    /// The feed starts again, at or before the position.
    pub fn rewind(&mut self, is_binary: bool) {
        (self.interrupted, self.is_binary) = (self.open.take(), is_binary);
    }

    /// Takes from `piece` all that it has dealt with.
    pub fn decode(&mut self, piece: &mut Piece, stop_at_commit: bool) -> Result<Pause> {
        let (mut done, mut pause, mut images) = (0, Pause::Drained, Images::default());
        for item in piece.items() {
            pause = match item.ok_or_else(malformed)? {
                Item::Message(body) => {
                    self.message(Message::parse(body).ok_or_else(malformed)?, Some(&mut images))?
                }
                Item::Oversized(start) => self.message(Message::parse(start).ok_or_else(malformed)?, None)?,
                Item::Reached(position) => self.reach(position)?,
                Item::Nothing => Pause::Drained,
            };
            match pause {
                Pause::Catalog(_) | Pause::Text => break,
                Pause::Committed if stop_at_commit || self.tables.out.is_heavy() => {
                    done += 1;
                    break;
                }
                _ => (done, pause) = (done + 1, Pause::Drained),
            }
        }
        if pause != Pause::Drained {
            piece.skip(done);
        }
        if self.tables.is_crowded() {
            self.tables.flush()?;
        }
        Ok(pause)
    }

    fn reach(&mut self, position: Lsn) -> Result<Pause> {
        if self.open.is_none() && self.interrupted.is_none() && position >= self.position {
            if self.awaits_witness {
                return Err(restored());
            }
            self.position = position;
        }
        Ok(Pause::Drained)
    }

    /// Without `images`, the message is cut short.
    #[inline]
    fn message<'a>(&mut self, message: Message<'a>, images: Option<&mut Images<'a>>) -> Result<Pause> {
        match message {
            Message::Change { action, relation, tuples } => {
                return self.change(action, relation, tuples, images);
            }
            Message::Begin { commit, at, transaction } => {
                self.begin(commit, Stamp { transaction: self.snapshot.widen(transaction), at })?
            }
            Message::Commit { end } => {
                let open = self.open.take().ok_or_else(malformed)?;
                if open.commit >= self.position {
                    (self.position, self.last) =
                        (end, Witness { commit: open.commit, at: Some(open.stamp.at) });
                }
                return Ok(Pause::Committed);
            }
            Message::Relation(relation) => {
                let transaction = self.open.as_ref().ok_or_else(malformed)?.stamp.transaction;
                self.tables.tracked.entry(relation.oid).and_modify(|tracked| tracked.route = None);
                self.described = Some(relation.oid);
                self.relations.insert(relation.oid, (relation, transaction));
            }
            Message::Truncate(relations) => {
                let open = self.open.as_mut().ok_or_else(malformed)?;
                (open.changes, self.described) = (open.changes + 1, None);
                if open.changes > open.repeats {
                    relations.into_iter().try_for_each(|oid| self.tables.truncate(oid, open.stamp))?;
                }
            }
            Message::Other => {}
        }
        Ok(Pause::Drained)
    }

    fn begin(&mut self, commit: Lsn, stamp: Stamp) -> Result<()> {
        let repeats = if commit < self.position {
            if commit >= self.last.commit {
                if self.last != (Witness { commit, at: Some(stamp.at) }) {
                    return Err(restored());
                }
                self.awaits_witness = false;
            }
            u64::MAX
        } else if self.awaits_witness {
            return Err(restored());
        } else {
            if !self.snapshot.sees(stamp.transaction) {
                self.link.unseen.lock().push(stamp.transaction);
            }
            self.tables.settle(commit)?;
            self.interrupted.take().filter(|open| open.commit == commit).map_or(0, |open| open.changes)
        };
        self.open = Some(Transaction { stamp, commit, changes: 0, repeats });
        Ok(())
    }

    #[inline]
    fn change<'a>(
        &mut self,
        action: Action,
        oid: u32,
        tuples: &'a [u8],
        images: Option<&mut Images<'a>>,
    ) -> Result<Pause> {
        let open = self.open.as_mut().ok_or_else(malformed)?;
        let Tables { tracked, doubts, out, .. } = &mut self.tables;
        // A table that is not captured yet will be copied as of a later moment.
        if let Some(tracked) =
            tracked.get_mut(&oid).filter(|tracked| open.changes >= open.repeats && !tracked.is_blocked())
        {
            if tracked.route.is_none() {
                let (relation, transaction) = self.relations.get(&oid).ok_or_else(malformed)?;
                if !self.snapshot.sees(*transaction) {
                    return Ok(Pause::Catalog(*transaction));
                }
                match tracked.find_route(relation, doubts) {
                    Route::Read(mapping) if mapping.needs_text && self.is_binary => return Ok(Pause::Text),
                    route => tracked.route = Some(route),
                }
            }
            let lost = match images {
                _ if matches!(tracked.route, Some(Route::Ignore)) => None,
                None => Some("a changed row is past the size limit"),
                Some(images) => {
                    images.read(tuples).ok_or_else(malformed)?;
                    let (transaction, snapshot) = (open.stamp.transaction, &self.snapshot);
                    let is_current = tracked.is_current(images, transaction, snapshot, doubts);
                    if !is_current && !snapshot.sees(transaction) {
                        return Ok(Pause::Catalog(transaction));
                    }
                    match tracked.change(action, images, open.stamp, out)? {
                        false => Some("changes were made while it had other columns or another key"),
                        true if !is_current => Some(RESPELLED),
                        true => self
                            .described
                            .and_then(|part| tracked.partition_loss(part, transaction, snapshot)),
                    }
                }
            };
            if let Some(reason) = lost {
                tracked.lose(open.commit, doubts, reason, out);
            }
        }
        (open.changes, self.described) = (open.changes + 1, None);
        Ok(Pause::Drained)
    }
}
