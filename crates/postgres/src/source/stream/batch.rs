//! One table's changes since they were last handed out.

use std::mem::take;

use wakelog_model::source::{Cell, ChangeKind, Changes, SourceKey, SourceTable};
use wakelog_model::{Micros, Result};

use super::pgoutput::{Action, Field, Images};
use crate::source::catalog::Watch;
use crate::source::values::{Datum, Rows, malformed};

#[derive(Clone, Copy)]
pub struct Stamp {
    pub transaction: u64,
    pub at: Micros,
}

pub struct Batch {
    pub rows: Rows,
    kinds: Vec<ChangeKind>,
    transactions: Vec<u64>,
    times: Vec<Micros>,
    pub unchanged: Vec<Cell>,
}

impl Batch {
    pub fn new(table: &SourceTable, watch: &Watch, any_bytes: bool) -> Self {
        let rows =
            Rows::new(table.columns.iter().zip(watch.columns.iter().map(|column| &column.codec)), any_bytes);
        Self { rows, kinds: Vec::new(), transactions: Vec::new(), times: Vec::new(), unchanged: Vec::new() }
    }

    /// `places` says where each column is in the images.
    #[inline]
    pub fn push(
        &mut self,
        action: Action,
        images: &Images,
        places: &[Option<usize>],
        stamp: Stamp,
    ) -> Result<()> {
        let Images { old, new } = images;
        if !old.is_empty() {
            self.push_row(
                if action == Action::Delete { ChangeKind::Delete } else { ChangeKind::Before },
                old,
                &[],
                places,
                stamp,
            )?;
        }
        match action {
            Action::Insert => self.push_row(ChangeKind::Insert, new, &[], places, stamp),
            Action::Update => self.push_row(ChangeKind::Update, new, old, places, stamp),
            Action::Delete => Ok(()),
        }
    }

    fn push_row(
        &mut self,
        kind: ChangeKind,
        fields: &[Field],
        old: &[Field],
        places: &[Option<usize>],
        stamp: Stamp,
    ) -> Result<()> {
        let mut bytes = 24;
        for (column, place) in places.iter().enumerate() {
            let datum = match *place {
                None => Datum::Null,
                Some(place) => match fields.get(place).ok_or_else(malformed)? {
                    Field::Sent(datum) => *datum,
                    // It is not NULL, so a NULL in the old image only means that it was not sent.
                    Field::Unchanged => value(old, place).unwrap_or_else(|| {
                        if kind == ChangeKind::Update {
                            self.unchanged.push(Cell { row: self.rows.len() as u32, column: column as u32 });
                        }
                        Datum::Null
                    }),
                },
            };
            if let Datum::Text(value) | Datum::Binary(value) = datum {
                bytes += value.len() + 4;
            }
            self.rows.push(column, datum)?;
        }
        self.rows.end_row(bytes);
        self.kinds.push(kind);
        self.transactions.push(stamp.transaction);
        self.times.push(stamp.at);
        Ok(())
    }

    pub fn take(&mut self, table: &SourceTable, more: bool) -> Result<Changes> {
        Ok(Changes {
            table: table.identity.clone(),
            values: self.rows.take(more)?,
            kinds: take(&mut self.kinds),
            transactions: take(&mut self.transactions),
            times: take(&mut self.times),
            unchanged: take(&mut self.unchanged),
        })
    }
}

/// Whether the images have all that the table's definition promises. A partition, or the table at an
/// earlier time, may have had another replica identity.
#[inline]
pub fn is_complete(table: &SourceTable, action: Action, images: &Images, places: &[Option<usize>]) -> bool {
    let Images { old, new } = images;
    if old.is_empty() && (action == Action::Delete || (action == Action::Update && table.whole_old_rows)) {
        return false;
    }
    let (SourceKey::Unique(key) | SourceKey::Deferred(key)) = &table.key else { return true };
    key.iter().filter_map(|index| places[*index]).all(|place| match old.is_empty() {
        true => value(new, place).is_some(),
        false => value(old, place).is_some() && !matches!(new.get(place), Some(Field::Sent(Datum::Null))),
    })
}

#[inline]
fn value<'a>(fields: &[Field<'a>], place: usize) -> Option<Datum<'a>> {
    match fields.get(place)? {
        Field::Sent(Datum::Null) | Field::Unchanged => None,
        Field::Sent(datum) => Some(*datum),
    }
}
