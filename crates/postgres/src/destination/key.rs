//! How rows are found: the index, the condition that can use it, and the replica identity.
//!
//! A table always has a primary key or `REPLICA IDENTITY FULL`, so that publishing it breaks no update.

use wakelog_model::layout::{Layout, Mode};
use wakelog_model::{Column, Type, meta};
use wakelog_sql::list;

use super::catalog::{Facts, IndexFacts};
use crate::connect::{identifier, qualified};

pub const INDEX_PREFIX: &str = "wakelog_key_";

/// The columns of a table's index. In append mode only a replay looks for rows.
pub struct Key<'a> {
    layout: &'a Layout,
    pub columns: Vec<&'a Column>,
    nullable: bool,
}

impl<'a> Key<'a> {
    pub fn of(layout: &'a Layout) -> Self {
        match layout.mode {
            Mode::Append => {
                Self { layout, columns: Vec::from_iter(layout.column(meta::POSITION)), nullable: false }
            }
            _ => Self { layout, columns: layout.key_columns().collect(), nullable: layout.nullable_key },
        }
    }

    pub fn is_same_as(&self, other: &Key) -> bool {
        let ids = |key: &Key| key.columns.iter().map(|column| column.id).collect::<Vec<_>>();
        ids(self) == ids(other) && self.nullable == other.nullable
    }

    /// No index serves `IS NOT DISTINCT FROM`, but inside an array NULL equals NULL. A list that is
    /// NULL makes the same array as an empty one.
    fn terms(&self, column: &Column, prefix: &str) -> Vec<String> {
        let name = format!("{prefix}{}", identifier(&column.name));
        match (self.nullable, &column.ty) {
            (false, _) => vec![name],
            (true, Type::List(_)) => vec![format!("(ARRAY[{name}])"), format!("({name} IS NULL)")],
            (true, _) => vec![format!("(ARRAY[{name}])")],
        }
    }

    /// What the index is on.
    pub fn indexed(&self) -> String {
        list(self.columns.iter().flat_map(|column| self.terms(column, "")))
    }

    /// Matches the sent row `s` with the table's row `t`.
    pub fn condition(&self, facts: &Facts) -> String {
        let compare = |column: &&Column| {
            let found = facts.columns.get(&column.name).filter(|_| !self.nullable);
            let equals = found.map_or("=", |found| &found.equals);
            let pairs = self.terms(column, "t.").into_iter().zip(self.terms(column, "s."));
            pairs.map(move |(stored, sent)| format!("{stored} {equals} {sent}"))
        };
        self.columns.iter().flat_map(compare).collect::<Vec<_>>().join(" AND ")
    }

    pub fn create_index(&self, unique: bool) -> String {
        let (table, on) = (qualified(&self.layout.name), self.indexed());
        let name = format!("{INDEX_PREFIX}{}", uuid::Uuid::new_v4().simple());
        match (unique, self.nullable) {
            (true, false) => {
                format!(
                    "ALTER TABLE {table} ADD CONSTRAINT {name} PRIMARY KEY ({on}), REPLICA IDENTITY DEFAULT"
                )
            }
            (true, true) => format!("CREATE UNIQUE INDEX {name} ON {table} ({on})"),
            (false, _) => format!("CREATE INDEX {name} ON {table} ({on})"),
        }
    }

    pub fn drop_index(&self, index: &IndexFacts) -> String {
        let (table, name) = (&self.layout.name, identifier(&index.name));
        if !index.primary {
            return format!("DROP INDEX {}.{name}", identifier(&table.schema));
        }
        let table = qualified(table);
        let relax =
            self.columns.iter().map(|column| format!("ALTER {} DROP NOT NULL", identifier(&column.name)));
        format!(
            "ALTER TABLE {table} DROP CONSTRAINT {name}, REPLICA IDENTITY FULL; ALTER TABLE {table} {}",
            list(relax)
        )
    }
}
