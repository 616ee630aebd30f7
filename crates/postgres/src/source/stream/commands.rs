//! What the feed says to the slot.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use tokio::sync::watch;
use wakelog_model::Result;

use crate::connect::{Purpose, Wire, identifier, literal};
use crate::source::link::{self, LONG_PATIENCE, Link, PATIENCE, within};
use crate::source::position::Lsn;
use crate::source::slot::Slot;
use crate::source::values::EPOCH_MICROS;

#[derive(Clone)]
pub struct Options {
    pub link: Arc<Link>,
    pub publication: String,
    pub released: watch::Receiver<Lsn>,
    /// Well within the server's `wal_sender_timeout`.
    pub status_every: Duration,
    /// A temporary slot would not outlive an error on its connection.
    pub may_peek: bool,
}

impl Options {
    pub fn of_plugin(&self, is_binary: bool) -> impl Iterator<Item = (&'static str, String)> {
        [
            ("proto_version", "1".into()),
            ("publication_names", identifier(&self.publication)),
            ("binary", is_binary.to_string()),
            ("messages", "true".into()),
        ]
        .into_iter()
    }

    pub async fn start_streaming(&self, wire: &mut Wire, from: Lsn, is_binary: bool) -> Result<()> {
        // Replication commands know no backslash escapes.
        let option = |(name, value): (&str, String)| format!("\"{name}\" '{}'", value.replace('\'', "''"));
        let options = self.of_plugin(is_binary).map(option).collect::<Vec<_>>().join(", ");
        let command =
            format!("START_REPLICATION SLOT {} LOGICAL {from} ({options})", identifier(&self.link.slot));
        within(PATIENCE, wire.start_copy(&command)).await
    }

    /// Frees the WAL before a position, while nothing streams from the slot.
    ///
    /// The slot's restart point follows only through WAL that was confirmed before it is read. Without the
    /// confirmation ahead, most of a backlog would stay on the server's disk until it has been decoded again.
    pub async fn advance(&self, released: Lsn) -> Result<()> {
        // Such as max_wal_senders.
        if let Err(error) = self.confirm_aside(released).await {
            tracing::debug!("the slot keeps some WAL until the next read, because {error}");
        }
        let sql = format!(
            "SELECT pg_replication_slot_advance(slot_name, '{released}') FROM pg_replication_slots
             WHERE slot_name = {} AND NOT active AND confirmed_flush_lsn <= '{released}'",
            literal(&self.link.slot)
        );
        match link::connect(&self.link.config, Purpose::Queries).await {
            Ok(mut wire) => {
                within(LONG_PATIENCE, wire.query(&sql)).await?;
                link::close(wire).await;
            }
            Err(error) => tracing::warn!("the slot keeps its WAL until the next read, because {error}"),
        }
        Ok(())
    }

    async fn confirm_aside(&self, released: Lsn) -> Result<()> {
        let mut wire = link::connect(&self.link.config, Purpose::Replication).await?;
        // Some versions would take a confirmation backwards.
        if Slot::find(&mut wire, &self.link.slot).await?.is_some_and(|slot| slot.confirmed < released) {
            self.start_streaming(&mut wire, released, true).await?;
            send_status(&mut wire, released, released, false).await?;
        }
        link::close(wire).await;
        Ok(())
    }
}

pub async fn send_status(wire: &mut Wire, received: Lsn, flushed: Lsn, wants_answer: bool) -> Result<()> {
    let now = chrono::Utc::now().timestamp_micros() - EPOCH_MICROS;
    let mut status = vec![b'r'];
    [received.0, flushed.0, flushed.0, now as u64].into_iter().for_each(|field| status.put_u64(field));
    status.push(wants_answer.into());
    within(PATIENCE, wire.send_copy_data(&status)).await
}
