//! The change stream. One task runs the [`feed`]; another passes its pieces through the [`decoder`],
//! has the [`watcher`] check the catalog, and sets the boundaries.

mod batch;
mod commands;
mod decoder;
mod feed;
mod identify;
mod labels;
mod open;
mod pgoutput;
mod piece;
mod queue;
mod tables;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use wakelog_model::source::{ChangeStream, Cursor, Event};
use wakelog_model::{Error, Result};

use self::decoder::{Decoder, Pause};
use self::feed::Feed;
pub use self::identify::Doubt;
pub use self::open::open;
use self::piece::Piece;
use self::watcher::Watcher;
use super::link::{self, Link};
use super::position::Lsn;
use super::remove;
use super::slot::{Bookmark, Slot};
use super::values::crunch;
use crate::connect::Purpose;

const QUEUE_BYTES: usize = 16 << 20;
/// The time between two boundaries: when a mark was reached, when rows changed, and when idle.
const PROMPT: Duration = Duration::from_millis(2);
const BUSY: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(2);

struct Stream {
    events: queue::Receiver<Event>,
    released: watch::Sender<Lsn>,
    task: JoinHandle<Result<()>>,
    stop: DropGuard,
}

#[async_trait]
impl ChangeStream for Stream {
    async fn next(&mut self) -> Result<Event> {
        self.events.receive().await.map(|(event, _)| event)
    }

    async fn release(&mut self, cursor: &Cursor) -> Result<()> {
        let position = Bookmark::of(cursor)?.position;
        self.released.send_modify(|released| *released = position.max(*released));
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        drop(self.stop);
        self.task.await?
    }
}

struct Pump {
    link: Arc<Link>,
    watcher: Watcher,
    feed: Option<Feed>,
    options: commands::Options,
    /// As of the last boundary.
    bookmark: Bookmark,
    is_temporary: bool,
    bounded_at: Instant,
    /// How long the last look at the catalog took.
    check_time: Duration,
    has_sent: bool,
}

