//! Starts a session: takes or makes the publication and the slot, and proves that there is no gap.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use wakelog_model::source::{Context, Session, Start};
use wakelog_model::{Error, Result};

use super::Pump;
use super::commands::Options;
use super::decoder::Decoder;
use super::feed::Feed;
use super::tables::Tables;
use super::watcher::Watcher;
use crate::connect::{Config, Purpose, Wire};
use crate::source::catalog::Publication;
use crate::source::link::{self, Link, query, query_one};
use crate::source::names::{self, Names};
use crate::source::position::Lsn;
use crate::source::reader::Reader;
use crate::source::remove;
use crate::source::server::{self, Server};
use crate::source::slot::{self, Bookmark, Sender, Slot, Witness};

pub async fn open(config: &Arc<Config>, context: &Context, start: Start) -> Result<Session> {
    server::refuse_pooler(config)?;
    let (wire, sender) = tokio::join!(link::connect(config, Purpose::Queries), Sender::connect(config));
    let mut wire = wire?;
    let server = Server::read(&mut wire).await?;
    if let Some(problem) = server.problems().into_iter().next() {
        return Err(problem);
    }
    let (mut sender, mut names) = (sender?, Names::find(&mut wire, config, context).await?);
    remove::sweep(&mut wire).await?;
    if !context.temporary {
        return begin(config, context, start, Parts { wire, sender, server, names }).await;
    }

    let name = names::temporary(query_one(&mut sender.wire, "SELECT pg_backend_pid()").await?.get(0)?);
    let standing =
        Publication::load(&mut wire, &server, &names.publication, names.publication_is_given).await?;
    if standing.is_managed() {
        names.publication = name.clone();
    }
    (names.slot, names.slot_is_given) = (name.clone(), false);
    let session = begin(config, context, start, Parts { wire, sender, server, names }).await;
    if session.is_err() {
        let _ = remove::temporary(config, &name).await;
    }
    session
}

struct Parts {
    wire: Wire,
    sender: Sender,
    server: Server,
    names: Names,
}

async fn begin(config: &Arc<Config>, context: &Context, start: Start, parts: Parts) -> Result<Session> {
    let Parts { mut wire, mut sender, server, names } = parts;
    let resumed = context.cursor.as_ref().map(Bookmark::of).transpose()?;
    if let Some(bookmark) = &resumed {
        sender.follows(bookmark).await?;
    }
    let mut slot = Slot::seize(&mut wire, &names.slot).await?;
    let mut bookmark = match resumed {
        Some(bookmark) => {
            slot = Some(Slot::continues(slot, &names.slot, &bookmark)?);
            bookmark
        }
        None => {
            match &slot {
                Some(slot) if names.slot_is_given => slot.usable()?,
                None if names.slot_is_given => return Err(slot::given_is_missing(&names.slot)),
                _ => {}
            }
            let publication = make_publication(&mut wire, &server, &names).await?;
            let (system, position, unseen, doubts) = Default::default();
            Bookmark {
                system,
                timeline: 0,
                publication,
                own_name: None,
                position,
                last: Witness { commit: position, at: None },
                unseen,
                doubts,
            }
        }
    };
    (bookmark.system, bookmark.timeline) = (sender.system.clone(), sender.timeline);
    bookmark.own_name = Some(names.own.clone());

    let link = Arc::new(Link::new(config.clone(), names.slot.clone(), bookmark.unseen.clone()));
    let mut tables = Tables::new(start.known, bookmark.doubts.clone(), link::holds_any_bytes(&wire))?;
    tables.sender_keeps_partitions = server.version < 150_000;
    let mut watcher =
        Watcher::new(wire, server, names, bookmark.publication, context.scope.clone(), link.clone()).await?;
    let snapshot = watcher.check(&mut tables, bookmark.position).await?;

    // The stream starts after the catalog was read, so that no change is older than its definition.
    let is_kept = context.cursor.is_some()
        || watcher.names.slot_is_given
        || slot.as_ref().is_some_and(Slot::is_worth_keeping);
    let confirmed = match slot {
        Some(slot) if is_kept => slot.confirmed,
        earlier => {
            if earlier.is_some() {
                query(&mut watcher.wire, &slot::drop_statement(&link.slot)).await?;
            }
            sender.create(&watcher.server, &link.slot, context.temporary).await?
        }
    };
    if context.cursor.is_none() {
        let from = if is_kept { link.mark(&mut watcher.wire).await? } else { confirmed };
        (bookmark.position, bookmark.last.commit) = (from, from);
    }
    let opened_at = link.mark(&mut watcher.wire).await?.mark();

    let mut decoder =
        Decoder::new(link.clone(), tables, snapshot, bookmark.position, bookmark.last, confirmed);
    // Changing to text takes a new connection, which a temporary slot would not survive.
    decoder.is_binary &= !context.temporary;
    let (release, released) = watch::channel(Lsn(0));
    let options = Options {
        link: link.clone(),
        publication: watcher.names.publication.clone(),
        released,
        status_every: Duration::from_millis(match watcher.server.sender_timeout_ms {
            0 => 5_000,
            timeout => (timeout / 4).clamp(10, 5_000),
        }),
        may_peek: !context.temporary,
    };
    let feed =
        Feed::start(sender.wire, options.clone(), bookmark.last.commit.max(confirmed), decoder.is_binary)
            .await?;
    let pump = Pump {
        link: link.clone(),
        watcher,
        feed: Some(feed),
        options,
        bookmark,
        is_temporary: context.temporary,
        bounded_at: Instant::now(),
        check_time: Duration::ZERO,
        has_sent: false,
    };
    Ok(Session {
        stream: Box::new(pump.spawn(decoder, release)),
        reader: Arc::new(Reader::new(link)),
        opened_at,
    })
}

/// Returns its OID. It must be older than the slot, which reads the catalog as it was at each change.
async fn make_publication(wire: &mut Wire, server: &Server, names: &Names) -> Result<u32> {
    let mut publication =
        Publication::load(wire, server, &names.publication, names.publication_is_given).await?;
    if let Some(problem) = publication.problem() {
        return Err(problem);
    }
    if publication.settings.is_none() {
        query(wire, &publication.create()).await?;
        publication = Publication::load(wire, server, &names.publication, false).await?;
    }
    publication
        .settings
        .map(|settings| settings.oid)
        .ok_or_else(|| Error::retry("publication_missing", "the publication was dropped"))
}
