//! What the slot and the publication are called.

use ring::digest;
use wakelog_model::source::Context;
use wakelog_model::{Error, Result};

use super::link::query;
use super::slot::Bookmark;
use crate::connect::{Config, Wire, literal};

/// Matches, in PostgreSQL's syntax, every name that [`Names::new`] or [`temporary`] makes.
pub const OURS: &str = "^wakelog_([a-z0-9_]*_[0-9a-f]{8}|temporary[0-9]+)$";
pub const TEMPORARY: &str = "wakelog_temporary";

#[derive(Clone)]
pub struct Names {
    /// What the slot and the publication are called, unless the URL names them.
    pub own: String,
    pub slot: String,
    pub publication: String,
    /// An administrator made it and the URL names it, so it is never made or dropped here.
    pub slot_is_given: bool,
    /// Likewise, and never altered.
    pub publication_is_given: bool,
}

impl Names {
    /// Without asking the server: as the cursor has them, or else as a first run would make them.
    pub fn new(config: &Config, context: &Context) -> Self {
        // Slots are shared by all of a server's databases.
        let fresh = || stem(&context.name) + &short_digest(&config.database, 4);
        Self::from_own(config, remembered(context).unwrap_or_else(fresh))
    }

    /// A resync has no cursor, so it looks for a slot that was made while the database had another name.
    pub async fn find(wire: &mut Wire, config: &Config, context: &Context) -> Result<Self> {
        let names = Self::new(config, context);
        if remembered(context).is_some() {
            return Ok(names);
        }
        let sql = format!(
            "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND slot_name ~ {}
             ORDER BY slot_name <> {}, slot_name",
            literal(&format!("^{}[0-9a-f]{{8}}$", stem(&context.name))),
            literal(&names.own)
        );
        match query(wire, &sql).await?.first() {
            Some(row) => Ok(Self::from_own(config, row.get(0)?)),
            None => Ok(names),
        }
    }

    fn from_own(config: &Config, own: String) -> Self {
        let (slot, publication) = (config.parameter("slot"), config.parameter("publication"));
        Self {
            slot: slot.unwrap_or(&own).to_owned(),
            publication: publication.unwrap_or(&own).to_owned(),
            slot_is_given: slot.is_some(),
            publication_is_given: publication.is_some(),
            own,
        }
    }
}

fn remembered(context: &Context) -> Option<String> {
    Bookmark::of(context.cursor.as_ref()?).ok()?.own_name
}

/// The part of a name that depends on the source alone. With the database's part, it fits in 63 bytes.
fn stem(source: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let readable: String = source.chars().map(plain).take(39).collect();
    format!("wakelog_{readable}_{}_", short_digest(source, 3))
}

fn short_digest(text: &str, bytes: usize) -> String {
    hex::encode(&digest::digest(&digest::SHA256, text.as_bytes()).as_ref()[..bytes])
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
