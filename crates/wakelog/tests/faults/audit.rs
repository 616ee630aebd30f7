use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};
use wakelog_engine::Engine;
use wakelog_engine::status::State;
use wakelog_query::Format;
use wakelog_store::Store;
use wakelog_testkit::{Database, Disk};

use crate::bank::{ACCOUNTS, TOTAL};
use crate::host::Plant;

#[derive(Clone, Copy, Debug)]
enum Place {
    Source,
    Lake,
    Copy,
}

pub struct Auditor {
    seed: u64,
    engine: Arc<Engine>,
    lake: Store,
    source: Client,
    copy: Client,
    has_begun: Cell<bool>,
    /// By table and holder: a version from which every change must be in the history.
    streamed_from: RefCell<BTreeMap<(&'static str, i64), i64>>,
}

impl Auditor {
    pub async fn new(seed: u64, plant: &Plant, source: &Database, copy: &Database) -> Self {
        Self {
            seed,
            engine: plant.engine(&Disk::new(0)),
            lake: Store::on_disk(plant.lake()).unwrap(),
            source: source.connect().await,
            copy: copy.connect().await,
            has_begun: Cell::new(false),
            streamed_from: RefCell::default(),
        }
    }

    /// Succeeds once no table shows as backfilling. Every later read counts.
    pub async fn begin(&self) -> Result<(), String> {
        let status = self.engine.status().await.map_err(|error| error.to_string())?;
        if !status
            .destinations
            .iter()
            .all(|destination| destination.state == State::Streaming && destination.tables.len() == 3)
        {
            return Err(serde_json::to_string(&status).unwrap());
        }
        for table in ACCOUNTS {
            for row in self.ask(Place::Source, &format!("select holder, version from {table}")).await {
                self.streamed_from.borrow_mut().insert((table, row[0]), row[1]);
            }
        }
        self.has_begun.set(true);
        tracing::info!("seed {}: the first copy is done", self.seed);
        Ok(())
    }

    pub async fn during(&self, work: impl Future<Output = ()>) {
        let audits = async {
            loop {
                tokio::time::sleep(Duration::from_millis(40)).await;
                for place in [Place::Lake, Place::Copy].into_iter().filter(|_| self.has_begun.get()) {
                    // Each transfer leaves a receipt and makes two versions.
                    let accounts = ACCOUNTS.map(|table| {
                        format!("select balance, version from public.{table} {}", self.live(place))
                    });
                    let sql = format!(
                        "select sum(balance), sum(version) from ({} union all select 0, -2 from public.receipts) t",
                        accounts.join(" union all ")
                    );
                    assert_eq!(
                        self.ask(place, &sql).await,
                        [[TOTAL, 0]],
                        "seed {}: {place:?} is at no one commit",
                        self.seed
                    );
                }
            }
        };
        tokio::select! { () = work => {}, () = audits => {} }
    }

    pub async fn is_level(&self) -> Result<(), String> {
        let receipts = |schema| format!("select count(*), sum(amount) from {schema}.receipts");
        let expected = self.ask(Place::Source, &receipts("public")).await;
        for (place, schema) in [(Place::Lake, "public"), (Place::Copy, "public"), (self.history(), "history")]
        {
            let found = self.ask(place, &receipts(schema)).await;
            assert!(
                found[0][0] <= expected[0][0],
                "seed {}: {place:?} has {schema} receipts twice",
                self.seed
            );
            if found != expected {
                return Err(format!(
                    "{place:?} has {found:?} in {schema}, not {expected:?}: {:?}",
                    self.engine.status().await
                ));
            }
        }
        Ok(())
    }

    pub async fn check_history(&self) {
        for table in ACCOUNTS {
            let sql = |place| {
                format!(
                    "select holder, version, id, balance, length(papers) from public.{table} {} order by holder",
                    self.live(place)
                )
            };
            let accounts = self.ask(Place::Source, &sql(Place::Source)).await;
            for place in [Place::Lake, Place::Copy] {
                assert_eq!(
                    self.ask(place, &sql(place)).await,
                    accounts,
                    "seed {}: {table} in {place:?}",
                    self.seed
                );
            }
            let sql = format!(
                "select holder, version from history.{table} where _wakelog_op <> 'delete' order by _wakelog_position"
            );
            let history = self.ask(self.history(), &sql).await;
            for account in accounts {
                let versions: Vec<_> =
                    history.iter().filter(|row| row[0] == account[0]).map(|row| row[1]).collect();
                let streamed: Vec<_> =
                    (self.streamed_from.borrow()[&(table, account[0])]..=account[1]).collect();
                let is_right = versions.is_sorted_by(|a, b| a < b) && versions.ends_with(&streamed);
                assert!(
                    is_right,
                    "seed {}: the history of {table} {} is {versions:?}, and should end in {streamed:?}",
                    self.seed, account[0]
                );
            }
        }
    }

    fn history(&self) -> Place {
        if Plant::history_is_in_lake(self.seed) { Place::Lake } else { Place::Copy }
    }

    fn live(&self, place: Place) -> &'static str {
        let name = format!("{place:?}").to_lowercase();
        let is_soft = self.engine.config.destinations.get(&name).is_some_and(|config| config.keeps_history());
        if is_soft { "where not _wakelog_deleted" } else { "" }
    }

    /// NULL is 0.
    async fn ask(&self, place: Place, sql: &str) -> Vec<Vec<i64>> {
        let number = |text: &str| if text.is_empty() { 0 } else { text.parse().unwrap() };
        let failed =
            |error: &dyn std::fmt::Debug| -> ! { panic!("seed {}: {place:?}: {sql}: {error:?}", self.seed) };
        let client = match place {
            Place::Source => &self.source,
            Place::Copy => &self.copy,
            Place::Lake => {
                let mut csv = Vec::new();
                let answer =
                    wakelog_query::query(&self.lake, sql).await.unwrap_or_else(|error| failed(&error));
                wakelog_query::write(answer, Format::Csv, &mut csv)
                    .await
                    .unwrap_or_else(|error| failed(&error));
                return String::from_utf8(csv)
                    .unwrap()
                    .lines()
                    .skip(1)
                    .map(|line| line.split(',').map(number).collect())
                    .collect();
            }
        };
        let messages = client.simple_query(sql).await.unwrap_or_else(|error| failed(&error));
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| number(row.get(column).unwrap_or(""))).collect())
            }
            _ => None,
        });
        rows.collect()
    }
}
