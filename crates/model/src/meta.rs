//! The columns that wakelog adds. Their IDs are part of the stored format.

use crate::{Column, FieldId, Type};

pub const PREFIX: &str = "_wakelog_";

/// Rises with each change of a row.
pub const POSITION: FieldId = FieldId(1);
/// The source's commit time, else the time of capture.
pub const CHANGED_AT: FieldId = FieldId(2);
/// An [`Op`] as a number. Only in the log's files.
pub const OP_CODE: FieldId = FieldId(3);
/// An [`Op`] as a word, in append mode.
pub const OP: FieldId = FieldId(4);
/// With soft deletes.
pub const DELETED: FieldId = FieldId(5);
/// A JSON object of the row's values that did not fit their columns, each as text. Its keys are
/// field IDs in the log and column names in a destination.
pub const ORIGINAL: FieldId = FieldId(6);
/// The key of a table that has none.
pub const ROW_ID: FieldId = FieldId(7);
/// Where the IDs of a source's columns start.
pub const FIRST_SOURCE_ID: FieldId = FieldId(100);

pub fn is_meta(id: FieldId) -> bool {
    id < FIRST_SOURCE_ID
}

/// # Panics
/// If `id` is not one of this module's.
pub fn column(id: FieldId) -> Column {
    let (name, ty) = match id {
        POSITION => ("position", Type::Int64),
        CHANGED_AT => ("changed_at", Type::TimestampTz),
        OP_CODE => ("op_code", Type::Int32),
        OP => ("op", Type::Text),
        DELETED => ("deleted", Type::Bool),
        ORIGINAL => ("original", Type::Json),
        ROW_ID => ("row_id", Type::Text),
        _ => panic!("{id:?} is not an added column"),
    };
    Column::new(id, format!("{PREFIX}{name}"), ty)
}

/// What a row in the log says happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Op {
    /// Found by a backfill.
    Read = 0,
    Insert = 1,
    Update = 2,
    Delete = 3,
    Truncate = 4,
}

impl Op {
    /// Indexed by code.
    pub const WORDS: [&str; 5] = ["read", "insert", "update", "delete", "truncate"];
}
