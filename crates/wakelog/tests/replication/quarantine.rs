//! Rows that a destination refuses.

use wakelog_testkit::Database;

use crate::site::{Site, postgres};

async fn refusing() -> (Site, Database) {
    let site = Site::new("create table t (id int primary key, n int); create table fine (id int primary key); insert into t values (0, 0)").await;
    let copy = site.database("copy").await;
    site.configure("", &[&postgres("copy", &copy, "")]);
    site.once().await.exits(0);
    copy.execute("alter table t add constraint small check (n < 100)").await;
    site.db.execute("insert into t select i, case when i in (7, 30) then 500 else i end from generate_series(1, 50) i; insert into fine values (1)").await;
    (site, copy)
}

#[tokio::test]
async fn a_table_is_quarantined_alone_and_goes_on_after_retry() {
    let (site, copy) = refusing().await;
    let run = site.start();
    let table = site.wait_for_state("copy", "t", "quarantined").await;
    assert!(table["error"].as_str().unwrap().contains("small"), "{table}");
    assert_eq!(table["backlog_rows"], 50);
    copy.wait_for("select count(*) from fine", "1").await;
    assert_eq!(copy.value("select count(*) from t").await, "1");
    copy.execute("alter table t drop constraint small").await;
    site.run("retry copy t").await.exits(0);
    copy.wait_for("select count(*) from t", "51").await;
    site.wait_for_state("copy", "t", "streaming").await;
    run.interrupt().await.exits(0);
}

#[tokio::test]
async fn skip_sets_just_the_offending_rows_aside() {
    let (site, copy) = refusing().await;
    site.once().await.exits(1).says("quarantined");
    site.run("skip copy t").await.exits(0);
    site.once().await.exits(0);
    assert_eq!(copy.value("select count(*), max(n) from t").await, "49|50");
    site.sync("update t set n = 7 where id = 7").await;
    assert_eq!(copy.value("select n from t where id = 7").await, "7");

    let skipped = &site.table("copy", "t").await["skipped"][0];
    assert_eq!(skipped["rows"], 2);
    let read = "import sys, pyarrow.parquet as p; print(p.read_table(sys.argv[1])['id'].to_pylist())";
    let mut python = std::process::Command::new(wakelog_testkit::Reader::python().unwrap());
    let output = python.args(["-c", read, skipped["file"].as_str().unwrap()]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "[7, 30]");
}
