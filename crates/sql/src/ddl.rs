//! Statements that make a table and take it from one layout to the next.

use wakelog_model::layout::{ColumnChange, Layout};
use wakelog_model::{Column, meta};

use crate::{Dialect, list};

pub fn create_table(dialect: &impl Dialect, layout: &Layout) -> String {
    let columns = list(layout.columns.iter().map(|column| definition(dialect, column)));
    format!("CREATE TABLE {} ({columns}) {}", dialect.table(&layout.name), dialect.table_options(layout))
}

/// For a table that has its new name already. Widenings share a statement, as each may rewrite the table.
pub fn alter_columns(dialect: &impl Dialect, old: &Layout, new: &Layout) -> Vec<String> {
    let (mut drops, mut renames, mut widenings, mut additions) = (vec![], vec![], vec![], vec![]);
    for change in new.changes_from(old) {
        match change {
            ColumnChange::Dropped(column) => drops.push(format!("DROP COLUMN {}", dialect.names([column]))),
            ColumnChange::Renamed { from, to } => renames.push((from, to)),
            // Two types may be one type in the destination.
            ColumnChange::Widened { from, to } if dialect.column_type(from) == dialect.column_type(to) => {}
            ColumnChange::Widened { to, .. } => widenings.push(dialect.widen(to)),
            ColumnChange::Added(column) => {
                additions.push(format!("ADD COLUMN {}", definition(dialect, column)))
            }
        }
    }
    let widening = (!widenings.is_empty()).then(|| list(widenings));
    let clauses = drops.into_iter().chain(rename_clauses(dialect, &renames)).chain(widening).chain(additions);
    clauses.map(|clause| format!("ALTER TABLE {} {clause}", dialect.table(&new.name))).collect()
}

/// Every column steps aside first, so that any may take another's name.
pub(crate) fn rename_clauses(dialect: &impl Dialect, renames: &[(&Column, &Column)]) -> Vec<String> {
    let aside = |column: &Column| format!("{}renaming_{}", meta::PREFIX, column.id.0);
    let away = renames.iter().map(|(from, _)| (from.name.clone(), aside(from)));
    let back = renames.iter().map(|(_, to)| (aside(to), to.name.clone()));
    away.chain(back)
        .map(|(from, to)| {
            format!("RENAME COLUMN {} TO {}", dialect.identifier(&from), dialect.identifier(&to))
        })
        .collect()
}

fn definition(dialect: &impl Dialect, column: &Column) -> String {
    format!("{} {}", dialect.identifier(&column.name), dialect.column_type(column))
}
