//! The formats of Iceberg's files. Nothing here decides what to write or when.

pub(crate) mod manifest;
pub(crate) mod positions;
pub(crate) mod vector;

mod avro;
mod file;
mod metadata;
mod records;
mod schema;

pub use file::{Bound, DataFile};
pub(crate) use file::{Listing, Vector};
pub(crate) use metadata::{Metadata, Snapshot};
pub(crate) use records::{DATA as DATA_MANIFEST, DELETES as DELETE_MANIFEST, Manifest};
pub(crate) use schema::Schema;
