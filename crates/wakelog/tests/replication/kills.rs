//! `kill -9` under pgbench's load.

use std::time::Duration;

use serde_json::Value;
use wakelog_testkit::Process;

use crate::site::{Site, table_in};

const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];

async fn under_load() -> (Site, Process) {
    let site = Site::new("").await;
    site.db.pgbench(&["-i", "-q", "-s", "1"]).await;
    site.db.execute("alter table pgbench_history replica identity full").await;
    let mut pgbench = site.db.command("pgbench");
    pgbench.args(["-n", "-c", "2", "-R", "200", "-T", "3600"]);
    (site, Process::spawn(pgbench))
}

#[tokio::test]
async fn the_lake_equals_the_source_after_kills_at_any_point() {
    let (site, pgbench) = under_load().await;
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..14 {
        let run = site.start();
        if round == 8 {
            // Enough dead rows that the lake rewrites the table's files.
            site.wait_for_state("lake", "pgbench_accounts", "streaming").await;
            site.db.execute("update pgbench_accounts set filler = 'x' where aid % 3 > 0").await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(50..2500))).await;
        run.kill().await;
    }
    let run = site.start();
    for table in TABLES {
        site.wait_for_state("lake", table, "streaming").await;
    }
    let sums = "select (select sum(abalance) from pgbench_accounts), (select sum(bbalance) from pgbench_branches), (select sum(delta) from pgbench_history)";
    let line = site.ask(sums).await.remove(0);
    assert!(
        line.split(',').all(|sum| Some(sum) == line.split(',').next()),
        "the tables are at different commits: {line}"
    );
    pgbench.kill().await;
    run.kill().await;
    site.once().await.exits(0);
    site.assert_lake_equals(&TABLES).await;
}

#[tokio::test]
async fn a_killed_backfill_goes_on_from_its_last_chunk() {
    const ROWS: u64 = 250_000;
    let site = Site::new(&format!("create table wide (id int primary key, n int, pad text); insert into wide select i, 0, repeat('x', 1500) from generate_series(1, {ROWS}) i")).await;
    // It runs only in short slices, so that it is caught between chunks however fast the machine is.
    let run = site.start();
    let before = loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        run.freeze();
        let table = site
            .wakelog
            .run(&["status", "--json"])
            .await
            .stdout
            .parse()
            .map_or(Value::Null, |status| table_in(&status, "shop", "wide"));
        assert_ne!(table["state"], "streaming", "the backfill was never seen half done");
        if table["backfill"]["chunks_done"].as_u64() > Some(0) {
            break table["rows"].as_u64().unwrap();
        }
        run.thaw();
    };
    run.kill().await;
    site.db.execute("update wide set n = 1 where id % 1000 = 0; delete from wide where id % 1000 = 1").await;
    site.once().await.exits(0);
    let logged = site.table("shop", "wide").await["rows"].as_u64().unwrap();
    assert!(
        before > 500 && logged <= ROWS + 500,
        "{before} rows were logged before the kill, and {logged} in all"
    );
    site.converge("select count(*), count(distinct id), sum(n), sum(length(pad)) from wide").await;
}

#[tokio::test]
async fn a_second_process_fences_the_first() {
    let (site, pgbench) = under_load().await;
    let first = site.start();
    site.wait_for_state("lake", "pgbench_history", "streaming").await;
    let second = site.start();
    first.wait().await.exits(1).says("taken over");

    second.freeze();
    let third = site.start();
    site.db.execute("insert into pgbench_branches values (2, 0)").await;
    site.converge("select count(*) from pgbench_branches").await;
    second.thaw();
    second.wait().await.exits(1).says("taken over");
    pgbench.kill().await;
    site.converge("select count(*) from pgbench_history").await;
    third.interrupt().await.exits(0);
    site.once().await.exits(0);
    site.assert_lake_equals(&TABLES).await;
}
