//! `pause`, `resume`, `backfill`, `resync`, `approve`, `retry` and `skip`.

use serde_json::json;
use wakelog_testkit::Database;

use crate::commands::{Shop, entry};

async fn with_replica() -> (Shop, Database) {
    let shop = Shop::open().await;
    let replica = shop.server.create_database("replica").await;
    shop.configure(&format!(
        "destinations:\n  lake: {{url: ./lake}}\n  replica: {{url: '{}'}}\n",
        replica.url()
    ));
    shop.run("run --once").await.exits(0);
    (shop, replica)
}

#[tokio::test]
async fn a_pause_holds_back_a_source_a_destination_or_a_table() {
    let (shop, replica) = with_replica().await;
    let counts = "select (select count(*) from orders), (select count(*) from users)";
    shop.run("pause lake").await.exits(0);
    shop.run("pause replica ORDERS").await.exits(0).says("public.orders");
    shop.db.execute("insert into orders values (4, 'new'); insert into users values (2, 'bo')").await;
    shop.run("run --once").await.exits(0);
    assert_eq!((shop.count("orders").await, replica.value(counts).await.as_str()), (3, "3|2"));
    let paused = shop.table("replica", "public.orders").await;
    assert_eq!((&paused["state"], &paused["backlog_rows"]), (&json!("paused"), &json!(1)));

    shop.run("pause shop").await.exits(0).says("WAL");
    shop.db.execute("insert into orders values (5, 'new')").await;
    shop.run("resume lake").await.exits(0).says("at the next `wakelog run`");
    shop.run("run --once").await.exits(0);
    assert_eq!(shop.count("orders").await, 4);

    let running = shop.wakelog.spawn(&["run"]);
    shop.wakelog.wait_for_status("it runs", |status| entry(status, "replica")["activity"] != "stopped").await;
    shop.run("resume replica public.orders").await.exits(0).says("within seconds");
    shop.run("resume shop").await.exits(0);
    replica.wait_for(counts, "5|2").await;
    running.interrupt().await.exits(0);
}

#[tokio::test]
async fn backfill_reads_the_source_and_resync_rebuilds_from_the_log() {
    let (shop, replica) = with_replica().await;
    let orders = "select string_agg(status, ',' order by id) from orders";
    replica.execute("update orders set status = 'spoilt'; delete from users").await;
    shop.run("resync replica orders").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(replica.value(orders).await, "new,paid,paid");
    assert_eq!(replica.value("select count(*) from users").await, "0");

    shop.db.execute("select pg_drop_replication_slot(slot_name) from pg_replication_slots").await;
    shop.db.execute("delete from orders where id = 2").await;
    shop.run("run --once").await.exits(1).says("wakelog resync shop");
    shop.run("status").await.exits(1).says("source shop: blocked");
    shop.run("resync shop").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(replica.value(orders).await, "new,paid");

    shop.run("backfill shop users").await.exits(0);
    assert_eq!(shop.table("shop", "public.users").await["state"], "backfilling");
    assert_eq!(shop.table("shop", "public.orders").await["state"], "streaming");
    shop.run("run --once").await.exits(0);
    assert_eq!(shop.table("shop", "public.users").await["state"], "streaming");
}

#[tokio::test]
async fn a_review_waits_for_approve_and_a_quarantine_for_retry_or_skip() {
    let (shop, replica) = with_replica().await;
    shop.db.execute("alter table users drop column email").await;
    shop.run("run --once").await.exits(1).says("wakelog approve lake public.users");
    shop.run("status").await.exits(1).says("waits for review").says("email");
    shop.run("approve lake orders").await.exits(2).says("no schema change");
    shop.run("approve lake users").await.exits(0).says("email");
    shop.run("approve replica users").await.exits(0);
    shop.run("run --once").await.exits(0);

    let ids = "select string_agg(id::text, ',' order by id) from orders";
    shop.run("skip replica orders").await.exits(2).says("not quarantined");
    replica.execute("alter table orders add constraint picky check (status not in ('odd', 'bad'))").await;
    shop.db.execute("insert into orders values (4, 'bad'), (5, 'new')").await;
    shop.run("run --once").await.exits(1).says("wakelog skip replica public.orders");
    shop.run("skip replica orders").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(replica.value(ids).await, "1,2,3,5");
    shop.run("status").await.exits(0).says("lacks 1 change").says(".parquet");

    shop.db.execute("insert into orders values (6, 'odd')").await;
    shop.run("run --once").await.exits(1).says("is quarantined");
    replica.execute("alter table orders drop constraint picky").await;
    shop.run("retry replica orders").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(replica.value(ids).await, "1,2,3,5,6");
}

#[tokio::test]
async fn a_slip_gets_the_nearest_name() {
    let shop = Shop::open().await;
    shop.db.execute("create schema old; create table old.users (id int primary key)").await;
    shop.run("run URL ./lake --once").await.exits(0);
    for (command, expected) in [
        ("pause lkae", "did you mean `lake`?"),
        ("pause URL", "lake"),
        ("resync postgres odrers", "did you mean `public.orders`?"),
        ("pause lake users", "old.users"),
        ("backfill lake", "wakelog resync lake"),
        ("approve postgres orders", "is a source"),
        ("remove postgress --yes", "did you mean `postgres`?"),
        ("query values(1) --in laek", "did you mean `lake`?"),
    ] {
        shop.run(command).await.exits(2).says(expected);
    }
}
