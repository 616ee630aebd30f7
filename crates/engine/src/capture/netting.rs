//! Changes to a table whose key may collide inside a transaction, as under `id = id + 1`.
//!
//! A row that was there before the transaction is deleted, or updated under its own key, at once.
//! Any other new row waits for the commit, and an old image that equals it cancels it.

use std::collections::HashMap;

use wakelog_keyed::Keys;
use wakelog_model::Result;
use wakelog_model::meta::Op;
use wakelog_model::source::ChangeKind;

use super::digest::digests;
use super::incoming::{Incoming, Ordered, Pick};
use super::shape::Shaper;
use super::spool::Spool;

#[derive(Default)]
pub struct Netting {
    transaction: Option<u64>,
    /// How many waiting rows have each hash.
    waiting: HashMap<[u8; 16], u32>,
    /// The waiting rows of earlier batches, cancelled ones included.
    earlier: Spool,
}

impl Netting {
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// How many of the first rows belong to the transaction that the last batch left open.
    pub fn continuing(&self, incoming: &Incoming) -> usize {
        incoming.transactions.iter().take_while(|transaction| Some(**transaction) == self.transaction).count()
    }

    /// If the batch goes past the open transaction, that must have been ended first.
    pub fn order(&mut self, incoming: &Incoming, shaper: &Shaper) -> Result<Ordered> {
        let (hashes, keys) = (digests(&incoming.columns), Keys::new(&shaper.key_of(&incoming.columns))?);
        let (mut picks, mut new_rows, mut in_place) = (Vec::new(), Vec::<usize>::new(), false);
        for (row, kind) in incoming.kinds.iter().enumerate() {
            if self.transaction.replace(incoming.transactions[row]) != Some(incoming.transactions[row]) {
                let committed = new_rows.drain(..).filter(|row| self.release(hashes[*row]));
                picks.extend(committed.map(|row| Pick::new(row, Op::Insert)));
            }
            match kind {
                ChangeKind::Before | ChangeKind::Delete if self.release(hashes[row]) => {}
                ChangeKind::Before if keys.get(row) == keys.get(row + 1) => in_place = true,
                ChangeKind::Before | ChangeKind::Delete => picks.push(Pick::new(row, Op::Delete)),
                ChangeKind::Update if std::mem::take(&mut in_place) => picks.push(Pick::new(row, Op::Update)),
                ChangeKind::Insert | ChangeKind::Update => {
                    *self.waiting.entry(hashes[row].to_le_bytes()).or_default() += 1;
                    new_rows.push(row);
                }
            }
        }
        self.earlier.push(incoming.take(new_rows.into_iter().map(|row| row as u32))?)?;
        incoming.ordered(picks)
    }

    /// Ends the open transaction. Returns its rows, a batch at a time.
    pub fn commit(&mut self) -> Result<impl Iterator<Item = Result<Ordered>> + Send + use<>> {
        let mut ended = std::mem::take(self);
        Ok(std::mem::take(&mut ended.earlier).drain()?.map(move |incoming| {
            let incoming = incoming?;
            let rows =
                digests(&incoming.columns).into_iter().enumerate().filter(|(_, hash)| ended.release(*hash));
            incoming.ordered(rows.map(|(row, _)| Pick::new(row, Op::Insert)).collect())
        }))
    }

    /// Takes one waiting row with this hash, if there is one.
    fn release(&mut self, hash: u128) -> bool {
        let hash = hash.to_le_bytes();
        match self.waiting.get_mut(&hash) {
            None => return false,
            Some(1) => drop(self.waiting.remove(&hash)),
            Some(count) => *count -= 1,
        }
        true
    }
}
