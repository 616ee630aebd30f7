//! The replication slot: whether it can go on from a cursor, and making, taking and dropping it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use wakelog_model::source::Cursor;
use wakelog_model::{Error, Micros, Result};

use super::link::{self, query, query_one};
use super::position::Lsn;
use super::server::{self, Server};
use super::stream::Doubt;
use crate::connect::{Config, Purpose, Wire, identifier, literal};

/// The content of a [`Cursor`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    pub system: String,
    pub timeline: u32,
    pub publication: u32,
    /// [`Names::own`](super::names::Names::own), which stays when the database is renamed.
    pub own_name: Option<String>,
    /// Every transaction whose commit record starts before this has been handed out.
    pub position: Lsn,
    pub last: Witness,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
}

/// The last transaction before the position, or else where the stream began. A server that was put
/// back to a disk snapshot keeps its identifier, its timeline and the slot, but replays another history.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub commit: Lsn,
    pub at: Option<Micros>,
}

impl Bookmark {
    pub fn of(cursor: &Cursor) -> Result<Self> {
        Self::deserialize(&cursor.0)
            .map_err(|_| Error::gap("cursor_foreign", "the log's position is not PostgreSQL's"))
    }

    pub fn cursor(&self) -> Result<Cursor> {
        serde_json::to_value(self).map(Cursor).map_err(Error::internal)
    }
}

pub fn restored() -> Error {
    Error::gap(
        "server_restored",
        "the server was restored, or failed over, to a point before changes that were already captured",
    )
}

/// A walsender, and whose WAL it reads.
pub struct Sender {
    pub wire: Wire,
    pub system: String,
    pub timeline: u32,
    flushed: Lsn,
}

impl Sender {
    pub async fn connect(config: &Config) -> Result<Self> {
        let mut wire = link::connect(config, Purpose::Replication).await?;
        // A pooler that ignores the request for replication hands out a session that lacks the command.
        let is_syntax = |error: &Error| error.message.contains("42601");
        let row = query_one(&mut wire, "IDENTIFY_SYSTEM")
            .await
            .map_err(|error| if is_syntax(&error) { server::pooler() } else { error })?;
        Ok(Self { wire, system: row.get(0)?, timeline: row.get(1)?, flushed: row.get(2)? })
    }

    /// Fails unless this server's history includes the bookmark's.
    pub async fn follows(&mut self, bookmark: &Bookmark) -> Result<()> {
        if self.system != bookmark.system {
            return Err(Error::gap(
                "server_differs",
                "this is not the server that was captured: its system identifier differs",
            ));
        }
        let mut end = (self.timeline == bookmark.timeline).then_some(self.flushed);
        if self.timeline > bookmark.timeline {
            let history = query_one(&mut self.wire, &format!("TIMELINE_HISTORY {}", self.timeline)).await?;
            end = history.text(1).unwrap_or_default().lines().find_map(|line| {
                let mut fields = line.split_whitespace();
                (fields.next()?.parse() == Ok(bookmark.timeline)).then(|| fields.next()?.parse().ok())?
            });
        }
        if end.is_some_and(|end| end >= bookmark.position) { Ok(()) } else { Err(restored()) }
    }

    /// Returns where the slot starts. The server first waits for every open transaction that has written.
    pub async fn create(&mut self, server: &Server, name: &str, temporary: bool) -> Result<Lsn> {
        let (lifetime, options) = match temporary {
            true => ("TEMPORARY", "NOEXPORT_SNAPSHOT"),
            false if server.version >= 170_000 => ("", "(SNAPSHOT 'nothing', FAILOVER true)"),
            false => ("", "NOEXPORT_SNAPSHOT"),
        };
        let command =
            format!("CREATE_REPLICATION_SLOT {} {lifetime} LOGICAL pgoutput {options}", identifier(name));
        let mut creating = std::pin::pin!(self.wire.query_one(&command));
        let created = match timeout(Duration::from_secs(5), &mut creating).await {
            Ok(created) => created,
            Err(_) => {
                tracing::warn!(
                    "PostgreSQL makes slot {name} only once the transactions that are open now have ended"
                );
                creating.await
            }
        };
        created.map_err(|error| if error.code == "server_limit" { none_free(server) } else { error })?.get(1)
    }
}

pub fn none_free(server: &Server) -> Error {
    Error::blocked(
        "no_free_slot",
        format_args!("all {} of the server's replication slots are in use", server.slots),
    )
    .with_fix(format_args!(
        "drop one that pg_replication_slots shows as unused, or {} and restart the server",
        server.provider.set("max_replication_slots", &(server.slots + 5).to_string())
    ))
}

