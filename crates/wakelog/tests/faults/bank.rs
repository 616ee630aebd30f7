use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use tokio_postgres::Client;
use wakelog_testkit::{Database, wait_until};

pub const TOTAL: i64 = 40_000;
pub const ACCOUNTS: [&str; 2] = ["checking", "savings"];
const HOLDERS: u32 = 20;

pub struct Bank(Client);

impl Bank {
    /// Clears what the last seed left in both databases.
    pub async fn open(source: &Database, copy: &Database) -> Self {
        let client = source.connect().await;
        let slots = "select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid();
                     select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()";
        wait_until("the slot is dropped", async || client.batch_execute(slots).await).await;
        copy.execute("drop schema if exists public, history, wakelog cascade").await;
        let accounts = ACCOUNTS.map(|table| {
            format!(
                "create table {table} (id int primary key, holder int, version int, balance bigint, papers text);
                 alter table {table} alter papers set storage external;
                 insert into {table} select i, i, 0, 1000, repeat(md5(i::text), i % 4 / 3 * 80) from generate_series(1, {HOLDERS}) i;"
            )
        });
        let tables = "drop table if exists checking, savings, receipts; create table receipts (amount int); alter table receipts replica identity full;";
        client.batch_execute(&format!("{tables}{}", accounts.concat())).await.unwrap();
        Self(client)
    }

    pub async fn during(&self, seed: u64, work: impl Future<Output = ()>) {
        let (mut random, is_done) = (Rng::with_seed(seed), Cell::new(false));
        let transfers = async {
            while !is_done.get() {
                self.0.batch_execute(&transfer(&mut random)).await.unwrap();
                tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
            }
        };
        tokio::join!(transfers, async {
            work.await;
            is_done.set(true);
        });
    }
}

/// Each change of an account raises its version by one. Some change its key too.
fn transfer(random: &mut Rng) -> String {
    let amount = random.i32(1..10);
    let changes = [-amount, amount].map(|change| {
        let (table, holder, shift) = (ACCOUNTS[random.usize(..2)], random.u32(1..=HOLDERS), if random.u8(..5) == 0 { 100 } else { 0 });
        format!("update {table} set balance = balance + {change}, version = version + 1, id = id + {shift} where holder = {holder};")
    });
    format!("{} insert into receipts values ({amount})", changes.concat())
}
