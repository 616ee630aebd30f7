//! Finds streamed values whose enum label has been renamed since.
//!
//! The catalog shows the rename of a label that it showed before. One that is added and renamed between
//! two checks looks like one that was only added, so the values themselves have to tell.

use super::identify::Doubt;
use super::pgoutput::Field;
use crate::source::catalog::{Definition, Labels};
use crate::source::position::Snapshot;
use crate::source::values::Datum;

pub const RESPELLED: &str = "an enum label or a composite type may have been altered after it was used";

/// The columns of one table that have an enum or a composite in their type.
#[derive(Default)]
pub struct Spelled {
    table: u32,
    columns: Vec<Column>,
}

struct Column {
    index: usize,
    number: u32,
    /// `None` if they lie inside its values, where they are not looked for.
    labels: Option<Labels>,
    /// It has had a value that is newer than the last look at the catalog.
    is_unchecked: bool,
}

impl Spelled {
    pub fn take(definition: &mut Definition) -> Self {
        let column = |(index, labels): (usize, Option<Labels>)| {
            let number = definition.table.columns[index].identity;
            definition.watch.columns[index].spelling.map(|_| Column {
                index,
                number,
                labels,
                is_unchecked: false,
            })
        };
        let columns = std::mem::take(&mut definition.labels).into_iter().enumerate().filter_map(column);
        Self { table: definition.watch.oid, columns: columns.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Whether a new row reads as it would in the catalog that `snapshot` saw.
    pub fn is_current(
        &mut self,
        row: &[Field],
        places: &[Option<usize>],
        transaction: u64,
        snapshot: &Snapshot,
        doubts: &[Doubt],
    ) -> bool {
        self.columns.iter_mut().all(|column| {
            let field = places[column.index].and_then(|place| row.get(place));
            let Some(Field::Sent(Datum::Text(value) | Datum::Binary(value))) = field else { return true };
            match &column.labels {
                // A name that was given only afterwards belonged to another label then.
                Some(labels) => {
                    labels.get(*value).is_some_and(|xmin| !snapshot.is_written_since(*xmin, transaction))
                }
                None => {
                    column.is_unchecked |= !snapshot.sees(transaction);
                    !doubts
                        .iter()
                        .any(|doubt| doubt.table == self.table && doubt.respelled.contains(&column.number))
                }
            }
        })
    }

    /// Whether the doubt comes too late for values that it concerns.
    pub fn has_passed(&self, doubt: &Doubt) -> bool {
        self.columns.iter().any(|column| column.is_unchecked && doubt.respelled.contains(&column.number))
    }

    pub fn note_check(&mut self) {
        self.columns.iter_mut().for_each(|column| column.is_unchecked = false);
    }
}
