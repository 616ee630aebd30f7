//! The last runs, errors and preflight results.

use serde::{Deserialize, Serialize};
use wakelog_model::{Error, Micros, Result};
use wakelog_store::envelope::Versioned;

use crate::Engine;

const KEPT: usize = 200;
const ERRORS_IN_EVENT: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History(Vec<Event>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Micros,
    pub kind: EventKind,
    /// The source or destination, if it is about one.
    pub name: Option<String>,
    pub summary: String,
    pub errors: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Run,
    Error,
    Preflight,
}

impl Versioned for History {
    const FORMAT: u32 = 1;
}

impl Engine {
    /// The oldest first.
    pub async fn history(&self) -> Result<Vec<Event>> {
        Ok(self.history.read().await?.0.clone())
    }

    /// Never fails: no work should stop for want of a note about it.
    pub async fn remember(
        &self,
        kind: EventKind,
        name: Option<&str>,
        summary: String,
        mut errors: Vec<Error>,
    ) {
        errors.truncate(ERRORS_IN_EVENT);
        let event = Event { at: self.clock().now(), kind, name: name.map(String::from), summary, errors };
        let add = |History(events): &mut History| {
            events.push(event.clone());
            events.drain(..events.len().saturating_sub(KEPT));
            Ok(())
        };
        if let Err(error) = self.history.update(add).await {
            tracing::debug!("the history was not updated: {error}");
        }
    }
}