impl Pump {
    fn spawn(mut self, decoder: Decoder, released: watch::Sender<Lsn>) -> Stream {
        let ((sender, events), stop) = (queue::queue(QUEUE_BYTES), CancellationToken::new());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            if let Some(Err(error)) = stopped.run_until_cancelled(self.run(decoder, &sender)).await {
                sender.fail(error);
            }
            self.close().await
        });
        Stream { events, released, task, stop: stop.drop_guard() }
    }

    async fn run(&mut self, mut decoder: Decoder, sender: &queue::Sender<Event>) -> Result<()> {
        let mut unfinished = None;
        // A backlog may take long to start coming, and the tables' definitions need not wait for it.
        if decoder.is_between_transactions() {
            self.boundary(&mut decoder, sender).await?;
        }
        loop {
            self.hand_out(&mut decoder, sender).await;
            if decoder.is_between_transactions()
                && self.due(&decoder) <= Instant::now()
                && self.boundary(&mut decoder, sender).await?
            {
                unfinished = None;
            }
            let due = self.due(&decoder);
            let feed = self.feed.as_mut().ok_or_else(|| Error::internal("the feed is closed"))?;
            let (piece, share) = match unfinished.take() {
                Some(piece) => piece,
                None => tokio::select! {
                    biased;
                    piece = feed.receive() => piece?,
                    () = self.link.asked.notified() => continue,
                    () = sleep_until(due), if decoder.is_between_transactions() => continue,
                },
            };
            let (bytes, is_due) = (piece.bytes(), due <= Instant::now());
            let decode =
                |(decoder, piece, is_due): &mut (Decoder, Piece, bool)| decoder.decode(piece, *is_due);
            let ((returned, rest, _), pause) = crunch((decoder, piece, is_due), bytes, decode).await?;
            decoder = returned;
            match pause {
                Pause::Drained => {}
                Pause::Committed => unfinished = Some((rest, share)),
                Pause::Catalog(transaction) => {
                    unfinished = Some((rest, share));
                    self.check_as_of(transaction, &mut decoder).await?;
                }
                // pgoutput sends either all types in binary or none.
                Pause::Text => self.replace_feed(&mut decoder, false).await?,
            }
        }
    }

    async fn hand_out(&mut self, decoder: &mut Decoder, sender: &queue::Sender<Event>) {
        for (event, bytes) in std::mem::take(&mut decoder.tables.out.events) {
            self.has_sent = true;
            sender.send(event, bytes).await;
        }
    }

    /// When the next boundary should come. A large catalog is not read more than a fifth of the time.
    fn due(&self, decoder: &Decoder) -> Instant {
        if decoder.tables.out.is_heavy() {
            return self.bounded_at;
        }
        let pause = if self.link.awaited.lock().first().is_some_and(|mark| *mark <= decoder.position) {
            PROMPT
        } else if self.has_sent || decoder.tables.has_open_rows() {
            BUSY
        } else {
            IDLE
        };
        self.bounded_at + pause.max((4 * self.check_time).min(2 * BUSY))
    }

    /// Returns whether the feed was replaced.
    async fn boundary(&mut self, decoder: &mut Decoder, sender: &queue::Sender<Event>) -> Result<bool> {
        let (started, position) = (Instant::now(), decoder.position);
        decoder.snapshot = self.watcher.check(&mut decoder.tables, self.bookmark.position).await?;
        self.check_time = started.elapsed();
        self.link.awaited.lock().retain(|mark| *mark > position);
        decoder.tables.settle(position)?;
        decoder.tables.flush()?;
        let is_outdated = decoder.tables.take_outdated();
        if is_outdated {
            self.replace_feed(decoder, decoder.is_binary).await?;
        }
        self.hand_out(decoder, sender).await;

        let bookmark = &mut self.bookmark;
        (bookmark.position, bookmark.last) = (position, decoder.last);
        (bookmark.unseen, bookmark.doubts) = (self.link.unseen.lock().clone(), decoder.tables.doubts.clone());
        let event =
            Event::Boundary { cursor: bookmark.cursor()?, mark: decoder.tables.reported(position).mark() };
        // Sized so that a caller who is busy elsewhere does not come back to a long row of them.
        sender.send(event, QUEUE_BYTES / 64).await;
        (self.bounded_at, self.has_sent, decoder.tables.out.unchanged) = (Instant::now(), false, 0);
        tokio::spawn(self.link.close_idle(false));
        Ok(is_outdated)
    }

    async fn check_as_of(&mut self, transaction: u64, decoder: &mut Decoder) -> Result<()> {
        for attempt in 0.. {
            decoder.snapshot = self.watcher.check(&mut decoder.tables, self.bookmark.position).await?;
            if decoder.snapshot.sees(transaction) {
                break;
            }
            link::wait_for_commits(attempt).await;
        }
        Ok(())
    }

    /// It takes a new connection, because a walsender starts only once.
    async fn replace_feed(&mut self, decoder: &mut Decoder, is_binary: bool) -> Result<()> {
        if self.is_temporary {
            return Err(Error::retry(
                "stream_outdated",
                "the stream has to start again, which a temporary slot cannot",
            ));
        }
        if let Some(feed) = self.feed.take() {
            feed.close().await?;
        }
        let mut wire = link::connect(&self.link.config, Purpose::Replication).await?;
        let deadline = Instant::now() + link::PATIENCE;
        let mut slot = Slot::find(&mut wire, &self.link.slot).await?;
        while slot.as_ref().is_some_and(|slot| slot.holder.is_some()) && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
            slot = Slot::find(&mut wire, &self.link.slot).await?;
        }
        Slot::continues(slot, &self.link.slot, &self.bookmark)?;
        decoder.rewind(is_binary);
        self.feed = Some(Feed::start(wire, self.options.clone(), decoder.position, is_binary).await?);
        Ok(())
    }

    async fn close(self) -> Result<()> {
        let Self { link, watcher, feed, is_temporary, .. } = self;
        let closing = async {
            match feed {
                Some(feed) => feed.close().await,
                None => Ok(()),
            }
        };
        let (closed, (), ()) = tokio::join!(closing, link::close(watcher.wire), link.close_idle(true));
        if is_temporary {
            remove::temporary(&link.config, &link.slot).await?;
        }
        closed
    }
}
