//! The messages of pgoutput's protocol 1.

use bytes::Buf;
use wakelog_model::Micros;

use crate::source::position::Lsn;
use crate::source::values::{Datum, EPOCH_MICROS};

pub enum Message<'a> {
    Begin {
        commit: Lsn,
        at: Micros,
        transaction: u32,
    },
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    Change {
        action: Action,
        relation: u32,
        tuples: &'a [u8],
    },
    Truncate(Vec<u32>),
    /// Origins, types and logical messages.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

/// A table as it was when the changes that follow were made.
pub struct Relation {
    pub oid: u32,
    pub has_whole_old_rows: bool,
    /// In the order of their numbers, which are not sent.
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    pub is_identity: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Sent(Datum<'a>),
    /// Stored out of line, and left as it was.
    Unchanged,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn parse(mut body: &'a [u8]) -> Option<Self> {
        let action = match body.try_get_u8().ok()? {
            b'I' => Action::Insert,
            b'U' => Action::Update,
            b'D' => Action::Delete,
            b'B' => {
                let (commit, at) = (Lsn(body.try_get_u64().ok()?), body.try_get_i64().ok()? + EPOCH_MICROS);
                return Some(Self::Begin { commit, at, transaction: body.try_get_u32().ok()? });
            }
            b'C' => return Some(Self::Commit { end: Lsn(body.get(9..)?.try_get_u64().ok()?) }),
            b'R' => return relation(body).map(Self::Relation),
            b'T' => {
                return Some(Self::Truncate(
                    body.get(5..)?.as_chunks().0.iter().map(|oid| u32::from_be_bytes(*oid)).collect(),
                ));
            }
            b'O' | b'Y' | b'M' => return Some(Self::Other),
            _ => return None,
        };
        Some(Self::Change { action, relation: body.try_get_u32().ok()?, tuples: body })
    }
}

fn relation(mut body: &[u8]) -> Option<Relation> {
    let oid = body.try_get_u32().ok()?;
    let (_schema, _name) = (string(&mut body)?, string(&mut body)?);
    let has_whole_old_rows = body.try_get_u8().ok()? == b'f';
    let count = body.try_get_u16().ok()?;
    let column = |_| {
        let (is_identity, name) = (body.try_get_u8().ok()? & 1 == 1, string(&mut body)?);
        Some(Column {
            name,
            is_identity,
            type_oid: body.try_get_u32().ok()?,
            modifier: body.try_get_i32().ok()?,
        })
    };
    Some(Relation { oid, has_whole_old_rows, columns: (0..count).map(column).collect::<Option<_>>()? })
}

fn string(body: &mut &[u8]) -> Option<String> {
    let text = body.split_off(..=body.iter().position(|byte| *byte == 0)?)?;
    Some(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
}

/// A change's old and new image. One that it lacks is empty.
#[derive(Default)]
pub struct Images<'a> {
    pub old: Vec<Field<'a>>,
    pub new: Vec<Field<'a>>,
}

impl<'a> Images<'a> {
    #[inline]
    pub fn read(&mut self, mut tuples: &'a [u8]) -> Option<()> {
        self.old.clear();
        self.new.clear();
        while let Ok(kind) = tuples.try_get_u8() {
            let fields = if kind == b'N' { &mut self.new } else { &mut self.old };
            for _ in 0..tuples.try_get_u16().ok()? {
                fields.push(match tuples.try_get_u8().ok()? {
                    b'n' => Field::Sent(Datum::Null),
                    b'u' => Field::Unchanged,
                    form => {
                        let length = tuples.try_get_u32().ok()? as usize;
                        let bytes = tuples.split_off(..length)?;
                        Field::Sent(if form == b'b' { Datum::Binary(bytes) } else { Datum::Text(bytes) })
                    }
                });
            }
        }
        Some(())
    }
}
