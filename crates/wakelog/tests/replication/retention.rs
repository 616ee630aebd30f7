use std::time::Duration;

use crate::site::{LAKE, Site, postgres};

const TABLE: &str = "create table t (id int primary key, v text); insert into t select i, md5(i::text) from generate_series(1, 2000) i";
const CHURN: &str = "update t set v = md5(v)";

/// Leaves nothing but the base, unless a destination holds history back.
async fn expire(site: &Site, command: &str) {
    tokio::time::sleep(Duration::from_millis(1100)).await;
    site.run(command).await.exits(0);
}

fn store_bytes(site: &Site) -> u64 {
    site.files(".wakelog/sources")
        .iter()
        .filter_map(|file| file.metadata().ok())
        .map(|about| about.len())
        .sum()
}

#[tokio::test]
async fn a_late_destination_gets_every_row_with_the_source_switched_off() {
    let mut site = Site::new(TABLE).await;
    site.configure("retention: 1s", &[LAKE]);
    site.once().await.exits(0);
    site.sync("update t set v = 'new' where id <= 10; delete from t where id > 1990").await;
    expire(&site, "run --once").await;
    let expected = site.db.value("select count(*) || ',' || count(distinct v) from t").await;
    site.server.stop().await;
    site.configure(
        "retention: 1s",
        &[LAKE, "late: {url: ./late}", "history: {url: ./history, mode: append}"],
    );
    site.run("run --once --only late --only history").await.exits(0);
    for lake in ["late", "history"] {
        assert_eq!(
            site.try_ask(lake, "select count(*), count(distinct v) from t").await.ok().unwrap(),
            [expected.as_str()],
            "{lake}"
        );
    }
}

#[tokio::test]
async fn the_store_stays_bounded_under_steady_updates() {
    let site = Site::new(TABLE).await;
    site.configure("retention: 1s", &[LAKE]);
    site.once().await.exits(0);
    let (first, run) = (store_bytes(&site), site.start());
    for _ in 0..30 {
        site.db.execute(CHURN).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    site.converge("select min(v), max(v) from t").await;
    wakelog_testkit::wait_until("the store has shrunk", async || {
        let bytes = store_bytes(&site);
        if bytes < first * 2 { Ok(()) } else { Err(format!("{bytes} bytes against {first} at first")) }
    })
    .await;
    run.interrupt().await.exits(0);
    site.assert_lake_equals(&["t"]).await;
}

#[tokio::test]
async fn history_is_held_for_those_that_keep_it_and_others_rebuild() {
    let site = Site::new(TABLE).await;
    let audit = site.database("audit").await;
    let destinations = [LAKE, &postgres("audit", &audit, "mode: append")];
    site.configure("retention: 1s", &destinations);
    site.once().await.exits(0);
    site.db.execute(&format!("{CHURN}; {CHURN}")).await;
    site.run("run --once --only shop").await.exits(0);
    expire(&site, "run --once --only shop").await;
    assert_eq!(site.wakelog.status().await["sources"][0]["history_held_by"], serde_json::json!(["audit"]));
    site.run("run --once --only audit").await.exits(0);
    assert_eq!(audit.value("select count(*) from t").await, "6000");

    site.configure("retention: 1s, max_log_size: 1kB", &destinations);
    site.db.execute(&format!("{CHURN}; {CHURN}; delete from t where id > 1000")).await;
    site.run("run --once --only shop").await.exits(0);
    site.once().await.exits(0);
    site.assert_lake_equals(&["t"]).await;
    assert_eq!(
        audit.value("select count(*) filter (where _wakelog_op = 'truncate'), count(*) from t").await,
        "1|7001"
    );
    let sql = |table| format!("select count(*), md5(string_agg(v, '' order by id)) from {table}");
    assert_eq!(audit.value(&sql("t_current")).await, site.db.value(&sql("t")).await);
}
