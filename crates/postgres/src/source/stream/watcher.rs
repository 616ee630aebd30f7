//! Looks at the catalog, as cheaply as it can, and keeps the publication's list of tables.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wakelog_model::source::Scope;
use wakelog_model::{Error, Result, TableName};

use super::tables::Tables;
use crate::connect::Wire;
use crate::source::catalog::{self, Catalog, Publication};
use crate::source::link::{Link, oids, query, query_one};
use crate::source::names::Names;
use crate::source::position::{Lsn, Snapshot};
use crate::source::server::Server;
use crate::source::slot::publication_lost;

/// Longer than the default `deadlock_timeout`, after which autovacuum gives way.
const LOCK_WAIT: Duration = Duration::from_millis(1_500);
const RETRY: Duration = Duration::from_secs(10);
/// Each table takes an entry in the server's lock table until the statement ends.
const TABLES_AT_ONCE: usize = 250;

pub struct Watcher {
    pub wire: Wire,
    pub server: Server,
    pub names: Names,
    /// The OID that the publication must have.
    pub publication: u32,
    scope: Arc<dyn Scope>,
    link: Arc<Link>,
    snapshot: Snapshot,
    fingerprint: String,
    /// When to try again to change the publication.
    retry_at: Option<Instant>,
}

impl Watcher {
    pub async fn new(
        mut wire: Wire,
        server: Server,
        names: Names,
        publication: u32,
        scope: Arc<dyn Scope>,
        link: Arc<Link>,
    ) -> Result<Self> {
        query(&mut wire, &format!("PREPARE fingerprint AS {}", catalog::fingerprint(&server))).await?;
        let (snapshot, fingerprint) = Default::default();
        Ok(Self { wire, server, names, publication, scope, link, snapshot, fingerprint, retry_at: None })
    }

    /// Brings `tables` up to the catalog, and returns a snapshot that saw no more than that.
    pub async fn check(&mut self, tables: &mut Tables, boundary: Lsn) -> Result<Snapshot> {
        let snapshot: Snapshot = query_one(&mut self.wire, "SELECT pg_current_snapshot()").await?.get(0)?;
        let is_retry = self.retry_at.take_if(|at| *at <= Instant::now()).is_some();
        if snapshot != self.snapshot || is_retry {
            let fingerprint = query_one(&mut self.wire, "EXECUTE fingerprint").await?.get(0)?;
            if fingerprint != self.fingerprint || is_retry {
                self.fingerprint = fingerprint;
                let mut catalog = self.publish().await?;
                self.find_empty_partitions(&mut catalog, tables).await?;
                tables.redefine(catalog, &*self.scope, boundary, self.link.mark(&mut self.wire).await?)?;
            }
            tables.tracked.values_mut().for_each(|tracked| tracked.spelled.note_check());
            self.snapshot = snapshot.clone();
        }
        self.link.unseen.lock().retain(|transaction| !snapshot.sees(*transaction));
        Ok(snapshot)
    }

    async fn load(&mut self) -> Result<Catalog> {
        let Names { publication: name, publication_is_given, .. } = &self.names;
        let catalog =
            Catalog::load(&mut self.wire, &self.server, &*self.scope, name, *publication_is_given).await?;
        if catalog.publication.settings.as_ref().is_none_or(|settings| settings.oid != self.publication) {
            return Err(publication_lost(name));
        }
        catalog.publication.problem().map_or(Ok(catalog), Err)
    }

