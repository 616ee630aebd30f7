//! From a key to the rows that have it.

use std::collections::{BTreeMap, HashSet};

use roaring::RoaringBitmap;
use wakelog_keyed::{Key, KeyMap, Keys};
use wakelog_model::{Column, FieldId};

/// Names a data file for as long as this process holds the table.
pub(crate) type FileNumber = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub file: FileNumber,
    pub row: u32,
}

/// The deleted rows of each file of the table, the one being written included.
#[derive(Default)]
pub(super) struct Deleted(pub BTreeMap<FileNumber, RoaringBitmap>);

impl Deleted {
    pub fn is_live(&self, place: Place) -> bool {
        self.0.get(&place.file).is_some_and(|deleted| !deleted.contains(place.row))
    }

    pub fn extend(&mut self, mut places: Vec<Place>) {
        places.sort_unstable();
        for places in places.chunk_by(|a, b| a.file == b.file) {
            if let Some(deleted) = self.0.get_mut(&places[0].file) {
                let rows = RoaringBitmap::from_sorted_iter(places.iter().map(|place| place.row));
                *deleted |= rows.expect("a row has one key, so it is found once");
            }
        }
    }
}

/// It may name rows that have moved or gone; [`Deleted`] tells.
pub(super) struct Index {
    pub columns: Vec<Column>,
    pub key: Vec<FieldId>,
    /// The files whose rows it has. Others are read when it is next needed.
    pub covered: HashSet<FileNumber>,
    places: KeyMap<Place>,
    /// Further rows of a key. Soft deletes leave them when a table gets another key.
    twins: KeyMap<Vec<Place>>,
    has_twins: bool,
    /// Keys to make room for, once their kind is known.
    expected: usize,
}

impl Index {
    pub fn new(columns: Vec<Column>, expected: usize) -> Self {
        let key = columns.iter().map(|column| column.id).collect();
        let (covered, places, twins) = Default::default();
        Self { columns, key, covered, places, twins, has_twins: false, expected }
    }

    /// Whether its keys compare with those of these columns.
    pub fn serves(&self, columns: &[Column]) -> bool {
        self.columns
            .iter()
            .map(|column| (column.id, &column.ty))
            .eq(columns.iter().map(|column| (column.id, &column.ty)))
    }

    /// For rows that replace none.
    pub fn add(&mut self, keys: &Keys, places: impl Iterator<Item = Place>, deleted: &Deleted) {
        if self.expected > 0 && !keys.is_empty() {
            self.places.reserve(std::mem::take(&mut self.expected), keys.get(0));
        }
        for (key, place) in keys.iter().zip(places) {
            if let Some(twin) = self.places.insert(key, place).filter(|twin| deleted.is_live(*twin)) {
                let twins = self.twins.get_or_insert_with(key, Vec::new);
                if twins.len() == twins.capacity() {
                    twins.retain(|twin| deleted.is_live(*twin));
                    twins.reserve(twins.len());
                }
                twins.push(twin);
                self.has_twins = true;
            }
        }
    }

    /// Deletes the rows that have these keys, and puts the new ones in their stead.
    pub fn replace(&mut self, keys: &Keys, places: impl Iterator<Item = Place>, deleted: &mut Deleted) {
        let mut old = Vec::new();
        for (key, place) in keys.iter().zip(places) {
            old.extend(self.places.insert(key, place));
            self.take_twins(key, &mut old);
        }
        deleted.extend(old);
    }

    pub fn remove(&mut self, keys: &Keys, deleted: &mut Deleted) {
        let mut old = Vec::new();
        for key in keys.iter() {
            old.extend(self.places.remove(key));
            self.take_twins(key, &mut old);
        }
        deleted.extend(old);
    }

    /// The rows that have these keys, in their order in the table, each with the number of its key.
    pub fn find(&self, keys: &Keys, deleted: &Deleted) -> Vec<(Place, u32)> {
        let found = keys.iter().zip(0..).flat_map(|(key, number)| {
            let twins = self.twins.get(key).into_iter().flatten();
            self.places.get(key).into_iter().chain(twins).map(move |place| (*place, number))
        });
        let mut found: Vec<_> = found.filter(|(place, _)| deleted.is_live(*place)).collect();
        found.sort_unstable();
        found.dedup_by_key(|(place, _)| *place);
        found
    }

    fn take_twins(&mut self, key: Key<'_>, into: &mut Vec<Place>) {
        if self.has_twins {
            into.extend(self.twins.remove(key).into_iter().flatten());
        }
    }
}
