//! Brings pgoutput's messages from the slot, and tells the slot what is durable.
//!
//! A walsender makes one system call for each change. The SQL interface does not, and is more than
//! twice as fast, but each call decodes again from the slot's restart point and answers only at its
//! end. So a long backlog is peeked at in large slices, and the protocol takes over from there.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use wakelog_model::{Error, Result};

use super::commands::{Options, send_status};
use super::piece::{Envelope, Piece, keepalive};
use super::queue::{self, Receiver, Sender, Share};
use crate::connect::{Copied, Wire, literal};
use crate::source::link::{self, LONG_PATIENCE, PATIENCE, within};
use crate::source::position::Lsn;
use crate::source::slot::{Slot, publication_lost};

const QUEUE_BYTES: usize = 8 << 20;
/// Less WAL than this is not worth a peek.
const LONG_BACKLOG: u64 = 16 << 20;
/// The server keeps a slice's changes in a temporary file, which this bounds.
const SLICE: u64 = 1 << 30;
/// Waking for each message would double the walsender's cost, so a small read is followed by a pause.
const GATHER: Duration = Duration::from_millis(10);
const LARGE_READ: usize = 256 << 10;

pub struct Feed {
    pieces: Receiver<Piece>,
    task: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl Feed {
    /// Sends the transactions that commit at `from` or later, and perhaps some earlier ones.
    pub async fn start(wire: Wire, options: Options, from: Lsn, is_binary: bool) -> Result<Self> {
        let (sender, pieces) = queue::queue(QUEUE_BYTES);
        let (received, advanced) = (Lsn(0), Lsn(0));
        let mut worker =
            Worker { wire, options, from, is_binary, mode: Mode::Sql, received, advanced, advancing: None };
        let slice = worker.next_slice().await?;
        if slice.is_none() {
            worker.start_streaming().await?;
        }
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            match stopped.run_until_cancelled(worker.run(slice, &sender)).await {
                Some(Err(mut error)) => {
                    if error.code == "object_missing" && error.message.contains("publication") {
                        error = publication_lost(&worker.options.publication);
                    }
                    sender.fail(error.clone());
                    Err(error)
                }
                _ => worker.finish().await,
            }
        });
        Ok(Self { pieces, task, stop: stop.drop_guard() })
    }

    pub async fn receive(&mut self) -> Result<(Piece, Share)> {
        self.pieces.receive().await
    }

    /// Sees the last release through, and lets go of the slot.
    pub async fn close(self) -> Result<()> {
        drop(self.stop);
        self.task.await?
    }
}

#[derive(PartialEq)]
enum Mode {
    Sql,
    /// In a statement that is not worth waiting for when the session ends.
    Copying,
    Streaming,
}

struct Worker {
    wire: Wire,
    options: Options,
    from: Lsn,
    is_binary: bool,
    mode: Mode,
    received: Lsn,
    advanced: Lsn,
    /// A task of its own, because a session that ends meanwhile would only have to start it again.
    advancing: Option<AbortOnDropHandle<Result<()>>>,
}

impl Worker {
    async fn run(&mut self, mut slice: Option<Lsn>, sender: &Sender<Piece>) -> Result<()> {
        while let Some(end) = slice {
            let first = match self.peek(end).await {
                Ok(first) => first,
                // Such as temp_file_limit, or a full disk.
                Err(error) if self.wire.is_idle() => {
                    tracing::debug!("reading the backlog by the replication protocol, because {error}");
                    break;
                }
                Err(error) => return Err(error),
            };
            self.pass_slice(first, end, sender).await?;
            self.await_release().await?;
            self.advance().await?;
            slice = self.next_slice().await?;
        }
        if self.mode != Mode::Streaming {
            self.start_streaming().await?;
        }
        self.stream(sender).await
    }

    /// Whatever comes next decodes from the slot's position, which moves only as the log catches up.
    async fn await_release(&mut self) -> Result<()> {
        let is_last = self.slot().await?.flushed.bytes_since(self.from) < LONG_BACKLOG;
        let (patience, slack) = if is_last { (1, 0) } else { (5, SLICE / 16) };
        let deadline = Instant::now() + Duration::from_secs(patience);
        let is_awaited = || is_last && self.options.link.awaited.lock().last() > Some(&self.from);
        while self.from.bytes_since(*self.options.released.borrow()) > slack
            && !is_awaited()
            && Instant::now() < deadline
        {
            sleep(GATHER).await;
        }
        Ok(())
    }

    async fn slot(&mut self) -> Result<Slot> {
        let slot = Slot::find(&mut self.wire, &self.options.link.slot).await?;
        slot.ok_or_else(|| Error::retry("slot_missing", "the slot was dropped"))
    }

    /// Where the next slice ends, if peeking pays.
    async fn next_slice(&mut self) -> Result<Option<Lsn>> {
        if !self.options.may_peek {
            return Ok(None);
        }
        let slot = self.slot().await?;
        let pays = slot.flushed.bytes_since(self.from) >= LONG_BACKLOG
            && self.from.bytes_since(slot.confirmed) <= SLICE / 8
            && self.from.bytes_since(slot.restart) <= SLICE;
        Ok(pays.then_some(slot.flushed.min(Lsn(self.from.0 + SLICE))))
    }

