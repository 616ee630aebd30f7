//! Money moves between accounts while wakelog suffers seeded faults. Every read of every destination
//! must find all of it, and history must have each change once.
//!
//! The engine runs in this process, so that faults can fall on single writes. The source, the lake and
//! the PostgreSQL destination are real. A seed fixes the faults but not the timing.
//! `WAKELOG_TEST_SEEDS=0..1000` runs more of them.

mod audit;
mod bank;
mod host;

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use tokio::time::sleep;
use wakelog_testkit::{Database, Postgres, Proxy, wait_until};

use crate::audit::Auditor;
use crate::bank::Bank;
use crate::host::{Host, Plant};

/// Seeds spend most of their time waiting.
const AT_ONCE: usize = 4;
const FAULTS: usize = 8;

struct Trial {
    random: Rng,
    plant: Plant,
    host: Host,
    /// Frozen, or awake again and yet to notice.
    stale: Vec<Host>,
    to_source: Proxy,
    to_copy: Proxy,
}

impl Trial {
    async fn strike(&mut self) {
        let (random, disk) = (&mut self.random, self.host.disk.clone());
        let (kind, pause) = (random.u8(..10), Duration::from_millis(random.u64(10..150)));
        match kind {
            0..5 => {
                let frozen = self.host.freeze(random.bool().then(|| random.u32(1..24))).await;
                let old = std::mem::replace(&mut self.host, self.plant.start(random.u64(..)));
                if kind < 2 {
                    old.kill(frozen);
                } else {
                    sleep(pause * 2).await;
                    drop(frozen);
                    self.stale.push(old);
                }
            }
            5 => disk.fail(0.2),
            6 => disk.set_full(true),
            7 => self.to_source.cut(),
            8 => self.to_copy.cut(),
            _ => self.to_copy.drop_reply_to("commit"),
        }
        sleep(pause).await;
        disk.set_full(false);
        disk.fail(0.02);
        // A process that was frozen before it began takes over when it wakes, as it should.
        if self.host.has_ended() {
            self.host = self.plant.start(self.random.u64(..));
        }
    }
}

async fn play(seed: u64, source: &Database, copy: &Database) {
    let bank = Bank::open(source, copy).await;
    let (to_source, to_copy) = (Proxy::to(source.port()).await, Proxy::to(copy.port()).await);
    let plant = Plant::new(seed, &source.via(to_source.port()), &copy.via(to_copy.port()));
    let auditor = Auditor::new(seed, &plant, source, copy).await;
    let mut trial = Trial {
        random: Rng::with_seed(seed),
        host: plant.start(seed),
        plant,
        stale: Vec::new(),
        to_source,
        to_copy,
    };
    let faults = async {
        // These fall on the first copy.
        for _ in 0..trial.random.usize(..3) {
            trial.strike().await;
        }
        trial.settle("the first copy is done", async || auditor.begin().await).await;
        for _ in 0..FAULTS {
            trial.strike().await;
        }
    };
    auditor.during(bank.during(seed, faults)).await;
    trial.host.disk.fail(0.0);
    auditor.during(trial.settle("all is delivered", async || auditor.is_level().await)).await;
    auditor.check_history().await;
    trial.stale.into_iter().chain([trial.host]).for_each(Host::end);
}

impl Trial {
    async fn settle(&mut self, what: &str, check: impl AsyncFn() -> Result<(), String>) {
        wait_until(&format!("{what} for seed {}", self.plant.seed), async || {
            if self.host.has_ended() {
                self.host = self.plant.start(self.random.u64(..));
            }
            check().await
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_loses_or_doubles_money() {
    tracing_subscriber::fmt()
        .with_env_filter(tracing_subscriber::EnvFilter::from_env("WAKELOG_LOG"))
        .with_test_writer()
        .init();
    let server = Postgres::builder().set("max_connections", "400").start().await;
    let seeds = Mutex::new(wakelog_testkit::seeds(0..16));
    let next = || seeds.lock().unwrap().next();
    let worker = async |number: usize| {
        let (source, copy) = (
            server.create_database(&format!("bank{number}")).await,
            server.create_database(&format!("copy{number}")).await,
        );
        while let Some(seed) = next() {
            play(seed, &source, &copy).await;
        }
    };
    join_all((0..AT_ONCE).map(worker)).await;
}