pub struct Slot {
    pub name: String,
    /// It is logical, in this database, and uses pgoutput.
    is_ours: bool,
    pub holder: Option<u32>,
    is_lost: bool,
    pub confirmed: Lsn,
    pub restart: Lsn,
    /// The end of the server's WAL.
    pub flushed: Lsn,
    pub bytes_left: Option<u64>,
}

impl Slot {
    pub async fn find(wire: &mut Wire, name: &str) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT database = current_database() AND plugin = 'pgoutput', active_pid,
                 wal_status = 'lost' OR to_json(s) ->> 'invalidation_reason' IS NOT NULL,
                 coalesce(confirmed_flush_lsn, '0/0'), coalesce(restart_lsn, '0/0'), pg_current_wal_flush_lsn(),
                 CASE WHEN safe_wal_size < 0 THEN 0 ELSE safe_wal_size END
             FROM pg_replication_slots s WHERE slot_name = {}",
            literal(name)
        );
        let Some(row) = query(wire, &sql).await?.pop() else { return Ok(None) };
        Ok(Some(Self {
            name: name.to_owned(),
            is_ours: row.is_true(0),
            holder: row.get(1).ok(),
            is_lost: row.is_true(2),
            confirmed: row.get(3)?,
            restart: row.get(4)?,
            flushed: row.get(5)?,
            bytes_left: row.get(6).ok(),
        }))
    }

    /// Ends the process that holds the slot, if any, and waits until the slot is free.
    pub async fn seize(wire: &mut Wire, name: &str) -> Result<Option<Self>> {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let slot = Self::find(wire, name).await?;
            let Some(holder) = slot.as_ref().filter(|slot| slot.is_ours).and_then(|slot| slot.holder) else {
                return Ok(slot);
            };
            match query(wire, &format!("SELECT pg_terminate_backend({holder})")).await {
                Err(error) if error.code != "permission_denied" => return Err(error),
                Ok(_) if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
                _ => return Err(in_use(name, holder)),
            }
        }
    }

    /// For a fresh start. The process that asks may be a stale one, and the slot its successor's, so it
    /// is made anew only if it is of no use or would take long to bring up to date.
    pub fn is_worth_keeping(&self) -> bool {
        self.usable().is_ok() && self.flushed.bytes_since(self.restart) < 1 << 30
    }

    /// Fails unless the slot can be read at all.
    pub fn usable(&self) -> Result<()> {
        let name = &self.name;
        if !self.is_ours {
            return Err(Error::blocked(
                "slot_unfit",
                format_args!("slot {name} is not a pgoutput slot of this database"),
            )
            .with_fix(format_args!("{}\n{}", drop_statement(name), create_statement(name))));
        }
        match self.is_lost {
            true => Err(Error::gap(
                "slot_invalidated",
                format_args!("the server gave up slot {name} and the changes that it held"),
            )),
            false => Ok(()),
        }
    }

    /// Fails unless `slot` still has every change after the bookmark.
    pub fn continues(slot: Option<Self>, name: &str, bookmark: &Bookmark) -> Result<Self> {
        let slot = slot.ok_or_else(|| {
            Error::gap("slot_missing", format_args!("slot {name} is gone, with the changes that it held"))
        })?;
        slot.usable()?;
        if slot.confirmed > bookmark.position {
            let (now, ours) = (slot.confirmed, bookmark.position);
            let message = format!(
                "slot {name} was made anew or read by someone else: it is at {now}, and the log ends at {ours}"
            );
            return Err(Error::gap("slot_advanced", message));
        }
        Ok(slot)
    }
}

pub fn in_use(name: &str, holder: u32) -> Error {
    Error::retry("slot_in_use", format_args!("server process {holder} is reading slot {name}"))
        .with_fix(format_args!("stop the program that reads it, or SELECT pg_terminate_backend({holder});"))
}

pub fn given_is_missing(name: &str) -> Error {
    Error::blocked("slot_missing", format_args!("slot {name}, which the URL names, does not exist"))
        .with_fix(create_statement(name))
}

pub fn publication_lost(name: &str) -> Error {
    Error::gap(
        "publication_missing",
        format_args!("publication {name} was dropped, so changes since then were not sent"),
    )
}

pub fn create_statement(name: &str) -> String {
    format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput');", literal(name))
}

pub fn drop_statement(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot({});", literal(name))
}