    /// Returns the first rows, by which time the server has decoded the whole slice.
    async fn peek(&mut self, end: Lsn) -> Result<Copied> {
        let options: Vec<_> = self
            .options
            .of_plugin(self.is_binary)
            .map(|(name, value)| format!("'{name}', {}", literal(&value)))
            .collect();
        let (slot, options) = (literal(&self.options.link.slot), options.join(", "));
        let sql = format!(
            "COPY (SELECT data FROM pg_logical_slot_peek_binary_changes({slot}, '{end}', NULL, {options})) TO STDOUT (FORMAT binary)"
        );
        self.mode = Mode::Copying;
        within(LONG_PATIENCE, self.wire.start_copy(&sql)).await?;
        let first = within(LONG_PATIENCE, self.wire.copied()).await;
        if first.is_err() {
            let _ = within(PATIENCE, self.wire.results()).await;
        }
        first
    }

    async fn pass_slice(&mut self, mut copied: Copied, end: Lsn, sender: &Sender<Piece>) -> Result<()> {
        while let Some(piece) = Piece::new(Envelope::CopyRow, copied) {
            let bytes = piece.bytes();
            sender.send(piece, bytes).await;
            copied = within(PATIENCE, self.wire.copied()).await?;
        }
        within(PATIENCE, self.wire.results()).await?;
        (self.from, self.mode) = (end, Mode::Sql);
        sender.send(Piece::Reached(end), 64).await;
        Ok(())
    }

    async fn advance(&mut self) -> Result<()> {
        self.await_advance().await?;
        let (options, released) = (self.options.clone(), *self.options.released.borrow());
        if released > std::mem::replace(&mut self.advanced, released) {
            let advance = async move { options.advance(released).await };
            self.advancing = Some(AbortOnDropHandle::new(tokio::spawn(advance)));
        }
        self.await_advance().await
    }

    async fn await_advance(&mut self) -> Result<()> {
        let Some(advancing) = &mut self.advancing else { return Ok(()) };
        let outcome = advancing.await;
        self.advancing = None;
        outcome?
    }

    async fn start_streaming(&mut self) -> Result<()> {
        self.mode = Mode::Copying;
        self.options.start_streaming(&mut self.wire, self.from, self.is_binary).await?;
        self.mode = Mode::Streaming;
        Ok(())
    }

    async fn stream(&mut self, sender: &Sender<Piece>) -> Result<()> {
        let mut ticks = interval(self.options.status_every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut heard, mut passing_on) = (Instant::now(), None);
        loop {
            tokio::select! {
                copied = self.wire.copied(), if passing_on.is_none() => {
                    let ended = || Error::retry("connection_lost", "PostgreSQL ended the stream, as it does when it shuts down");
                    let piece = Piece::new(Envelope::Replication, copied?).ok_or_else(ended)?;
                    self.answer(&piece).await?;
                    passing_on = Some(Box::pin(async {
                        let bytes = piece.bytes();
                        sender.send(piece, bytes).await;
                        if bytes < LARGE_READ {
                            sleep(GATHER).await;
                        }
                    }));
                }
                () = async { if let Some(sending) = &mut passing_on { sending.await } }, if passing_on.is_some() => {
                    (heard, passing_on) = (Instant::now(), None);
                }
                Ok(()) = self.options.released.changed() => self.confirm(false).await?,
                _ = ticks.tick() => {
                    let silence = if passing_on.is_none() { heard.elapsed() } else { Duration::ZERO };
                    if silence > LONG_PATIENCE {
                        return Err(link::silent(LONG_PATIENCE));
                    }
                    self.confirm(silence > Duration::from_secs(10)).await?;
                }
            }
        }
    }

    /// A server that is shutting down waits until all that it sent is flushed, or, if we name no
    /// flush position, received. The log may not release an idle position for a long time.
    async fn answer(&mut self, piece: &Piece) -> Result<()> {
        let Piece::Messages(_, frames) = piece else { return Ok(()) };
        let mut is_asked = false;
        for (position, asks) in frames.iter().filter_map(keepalive) {
            (self.received, is_asked) = (position, is_asked || asks);
        }
        if is_asked { send_status(&mut self.wire, self.received, Lsn(0), false).await } else { Ok(()) }
    }

    async fn confirm(&mut self, wants_answer: bool) -> Result<()> {
        let released = *self.options.released.borrow();
        send_status(&mut self.wire, self.received, released, wants_answer).await
    }

    async fn finish(mut self) -> Result<()> {
        if self.mode == Mode::Streaming {
            self.confirm(false).await?;
        } else {
            self.advance().await?;
        }
        if self.mode != Mode::Copying {
            link::close(self.wire).await;
        }
        Ok(())
    }
}