    /// Reads the catalog, after making the publication list the tables that it should.
    async fn publish(&mut self) -> Result<Catalog> {
        let (mut catalog, mut refused, started) = (self.load().await?, Vec::new(), Instant::now());
        // Dropping a partitioned table can make way for one of its partitions, and DDL may go on meanwhile.
        for _ in 0..3 {
            let harmless = catalog.definitions.iter().filter(|definition| !definition.harms_writers);
            let kept: HashSet<_> = harmless.map(|definition| definition.watch.oid).collect();
            let surplus = catalog
                .publication
                .listed()
                .filter(|oid| !kept.contains(oid) && catalog.publication.is_managed());
            let wanting = catalog.definitions.iter().filter(|definition| definition.wants_publishing);
            let is_untried = |table: &&TableName| refused.iter().all(|(name, _)| name != *table);
            let dropping: Vec<_> = surplus.filter_map(|oid| catalog.name(oid)).filter(is_untried).collect();
            let adding: Vec<_> =
                wanting.map(|definition| &definition.table.name).filter(is_untried).collect();
            if dropping.is_empty() && adding.is_empty() {
                break;
            }
            for (verb, tables) in [("DROP", dropping), ("ADD", adding)] {
                for tables in tables.chunks(TABLES_AT_ONCE) {
                    refused.extend(self.alter(&catalog.publication, verb, tables, started).await?);
                }
            }
            self.fingerprint = query_one(&mut self.wire, "EXECUTE fingerprint").await?.get(0)?;
            catalog = self.load().await?;
        }
        for definition in catalog.definitions.iter_mut().filter(|definition| definition.wants_publishing) {
            let cause = refused
                .iter()
                .find(|(name, _)| *name == definition.table.name)
                .map(|(_, error)| error.clone());
            let cause = cause.unwrap_or_else(|| Error::retry("table_busy", "it keeps changing"));
            definition.table.problem = Some(cause.context("it could not be added to the publication yet"));
            self.retry_at = Some(Instant::now() + RETRY);
        }
        if refused.iter().any(|(_, error)| error.is_passing()) {
            self.retry_at = Some(Instant::now() + RETRY);
        }
        Ok(catalog)
    }

    /// Returns the tables for which the server refused.
    async fn alter(
        &mut self,
        publication: &Publication,
        verb: &str,
        tables: &[&TableName],
        started: Instant,
    ) -> Result<Vec<(TableName, Error)>> {
        let (mut groups, mut refused) = (vec![tables], Vec::new());
        while let Some(group) = groups.pop() {
            // The stream stands still meanwhile.
            let wait = if started.elapsed() < 4 * LOCK_WAIT { LOCK_WAIT.as_millis() } else { 10 };
            let sql = format!(
                "SET LOCAL lock_timeout = {wait}; {}",
                publication.change(verb, group.iter().copied())
            );
            match (query(&mut self.wire, &sql).await, group) {
                (Ok(_), _) => {}
                (Err(error), _) if !self.wire.is_idle() => return Err(error),
                (Err(error), [table]) => refused.push(((*table).clone(), error)),
                (Err(_), _) => groups.extend(group.chunks(1)),
            }
        }
        Ok(refused)
    }

    /// Attaching an empty table, as partition managers do, is no reason to read everything again.
    async fn find_empty_partitions(&mut self, catalog: &mut Catalog, tables: &Tables) -> Result<()> {
        for definition in &mut catalog.definitions {
            let Some(known) = tables.tracked.get(&definition.watch.oid) else { continue };
            let new: Vec<_> =
                definition.watch.parts.iter().filter(|part| known.watch.part(part.oid).is_none()).collect();
            let is_explained = new.iter().all(|part| definition.joined_empty.contains(&part.oid));
            // One that has another file now may have been truncated.
            if is_explained || new.iter().any(|part| ![0, part.oid].contains(&part.file)) {
                continue;
            }
            let new = new.iter().map(|part| part.oid);
            let sql = format!(
                "SET LOCAL lock_timeout = 100; SELECT every(pg_relation_size(oid) = 0) FROM unnest({}) oid",
                oids(new.clone())
            );
            match query_one(&mut self.wire, &sql).await {
                Ok(all_empty) if all_empty.is_true(0) => definition.joined_empty.extend(new),
                Err(error) if !self.wire.is_idle() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
