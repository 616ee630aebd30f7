//! What the slot and the publication are called.

use ring::digest;
use wakelog_model::{Error, Result};

use crate::connect::Config;

/// Matches, in PostgreSQL's syntax, every name that [`Names::new`] or [`temporary`] makes.
pub const OURS: &str = "^wakelog_([a-z0-9_]*_[0-9a-f]{8}|temporary[0-9]+)$";
pub const TEMPORARY: &str = "wakelog_temporary";

#[derive(Clone)]
pub struct Names {
    pub slot: String,
    pub publication: String,
    /// An administrator made it and the URL names it, so it is never made or dropped here.
    pub slot_is_given: bool,
    /// Likewise, and never altered.
    pub publication_is_given: bool,
}

impl Names {
    /// Slots are shared by all of a server's databases, so the digest covers the database too.
    pub fn new(config: &Config, source: &str) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        let digest = digest::digest(&digest::SHA256, format!("{source}\0{}", config.database).as_bytes());
        let readable: String = source.chars().map(plain).take(40).collect();
        let own = format!("wakelog_{readable}_{}", hex::encode(&digest.as_ref()[..4]));
        let (slot, publication) = (config.parameter("slot"), config.parameter("publication"));
        Self {
            slot: slot.unwrap_or(&own).to_owned(),
            publication: publication.unwrap_or(&own).to_owned(),
            slot_is_given: slot.is_some(),
            publication_is_given: publication.is_some(),
        }
    }
}

/// Named after the server process that holds the slot, so that a leftover can be told from one in use.
pub fn temporary(process: u32) -> String {
    format!("{TEMPORARY}{process}")
}

pub fn validate(config: &Config) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if config.parameter("slot").is_some_and(|slot| slot.len() > 63 || !slot.bytes().all(is_plain)) {
        return Err(Error::usage("`slot` must be up to 63 lower-case letters, digits and underscores"));
    }
    if config.parameter("slot").is_some() && config.parameter("publication").is_none() {
        return Err(Error::usage(
            "`slot` needs `publication` too: a slot cannot read a publication made after it",
        )
        .with_fix("add publication=NAME to the URL, or leave `slot` out"));
    }
    Ok(())
}
