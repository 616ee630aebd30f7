//! Long backlogs, large rows, and the WAL that the slot holds.

use std::time::Duration;

use arrow::array::AsArray;
use wakelog_model::limits;
use wakelog_model::source::{Event, Part};
use wakelog_testkit::Postgres;
use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::fixture::Shop;

const TABLE: &str = "create table t (id int primary key, v text); alter table t alter v set storage external";
/// Enough WAL for the SQL interface to be chosen.
const PADDING: &str =
    "select pg_logical_emit_message(false, 'padding', repeat('x', 100000)) from generate_series(1, 200)";

#[tokio::test]
async fn a_long_backlog_is_peeked_at_and_the_stream_takes_over() {
    for version in [OLDEST, NEWEST] {
        let mut shop = Shop::on(Postgres::builder().version(version).set("log_statement", "all")).await;
        let mut follower = shop.follow(TABLE).await;
        follower.releases = false;
        shop.live(&mut follower, "insert into t values (0, 'durable, but not released')").await;
        follower.close().await;
        shop.run(&format!("insert into t select n, 'x' from generate_series(1, 5000) n; {PADDING}")).await;
        shop.run("delete from t where id > 1").await;
        follower.releases = true;
        assert_eq!(follower.resume().await.len(), 9_999);
        assert_eq!(shop.server().log().matches("statement: COPY (SELECT data").count(), 1);
        assert_eq!(shop.live(&mut follower, "insert into t values (2, 'live')").await, ["t insert 2|live"]);

        // As `run --once` does it, and with a change that only text can carry.
        follower.close().await;
        shop.run(&format!(
            "update t set v = 'y' where id = 1; {PADDING}; alter table t alter id type bigint"
        ))
        .await;
        let opened_at = follower.open().await.unwrap();
        follower.reach(opened_at).await.unwrap();
        assert_eq!(follower.take_events(), ["t defined", "t stale", "t update 1|y"]);
        let cursor = follower.context.cursor.clone().unwrap();
        follower.stream().release(&cursor).await.unwrap();
        follower.close().await;
        let slot = "select active, confirmed_flush_lsn - '0/0' from pg_replication_slots";
        assert_eq!(shop.admin().value(slot).await, format!("f|{}", cursor.0["position"]));
    }
}

#[tokio::test]
async fn the_wal_of_a_long_backlog_is_freed_by_the_session_that_reads_it() {
    for version in [OLDEST, NEWEST] {
        let shop = Shop::on(Postgres::builder().version(version).set("autovacuum", "off")).await;
        let mut follower = shop.follow(TABLE).await;
        follower.close().await;
        // Each checkpoint is a place at which decoding can restart.
        for id in 0..3 {
            shop.run(&format!("insert into t values ({id}, 'x'); {PADDING}")).await;
            shop.admin().execute("checkpoint").await;
        }
        let opened_at = follower.open().await.unwrap();
        follower.reach(opened_at).await.unwrap();
        let cursor = follower.context.cursor.clone().unwrap();
        follower.stream().release(&cursor).await.unwrap();
        follower.close().await;
        let held = "select confirmed_flush_lsn - restart_lsn from pg_replication_slots";
        let held: u64 = shop.admin().value(held).await.parse().unwrap();
        assert!(held < 1 << 20, "{held} bytes are held");
    }
}

#[tokio::test]
async fn a_backlog_that_the_server_cannot_hold_is_streamed() {
    let mut shop =
        Shop::on(Postgres::builder().set("temp_file_limit", "200kB").set("work_mem", "64kB")).await;
    let mut follower = shop.follow(TABLE).await;
    let events = shop
        .behind(
            &mut follower,
            &format!("insert into t select n, 'x' from generate_series(1, 5000) n; {PADDING}"),
        )
        .await;
    assert_eq!(events.len(), 5_000);
    assert!(shop.server().log().contains("temp_file_limit"));
}

#[tokio::test]
async fn a_large_transaction_comes_in_bounded_batches_to_a_slow_caller() {
    let shop = Shop::on(Postgres::builder().set("wal_sender_timeout", "6s")).await;
    let mut follower = shop.follow(TABLE).await;
    shop.run("insert into t select n, repeat('x', 100000) from generate_series(1, 600) n").await;
    tokio::time::sleep(Duration::from_secs(8)).await;
    let mut rows = 0;
    while rows < 600 {
        if let Event::Changes(changes) = follower.stream().next().await.unwrap() {
            assert!(changes.values.columns[1].get_buffer_memory_size() < limits::BATCH_BYTES * 3 / 2);
            rows += changes.values.rows;
        }
    }
}

#[tokio::test]
async fn a_large_row_passes_and_one_past_the_limit_is_refused() {
    let shop = Shop::newest().await;
    let mut follower = shop.follow("create table t (id int primary key, v text compression lz4)").await;
    let table = follower.table("t");
    shop.run("insert into t values (1, repeat(repeat('x', 1000), 100000))").await;
    let streamed = loop {
        if let Event::Changes(changes) = follower.stream().next().await.unwrap() {
            break changes.values.columns[1].clone();
        }
    };
    assert_eq!(streamed.as_string::<i32>().value(0).len(), 100_000_000);
    assert!(follower.copy(&table).await[0].columns[1] == streamed.clone());
    drop(streamed);

    shop.run("update t set v = repeat(repeat('x', 1000), 270000); insert into anchor values (1)").await;
    follower.reach(follower.now().await).await.unwrap();
    assert_eq!(follower.take_events(), ["anchor insert 1|NULL", "t stale"]);
    assert_eq!(follower.read(&table, &[0, 1], Part::Whole).await.err().unwrap().code, "row_too_large");
    assert!(follower.read(&table, &[0], Part::Whole).await.is_ok());
}

#[tokio::test]
async fn wal_is_released_while_the_captured_tables_are_idle() {
    let mut shop = Shop::on(Postgres::builder().set("max_slot_wal_keep_size", "1GB")).await;
    let mut follower = shop.follow("").await;
    shop.server()
        .create_database("other")
        .await
        .execute("create table t as select generate_series(1, 1000)")
        .await;
    let end = shop.admin().value("select pg_current_wal_flush_lsn()").await;
    let released = format!("select confirmed_flush_lsn >= '{end}' from pg_replication_slots");
    let health = follower.reader().health().await.unwrap();
    assert!(health.held_bytes > Some(10_000) && health.bytes_left > Some(500 << 20), "{health:?}");

    follower.releases = false;
    follower.catch_up().await;
    assert_eq!(shop.admin().value(&released).await, "f", "it confirmed what is not durable");
    follower.reach(Default::default()).await.unwrap();
    let cursor = follower.context.cursor.clone().unwrap();
    follower.stream().release(&cursor).await.unwrap();
    shop.admin().wait_for(&released, "t").await;
}

#[tokio::test]
async fn a_server_can_shut_down_while_changes_are_not_released() {
    for version in [OLDEST, NEWEST] {
        let mut shop = Shop::start(version).await;
        let mut follower = shop.follow(TABLE).await;
        follower.releases = false;
        shop.live(&mut follower, "insert into t values (1, 'x')").await;
        shop.server().restart().await;
        while follower.next().await.map_err(|error| assert!(error.is_passing(), "{error}")).is_ok() {}
        shop.run("insert into t values (2, 'y')").await;
        assert_eq!(follower.resume().await, ["t insert 2|y"]);
    }
}
