//! What a `MERGE` should know of its rows' keys: their range, which lets Snowflake skip the rest of the
//! table, and whether one comes twice, which would make a duplicate.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, concat, sort_limit};
use arrow::util::display::array_value_to_string;
use wakelog_keyed::Keys;
use wakelog_model::{Column, FieldId, Result, Type, field_id};

use super::dialect::Snowflake;
use super::wire;
use crate::client::{identifier, literal};

/// Past this many, keys are assumed to repeat, so that memory stays bounded.
const REMEMBERED_KEYS: usize = 3_000_000;
const LONGEST_BOUND: usize = 512;

pub struct KeyFacts {
    ranges: Vec<Range>,
    key: Vec<FieldId>,
    /// `None` once a key may have come twice.
    hashes: Option<HashSet<u64>>,
    hasher: RandomState,
}

struct Range {
    column: Column,
    /// The lowest and the highest value so far.
    ends: Vec<ArrayRef>,
}

impl KeyFacts {
    pub fn new(key: &[&Column]) -> Self {
        // Snowflake orders these as Arrow does; text, without a collation, by its bytes.
        let is_ordered = |ty: &Type| {
            use Type::*;
            matches!(ty, Int16 | Int32 | Int64 | Text | Uuid | Date | Timestamp | TimestampTz)
                || matches!(ty, Decimal { scale, .. } if *scale <= super::dialect::LARGEST_SCALE)
        };
        let ordered = key.iter().filter(|column| is_ordered(&column.ty));
        Self {
            ranges: ordered.map(|column| Range { column: (*column).clone(), ends: Vec::new() }).collect(),
            key: key.iter().map(|column| column.id).collect(),
            hashes: Some(HashSet::new()),
            hasher: RandomState::new(),
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let values = |id| {
            let mut columns = batch.schema_ref().fields().iter().zip(batch.columns());
            columns.find(|(field, _)| field_id(field) == Some(id)).map(|(_, values)| values)
        };
        // No range holds NULL.
        self.ranges.retain(|range| values(range.column.id).is_some_and(|values| values.null_count() == 0));
        for range in &mut self.ranges {
            range.ends.extend(values(range.column.id).cloned());
            let all = concat(&range.ends.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            let end =
                |descending| sort_limit(&all, Some(SortOptions { descending, nulls_first: false }), Some(1));
            range.ends = vec![end(false)?, end(true)?];
        }
        if let Some(hashes) = &mut self.hashes {
            let are_new =
                Keys::of(batch, &self.key)?.iter().all(|key| hashes.insert(self.hasher.hash_one(key)));
            if !are_new || hashes.len() > REMEMBERED_KEYS {
                self.hashes = None;
            }
        }
        Ok(())
    }

    /// Frees what only further rows would need.
    pub fn close(&mut self) {
        self.hashes = self.hashes.take().map(|_| HashSet::new());
    }

    pub fn may_repeat(&self) -> bool {
        self.hashes.is_none()
    }

    /// Conditions on the table, called `t`, that every matching row meets.
    pub fn conditions(&self, dialect: &Snowflake) -> Result<Vec<String>> {
        let mut conditions = Vec::new();
        for Range { column, ends } in &self.ranges {
            for (end, operator) in ends.iter().zip([">=", "<="]) {
                let text = array_value_to_string(&wire::convert(end)?, 0)?;
                let bound = match &column.ty {
                    _ if text.len() > LONGEST_BOUND => continue,
                    Type::Text | Type::Uuid => literal(&text),
                    ty if end.data_type().is_temporal() => format!("'{text}'::{}", dialect.type_name(ty)),
                    _ => text,
                };
                conditions.push(format!("t.{} {operator} {bound}", identifier(&column.name)));
            }
        }
        Ok(conditions)
    }
}
