//! What a delivery keeps in the store. Its checkpoints are in the destination.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakelog_log::{Place, Segment};
use wakelog_model::destination::Owner;
use wakelog_model::{Error, Result, TableId};
use wakelog_store::envelope::Versioned;
use wakelog_store::secret::random_id;
use wakelog_store::{Document, Store};

use crate::status::Skipped;

pub(crate) struct Ledger {
    document: Document<Entries>,
    me: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entries {
    /// The process that took over last.
    holder: String,
    /// One for each log that it has delivered from.
    pub owners: BTreeSet<Owner>,
    pub set_aside: BTreeMap<TableId, SetAside>,
}

/// What `skip` has left out of a table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SetAside {
    /// The last `skip` order obeyed.
    pub order: u64,
    /// The last `resync` order at that time. A later one brings the rows back.
    pub resync: u64,
    pub skipped: Vec<Skipped>,
    /// By file: its rows, or `None` for all of them.
    pub rows: Vec<(Place, Option<Vec<u32>>)>,
}

impl Versioned for Entries {
    const FORMAT: u32 = 1;
}

impl Ledger {
    pub fn open(folder: &Store) -> Self {
        Self { document: Document::new(folder.child("ledger")), me: random_id() }
    }

    pub async fn read(&self) -> Result<Arc<Entries>> {
        self.document.read().await
    }

    pub async fn take_over(&self) -> Result<()> {
        let take = |entries: &mut Entries| {
            entries.holder.clone_from(&self.me);
            Ok(())
        };
        self.document.update(take).await
    }

    /// Fails if another process has taken over.
    pub async fn confirm(&self) -> Result<Arc<Entries>> {
        let entries = self.read().await?;
        self.check(&entries).map(|()| entries)
    }

    pub async fn update(&self, change: impl Fn(&mut Entries)) -> Result<Arc<Entries>> {
        self.document.update(|entries| self.check(entries).map(|()| change(entries))).await?;
        self.confirm().await
    }

    fn check(&self, entries: &Entries) -> Result<()> {
        if entries.holder == self.me { Ok(()) } else { Err(Error::fenced("this delivery")) }
    }
}

impl SetAside {
    pub fn leave_out(&self, segments: &mut Vec<Segment>) {
        for file in segments.iter_mut().filter_map(Segment::file_mut) {
            for (_, rows) in self.rows.iter().filter(|(place, _)| *place == file.place) {
                match rows {
                    Some(rows) => file.skip.extend(rows),
                    None => drop(file.skip.insert_range(0..file.rows)),
                }
            }
        }
        segments.retain(|segment| segment.changes() > 0);
    }
}
