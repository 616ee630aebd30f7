//! `status` and `history`.

use std::collections::BTreeMap;

use serde::Serialize;
use wakelog_config::Role;
use wakelog_engine::history::{Event, EventKind};
use wakelog_engine::status::{Activity, State, Status};
use wakelog_model::{Result, TableName};

use crate::Workspace;
use crate::preflight::FAILED;
use crate::workspace::has_started;

#[derive(Serialize)]
pub struct Overview {
    #[serde(flatten)]
    pub status: Status,
    /// Tables that `remove` has taken out, whatever the configuration selects.
    pub removed: Vec<RemovedTable>,
}

#[derive(Serialize)]
pub struct RemovedTable {
    /// Of its source or destination.
    pub name: String,
    pub table: TableName,
}

impl Workspace {
    /// From the store alone.
    pub async fn status(&self) -> Result<Overview> {
        self.require_something()?;
        let mut status = self.engine.status().await?;
        for leftover in status.leftovers.iter_mut().filter(|leftover| leftover.place.is_empty()) {
            leftover.place =
                self.saved.0.get(&leftover.name).map(|entry| entry.address.place.clone()).unwrap_or_default();
        }

        for destination in &mut status.destinations {
            if self.engine.config.destinations[&destination.name].from.is_empty() {
                destination.activity = Activity::Stopped;
            }
        }

        // One that has never passed its preflight has had no task to say why.
        let history = self.engine.history().await.unwrap_or_default();
        let sources =
            status.sources.iter_mut().map(|its| (Role::Source, &its.name, &mut its.state, &mut its.error));
        let destinations = status
            .destinations
            .iter_mut()
            .map(|its| (Role::Destination, &its.name, &mut its.state, &mut its.error));
        for (role, name, state, error) in sources.chain(destinations).collect::<Vec<_>>() {
            let last = history
                .iter()
                .rfind(|event| event.kind == EventKind::Preflight && event.name.as_ref() == Some(name));
            if let Some(failed) = last.filter(|event| event.summary == FAILED && error.is_none())
                && !has_started(&self.engine, role, name).await
            {
                (*state, *error) = (State::Blocked, failed.errors.first().cloned());
            }
        }
        Ok(Overview { status, removed: self.removed_tables().await? })
    }

    async fn removed_tables(&self) -> Result<Vec<RemovedTable>> {
        let mut removed = Vec::new();
        for (name, orders) in &self.engine.orders.read().await?.0 {
            if orders.tables.values().flat_map(BTreeMap::values).any(|table| table.removed) {
                // This fails only for a name that is left over, or a log whose damage is shown already.
                let known = self.known_tables(name).await.unwrap_or_default().into_iter();
                let tables = known.filter(|table| orders.table(&table.source, table.id).removed);
                removed.extend(tables.map(|table| RemovedTable { name: name.clone(), table: table.name }));
            }
        }
        Ok(removed)
    }

    /// The oldest first. With a name, only the events about it.
    pub async fn history(&self, name: Option<&str>) -> Result<Vec<Event>> {
        self.require_something()?;
        let mut events = self.engine.history().await?;
        if let Some(name) = name {
            events.retain(|event| event.name.as_deref() == Some(name));
            if events.is_empty() {
                self.role(name)?;
            }
        }
        Ok(events)
    }

    fn require_something(&self) -> Result<()> {
        if self.has_store() { Ok(()) } else { self.names().map(drop) }
    }
}
