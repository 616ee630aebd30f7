use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use wakelog_model::destination::Stamp;

use crate::Place;

/// Some of one table's changes. They apply in the order of the segments and of the rows in each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub generation: u32,
    pub version: u32,
    /// Of its first change.
    pub stamp: Stamp,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Rows(File),
    /// The source emptied the table.
    Truncate,
    /// A new generation begins, with no rows.
    Restart,
}

/// A Parquet file with the columns of [`crate::Shape::schema`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub place: Place,
    /// Its content, until it has been given a place.
    #[serde(skip)]
    pub(crate) unplaced: Option<Bytes>,
    pub rows: u32,
    /// Rows that do not count: a newer change had overtaken them.
    #[serde(with = "bitmap", default, skip_serializing_if = "RoaringBitmap::is_empty")]
    pub skip: RoaringBitmap,
    /// The size of its rows when decoded, and a bound on that of any one.
    pub decoded_bytes: u64,
    pub widest_row: u64,
    /// Rows with a value that did not fit its column.
    pub originals: u32,
    pub novelty: Novelty,
}

/// What is known about the keys of all of a file's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Novelty {
    Unknown,
    /// At each insert, the table had no row with its key.
    Inserts,
    /// They are distinct, no row is a delete, and the table had no rows with these keys.
    Absent,
    /// Nor has it had any, as far back as the log goes.
    Unseen,
}

impl Segment {
    pub fn file(&self) -> Option<&File> {
        match &self.body {
            Body::Rows(file) => Some(file),
            _ => None,
        }
    }

    pub fn file_mut(&mut self) -> Option<&mut File> {
        match &mut self.body {
            Body::Rows(file) => Some(file),
            _ => None,
        }
    }

    /// Whether it removes every row before it.
    pub fn clears(&self) -> bool {
        self.file().is_none()
    }

    /// How many changes it holds.
    pub fn changes(&self) -> u64 {
        self.file().map_or(1, File::live_rows)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.file().map_or(0, |file| file.place.len)
    }

    /// What it holds in memory, not yet being in the store.
    pub fn unplaced_bytes(&self) -> usize {
        self.file().and_then(|file| file.unplaced.as_ref()).map_or(0, Bytes::len)
    }

    /// `written` is a copy of it that has been placed.
    pub fn take_place_of(&mut self, written: &Segment) {
        if let Some((file, written)) = self.file_mut().zip(written.file()) {
            (file.place, file.unplaced) = (written.place, None);
        }
    }

    /// Drops the segments that a later one makes void, and that one too.
    pub fn keep_after_last_clear(segments: &mut Vec<Segment>) {
        if let Some(clear) = segments.iter().rposition(Segment::clears) {
            segments.drain(..=clear);
        }
    }
}

impl File {
    pub fn is_placed(&self) -> bool {
        self.unplaced.is_none()
    }

    pub fn live_rows(&self) -> u64 {
        u64::from(self.rows) - self.skip.len()
    }
}

/// Roaring's portable form, in Base64.
pub(crate) mod bitmap {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use roaring::RoaringBitmap;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(bitmap: &RoaringBitmap, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut runs, mut bytes) = (bitmap.clone(), Vec::new());
        runs.optimize();
        runs.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RoaringBitmap, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        RoaringBitmap::deserialize_from(&bytes[..]).map_err(de::Error::custom)
    }
}
