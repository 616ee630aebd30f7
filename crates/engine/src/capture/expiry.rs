//! Which of a log's history may expire.

use std::time::Duration;

use wakelog_config::SourceConfig;
use wakelog_log::{Expiry, State, Writer};
use wakelog_model::Result;

use crate::Engine;
use crate::report::{self, Beat, DeliveryReport};

/// A delivery needs the records after this one.
struct Hold {
    destination: String,
    after: u64,
    for_history: bool,
}

/// Between looks at what has expired.
pub fn interval(config: &SourceConfig) -> Duration {
    let longest = Duration::from_secs(if config.max_log_size.is_some() { 1 } else { 30 });
    (config.retention / 4).clamp(Duration::from_millis(100), longest)
}

pub(crate) async fn expire(engine: &Engine, source: &str, writer: &mut Writer) -> Result<()> {
    match writer.fold(engine.expiry(source, writer.state()).await?).await? {
        Some(folded) => writer.adopt(folded).await,
        None => Ok(()),
    }
}

impl Engine {
    pub(super) async fn expiry(&self, source: &str, state: &State) -> Result<Expiry> {
        let (config, orders) = (self.source_config(source)?, self.orders.read().await?);
        Ok(Expiry {
            retention: config.retention,
            held_after: self.holds(source, state).await?.iter().map(|hold| hold.after).min(),
            max_history_bytes: config.max_log_size,
            purged: state
                .tables
                .keys()
                .copied()
                .filter(|id| orders.of(source).own(source, *id).purged)
                .collect(),
        })
    }

    /// The destinations for whose sake history is being kept past its time.
    pub(crate) async fn history_held_by(&self, source: &str, state: &State) -> Result<Vec<String>> {
        let (log, retention) = (self.log(source), self.source_config(source)?.retention);
        let mut names = Vec::new();
        for hold in self.holds(source, state).await?.into_iter().filter(|hold| hold.for_history) {
            let oldest = log.record(hold.after.max(state.head.base_record()) + 1).await;
            if oldest.is_ok_and(|(_, record)| self.clock().since(record.head.time) > retention) {
                names.push(hold.destination);
            }
        }
        Ok(names)
    }

    /// Includes those of destinations that are no longer defined, until they are removed.
    async fn holds(&self, source: &str, state: &State) -> Result<Vec<Hold>> {
        let mut names = self.store.folders("destinations").await?;
        names.extend(self.config.destinations.keys().cloned());
        names.sort();
        names.dedup();
        let mut holds = Vec::new();
        for destination in names {
            let folder = self.delivery_folder(&destination, source);
            let report = report::read::<DeliveryReport>(&folder).await?;
            let report = report.filter(|report| report.log == state.head.log).unwrap_or_default();
            let config = self.config.destinations.get(&destination);
            let will_need = config.is_some_and(|config| {
                config.keeps_history() && config.from.iter().any(|name| name == source)
            });
            if let Some(after) = report.history_after.or(will_need.then_some(0)) {
                holds.push(Hold { destination: destination.clone(), after, for_history: true });
            }
            if let Some(after) = report.reading_after
                && Beat::recent(&folder, self.clock()).await?.is_some()
            {
                holds.push(Hold { destination, after, for_history: false });
            }
        }
        Ok(holds)
    }
}
