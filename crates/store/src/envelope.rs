//! How wakelog's own JSON is stored: a line with the format's version and a checksum, then the body.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wakelog_model::{Error, Result};

use crate::secret::random_id;

/// A type with a stored form.
pub trait Versioned: Serialize + DeserializeOwned {
    /// Raised whenever an older wakelog would misread it.
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    checksum: u32,
    /// Tells this write from another's with the same body.
    stamp: String,
}

pub fn encode<T: Versioned>(value: &T) -> Result<Bytes> {
    let body = serde_json::to_vec(value).map_err(Error::internal)?;
    let header = Header { format: T::FORMAT, checksum: crc32fast::hash(&body), stamp: random_id() };
    let header = serde_json::to_vec(&header).map_err(Error::internal)?;
    Ok([header, body].join(&b'\n').into())
}

pub fn decode<T: Versioned>(bytes: &[u8], location: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    let mut lines = bytes.splitn(2, |byte| *byte == b'\n');
    let (header, body) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let Format { format } = serde_json::from_slice(header).map_err(|error| damaged(location, error))?;
    if format > T::FORMAT {
        let message =
            format!("{location} has format version {format}; this wakelog knows up to {}", T::FORMAT);
        return Err(Error::blocked("format_too_new", message).with_fix("upgrade wakelog"));
    }
    let header: Header = serde_json::from_slice(header).map_err(|error| damaged(location, error))?;
    if header.checksum != crc32fast::hash(body) {
        return Err(damaged(location, "its checksum does not match"));
    }
    serde_json::from_slice(body).map_err(|error| damaged(location, error))
}

pub fn damaged(location: &str, why: impl std::fmt::Display) -> Error {
    Error::blocked("file_damaged", format_args!("{location} is damaged: {why}"))
        .with_fix("restore it from a backup")
}

pub fn missing(location: &str) -> Error {
    Error::blocked("file_missing", format_args!("{location} is missing")).with_fix("restore it from a backup")
}
