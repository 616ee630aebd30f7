//! The stored form of records and bases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakelog_model::destination::Stamp;
use wakelog_model::source::{Cursor, TableIdentity};
use wakelog_model::{Micros, TableId, TableName};
use wakelog_store::Link;
use wakelog_store::envelope::Versioned;

use crate::{Entry, Place, Segment, Table, Tally};

/// Covers records, bases and the layout of packs.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The checksum of the record before, so that this one's own covers the whole chain.
    pub previous: u32,
    pub head: Head,
    pub changes: Vec<Change>,
    /// Every table as it stood before this record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Vec<Entry>>,
}

/// The state of the log as a whole, after a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Tells this log from every other.
    pub log: String,
    /// The number of the record with which the present writer took over.
    pub epoch: u64,
    /// Never earlier than that of the record before.
    pub time: Micros,
    /// `None` if the source has nothing to go on from.
    pub cursor: Option<Cursor>,
    pub next_position: i64,
    pub next_pack: u64,
    /// This epoch's packs below `next_pack` that no record names yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub loose: BTreeSet<u64>,
    /// The size of all segments ever logged.
    pub bytes: u64,
    /// The last record with a summary, and the last at which no backfill was reading.
    pub summary_at: u64,
    pub settled_at: u64,
    pub base: Option<BaseLink>,
    /// The last order to resync the whole source that was obeyed.
    pub resync_order: u64,
    /// Tables that the user left out by name, so that a rename cannot bring them in unnoticed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<(TableIdentity, TableName)>,
}

/// One table's share of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub table: TableId,
    /// The last record before this one that touched the table.
    pub previous: Option<Link>,
    /// As it is after the segments, if it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Arc<Table>>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseLink {
    /// The last record folded into it, and that record's [`Head::bytes`].
    pub record: u64,
    pub bytes_then: u64,
    /// The size of its files.
    pub bytes: u64,
    pub place: Place,
}

/// Every table as it stood at one record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Base {
    pub tables: BTreeMap<TableId, BaseTable>,
    /// See [`Head::spare`].
    pub spare: Option<Stamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseTable {
    pub table: Arc<Table>,
    pub tally: Tally,
    /// One row for each key.
    pub segments: Vec<Segment>,
}

impl Head {
    pub(crate) const SPARE_POSITIONS: usize = 2;

    /// Each record leaves this position and the next unused, for a destination that has to mark a
    /// rebuild at this point of the log.
    pub fn spare(&self) -> Stamp {
        Stamp { position: self.next_position - Self::SPARE_POSITIONS as i64, changed_at: self.time }
    }

    /// The last record that is in the base, or 0.
    pub fn base_record(&self) -> u64 {
        self.base.as_ref().map_or(0, |base| base.record)
    }

    /// The size of the segments since the base.
    pub fn history_bytes(&self) -> u64 {
        self.bytes - self.base.as_ref().map_or(0, |base| base.bytes_then)
    }
}

impl Versioned for Record {
    const FORMAT: u32 = FORMAT;
}

impl Versioned for Base {
    const FORMAT: u32 = FORMAT;
}
