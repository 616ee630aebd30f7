//! Statements that apply steps.
//!
//! `rows` is a query that gives a step's rows under their columns' names. `on` is a condition that
//! matches one of them, called `s`, with a row of the table, called `t`.

use wakelog_model::destination::Stamp;
use wakelog_model::layout::Layout;
use wakelog_model::meta::{CHANGED_AT, DELETED, POSITION};

use crate::{Dialect, added};

pub fn insert(dialect: &impl Dialect, layout: &Layout, rows: &str) -> String {
    format!("INSERT INTO {} ({}) {rows}", dialect.table(&layout.name), dialect.names(&layout.columns))
}

pub fn delete(dialect: &impl Dialect, layout: &Layout, rows: &str, on: &str) -> String {
    format!("DELETE FROM {} AS t USING ({rows}) AS s WHERE {on}", dialect.table(&layout.name))
}

/// Not `TRUNCATE`, which shows an empty table to a reader with an older snapshot.
pub fn delete_all(dialect: &impl Dialect, layout: &Layout) -> String {
    format!("DELETE FROM {}", dialect.table(&layout.name))
}

/// A soft delete. A row that is marked already keeps its stamp.
pub fn mark(dialect: &impl Dialect, layout: &Layout, rows: &str, on: &str) -> String {
    let [position, changed_at, deleted] =
        [POSITION, CHANGED_AT, DELETED].map(|id| added(dialect, layout, id));
    format!(
        "UPDATE {} AS t SET {deleted} = TRUE, {position} = s.{position}, {changed_at} = s.{changed_at} \
         FROM ({rows}) AS s WHERE {on} AND NOT t.{deleted}",
        dialect.table(&layout.name)
    )
}

pub fn mark_all(dialect: &impl Dialect, layout: &Layout, stamp: Stamp) -> String {
    let [position, changed_at] = [POSITION, CHANGED_AT].map(|id| added(dialect, layout, id));
    let row = format!(
        "SELECT {} AS {position}, {} AS {changed_at}",
        stamp.position,
        dialect.instant(stamp.changed_at)
    );
    mark(dialect, layout, &row, "TRUE")
}
