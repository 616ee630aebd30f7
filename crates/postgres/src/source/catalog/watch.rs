//! What is kept of a table's catalog entries, to tell when its rows change with no events.

use serde::{Deserialize, Serialize};
use wakelog_model::source::SourceTable;
use wakelog_model::{Error, Result};

use super::Labels;
use crate::source::values::Codec;

/// The content of [`SourceTable::watch`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub oid: u32,
    pub is_partitioned: bool,
    /// The highest column number ever used.
    pub last_column: u32,
    /// In step with [`SourceTable::columns`].
    pub columns: Vec<Attribute>,
    /// The table and all its partitions, by OID.
    pub parts: Vec<Part>,
    /// Differs after the table has been out of the publication, or the publication was altered.
    pub membership: Option<String>,
    /// The publication lists it, which keeps it from being made unlogged.
    pub is_listed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub type_oid: u32,
    pub modifier: i32,
    /// The `xmin` of its catalog row.
    pub version: u32,
    pub codec: Codec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spelling: Option<Spelling>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operators: Option<String>,
}

/// A digest of the enum labels and composites inside a type. A label that is added later has a higher
/// OID and is left out. The stream tells whether it was used under another name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spelling {
    newest: u32,
    digest: u64,
}

impl Spelling {
    pub fn up_to(newest: u32, items: &[(u32, u64)]) -> Self {
        let digest = items.iter().filter(|(oid, _)| *oid <= newest).map(|(_, version)| version).sum();
        Self { newest, digest }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub oid: u32,
    /// 0 for a partitioned table.
    pub file: u32,
    /// Changes with any of its columns' catalog rows.
    pub columns: u64,
    /// The `xmin` of its tie to its parent.
    pub attached: Option<u32>,
    /// Changes with its replica identity.
    pub identity: String,
}

impl Watch {
    pub fn of(table: &SourceTable) -> Result<Self> {
        Self::deserialize(&table.watch).map_err(|error| Error::internal(error).context(&table.name))
    }

    pub fn part(&self, oid: u32) -> Option<&Part> {
        self.parts.binary_search_by_key(&oid, |part| part.oid).ok().map(|at| &self.parts[at])
    }
}

/// A table as the catalog has it now.
pub struct Definition {
    pub table: SourceTable,
    pub watch: Watch,
    /// For each column: whether rows older than the column have a default in it.
    pub defaulted: Vec<bool>,
    /// For each column: what its [`Spelling`] is made from.
    pub spellings: Vec<Vec<(u32, u64)>>,
    /// For each column, if it is an enum.
    pub labels: Vec<Option<Labels>>,
    /// Generated columns that the stream does not carry, by number and name.
    pub left_out: Vec<(u32, String)>,
    /// Partitions that have had no rows but those that are streamed.
    pub joined_empty: Vec<u32>,
    /// All of them. The table has the first.
    pub problems: Vec<Error>,
    /// It is fit to publish, and its role may do that.
    pub wants_publishing: bool,
    /// The application's updates and deletes fail, or soon may, while it is published.
    pub harms_writers: bool,
}

impl Definition {
    /// Why rows may have changed with no events since the table was `old`.
    pub fn silent_change(&self, old: &SourceTable, was: &Watch) -> Option<String> {
        let now = &self.watch;
        if now.membership != was.membership {
            return Some("its publication was altered".into());
        }
        for before in &was.parts {
            let Some(part) = now.part(before.oid).filter(|part| part.attached == before.attached) else {
                return Some("a partition was detached or dropped".into());
            };
            if part.file != before.file {
                // VACUUM FULL leaves the columns' rows alone, and a whole table's TRUNCATE is streamed.
                if part.columns != before.columns {
                    return Some("ALTER TABLE rewrote it".into());
                } else if now.is_partitioned {
                    return Some("a partition was truncated or rewritten".into());
                } else if !now.is_listed {
                    return Some("it was rewritten, and may have been unlogged meanwhile".into());
                }
            }
            if now.is_partitioned && part.identity != before.identity {
                return Some("a partition's replica identity changed".into());
            }
        }
        if now.parts.iter().any(|part| was.part(part.oid).is_none() && !self.joined_empty.contains(&part.oid))
        {
            return Some("a partition with rows was attached".into());
        }
        self.table.columns.iter().enumerate().find_map(|(index, column)| {
            let change = match old.columns.binary_search_by_key(&column.identity, |old| old.identity) {
                Err(_) if column.identity <= was.last_column => "is now published",
                Err(_) if self.defaulted[index] => "was added with a default",
                Err(_) => return None,
                Ok(at) if old.columns[at].native.family != column.native.family => "has another type",
                Ok(at) => {
                    let spelling = was.columns[at].spelling;
                    spelling.filter(|was| Spelling::up_to(was.newest, &self.spellings[index]) != *was)?;
                    "has an enum label or a composite type that was altered"
                }
            };
            Some(format!("column {} {change}", column.name))
        })
    }
}
