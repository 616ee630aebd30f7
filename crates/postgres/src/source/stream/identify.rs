//! Tells which of a table's present columns a streamed column is.
//!
//! The stream names columns as they were called then, and the catalog is ahead of it. But columns come
//! in the order of their numbers, numbers are never used again, and a column whose catalog row has not
//! been written since has kept its name. A streamed column is known only if every way to line the two
//! up agrees on it, so a rename can never pass one column's values off as another's.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wakelog_model::Type;
use wakelog_model::source::{SourceColumn, SourceKey, SourceTable};

use super::pgoutput::{Column, Relation};
use crate::source::catalog::{Attribute, Definition, Watch, built_in};
use crate::source::position::Lsn;
use crate::source::values::Codec;

/// How a table may differ from its definition, for changes that were committed before `until`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Doubt {
    pub table: u32,
    pub until: Lsn,
    /// Nothing is known of it: it was not being captured, and will be copied.
    pub is_new: bool,
    /// A walsender that began earlier may go on with the partitions that the table had then.
    pub outdates_sender: bool,
    /// Columns, by number, that may be there or not.
    optional: Vec<u32>,
    /// Columns that are there only from some moment on, and then before any with a higher number.
    added: Vec<u32>,
    /// Columns that may have had another name.
    altered: Vec<u32>,
    /// Columns with enum labels or composites that are new, and may have been altered since their first use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub respelled: Vec<u32>,
}

impl Doubt {
    pub fn new_table(table: u32, until: Lsn) -> Self {
        Self { table, until, is_new: true, ..Self::default() }
    }

    pub fn between(old: &SourceTable, was: &Watch, new: &Definition, until: Lsn) -> Self {
        let version = |table: &SourceTable, watch: &Watch, number| {
            table
                .columns
                .binary_search_by_key(&number, |column| column.identity)
                .ok()
                .map(|at| watch.columns[at].version)
        };
        let mut doubt = Self { table: was.oid, until, ..Self::default() };
        for number in 1..=new.watch.last_column {
            let is_recent = number > was.last_column;
            match (version(old, was, number), version(&new.table, &new.watch, number)) {
                (None, Some(_)) if is_recent => doubt.added.push(number),
                (None, None) if is_recent && new.left_out.iter().all(|(left, _)| *left != number) => {
                    doubt.optional.push(number)
                }
                (Some(_), None) | (None, Some(_)) => doubt.optional.push(number),
                (before, now) if before != now => doubt.altered.push(number),
                _ => {}
            }
        }
        for (column, attribute) in new.table.columns.iter().zip(&new.watch.columns) {
            let at = old.columns.binary_search_by_key(&column.identity, |old| old.identity);
            if attribute.spelling != at.ok().and_then(|at| was.columns[at].spelling) {
                doubt.respelled.push(column.identity);
            }
        }
        doubt
    }
}

/// How to read a relation's tuples as rows of the table.
pub struct Mapping {
    /// For each of the table's columns, its place in a tuple.
    pub places: Vec<Option<usize>>,
    /// Some column that the tuples may have is withheld.
    pub is_lossy: bool,
    pub needs_text: bool,
}

/// `None` if the tuples do not say which row they belong to.
pub fn map(relation: &Relation, table: &SourceTable, watch: &Watch, doubts: &[&Doubt]) -> Option<Mapping> {
    let mut mapping = Mapping { places: vec![None; table.columns.len()], is_lossy: false, needs_text: false };
    for (place, numbers) in line_up(&relation.columns, table, doubts)?.iter().enumerate() {
        let mut present = numbers
            .iter()
            .filter_map(|number| table.columns.binary_search_by_key(number, |column| column.identity).ok());
        let Some(index) = present.next() else { continue };
        let (sent, attribute) = (&relation.columns[place], &watch.columns[index]);
        if numbers.len() == 1 && is_readable(sent, &table.columns[index], attribute) {
            mapping.places[index] = Some(place);
            mapping.needs_text |= sent.type_oid != attribute.type_oid || !attribute.codec.reads_binary();
        } else {
            mapping.is_lossy = true;
        }
    }
    // A partitioned table is described by its root, but each partition sends what its own identity says.
    let is_in_old_image = |place: usize| watch.is_partitioned || relation.columns[place].is_identity;
    let has_key = match &table.key {
        SourceKey::Unique(key) | SourceKey::Deferred(key) => {
            key.iter().all(|index| mapping.places[*index].is_some_and(is_in_old_image))
        }
        SourceKey::None => !mapping.is_lossy,
    };
    (has_key && (!table.whole_old_rows || relation.has_whole_old_rows || watch.is_partitioned))
        .then_some(mapping)
}

/// Whether the text of the type that a column had is also a value of the type that it has.
fn is_readable(sent: &Column, column: &SourceColumn, attribute: &Attribute) -> bool {
    sent.type_oid == attribute.type_oid
        || column.ty == Type::Text
        || built_in(sent.type_oid, sent.modifier)
            .is_some_and(|(old, _)| old.fits_in(&column.ty) && attribute.codec != Codec::Money)
}

/// For each streamed column, every number that it can have. `None` if there is no way at all.
fn line_up(sent: &[Column], table: &SourceTable, doubts: &[&Doubt]) -> Option<Vec<Vec<u32>>> {
    let all = |list: fn(&Doubt) -> &Vec<u32>| {
        doubts.iter().flat_map(|doubt| list(doubt)).copied().collect::<BTreeSet<_>>()
    };
    let (optional, added, altered) =
        (all(|doubt| &doubt.optional), all(|doubt| &doubt.added), all(|doubt| &doubt.altered));
    let present = table.columns.iter().map(|column| column.identity);
    let numbers: Vec<_> =
        present.chain(optional.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect();
    let fixed_name = |number: &u32| {
        let at = table.columns.binary_search_by_key(number, |column| column.identity).ok()?;
        [&optional, &added, &altered]
            .iter()
            .all(|list| !list.contains(number))
            .then_some(&table.columns[at].name)
    };
    let names: Vec<_> = numbers.iter().map(fixed_name).collect();

    // A state is how many numbers are behind us, and how many of those were skipped.
    let spare = numbers.len().checked_sub(sent.len())?;
    let can_take = |at: usize, skipped: usize| {
        sent.get(at - skipped).is_some_and(|column| names[at].is_none_or(|name| *name == column.name))
    };
    let can_skip = |at: usize, skipped: usize| {
        skipped < spare
            && (optional.contains(&numbers[at])
                || (added.contains(&numbers[at]) && at - skipped == sent.len()))
    };
    let mut can_finish = vec![vec![false; spare + 1]; numbers.len() + 1];
    can_finish[numbers.len()][spare] = true;
    for at in (0..numbers.len()).rev() {
        for skipped in 0..=spare.min(at) {
            can_finish[at][skipped] = (can_take(at, skipped) && can_finish[at + 1][skipped])
                || (can_skip(at, skipped) && can_finish[at + 1][skipped + 1]);
        }
    }
    let mut possible = vec![Vec::new(); sent.len()];
    let mut states = can_finish[0][0].then(|| BTreeSet::from([0]))?;
    for (at, number) in numbers.iter().enumerate() {
        for skipped in std::mem::take(&mut states) {
            if can_take(at, skipped) && can_finish[at + 1][skipped] {
                possible[at - skipped].push(*number);
                states.insert(skipped);
            }
            if can_skip(at, skipped) && can_finish[at + 1][skipped + 1] {
                states.insert(skipped + 1);
            }
        }
    }
    Some(possible)
}
