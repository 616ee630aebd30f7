//! `remove`.

use serde_json::json;

use crate::commands::{FOOTPRINT, Shop, user};

const LAKE: &str = "destinations:\n  lake: {url: ./lake}\n";

#[tokio::test]
async fn a_running_source_is_removed_and_its_data_stays_until_purged() {
    let shop = Shop::open().await;
    let neighbour = user();
    neighbour.write("wakelog.yaml", &format!("sources:\n  theirs: {{url: '{}'}}\n", shop.db.url()));
    neighbour.run(&["run", "--once"]).await.exits(0);
    let running = shop.wakelog.spawn(&["run", &shop.db.url(), "./lake"]);
    shop.wakelog.wait_for_rows("select count(*) as n from orders", &[json!({"n": 3})]).await;

    shop.run("remove postgres").await.exits(2).says("--yes");
    assert_eq!(shop.db.value(FOOTPRINT).await, "2|2");
    shop.run("remove postgres --yes").await.exits(0).says("slot");
    let outcome = running.interrupt().await.exits(0);
    assert!(!outcome.stderr.contains("holds WAL"), "{outcome}");
    assert_eq!(shop.db.value(FOOTPRINT).await, "1|1");
    neighbour.run(&["run", "--once"]).await.exits(0);
    assert_eq!(shop.count("orders").await, 3);
    shop.run("status").await.exits(0).says("wakelog remove postgres --purge");

    let other = shop.server.create_database("other").await.url();
    shop.run(&format!("run {other} ./lake --once")).await.exits(2).says("`postgres` is saved here");
    shop.db.execute("delete from orders where id = 1").await;
    shop.run("run URL ./lake --once").await.exits(0);
    assert_eq!(shop.count("orders").await, 2);

    let metadata = shop.wakelog.dir().join("lake/public/orders/metadata");
    shop.run("remove postgres --purge --yes").await.exits(0);
    shop.run("remove lake --yes").await.exits(0);
    assert!(metadata.exists());
    shop.run("remove lake --purge --yes").await.exits(0);
    assert!(!metadata.exists());
    shop.run("status").await.exits(0).says("nothing is left over");
    shop.run(&format!("run {other} ./lake --once")).await.exits(0);
}

#[tokio::test]
async fn an_entry_deleted_from_the_file_is_left_over_until_removed() {
    let mut shop = Shop::open().await;
    let replica = shop.server.create_database("replica").await;
    shop.configure(&format!("destinations:\n  replica: {{url: '{}', mode: append}}\n", replica.url()));
    shop.run("run --once").await.exits(0);
    assert!(!crate::commands::any_file_holds(&shop.wakelog.dir().join(".wakelog"), "s3cret"));
    replica.execute("create table mine (id int)").await;
    shop.wakelog.write("wakelog.yaml", "");
    shop.run("status").await.exits(0).says("wakelog remove shop\n").says("wakelog remove replica\n");

    shop.server.stop().await;
    shop.run("remove shop --yes")
        .await
        .exits(0)
        .says("Left for an administrator")
        .says("pg_drop_replication_slot");
    shop.server.restart().await;
    assert_eq!(shop.db.value(FOOTPRINT).await, "1|1");
    shop.run("remove shop --yes --purge").await.exits(0);
    assert_eq!(shop.db.value(FOOTPRINT).await, "0|0");

    shop.run("remove replica --purge --yes").await.exits(0);
    let tables = "select string_agg(tablename, ',') from pg_tables where schemaname in ('public', 'wakelog')";
    assert_eq!(replica.value(tables).await, "mine");
    assert_eq!(shop.wakelog.status().await["leftovers"], json!([]));
}

#[tokio::test]
async fn a_url_needs_no_store() {
    let shop = Shop::open().await;
    shop.run("run URL ./lake --once").await.exits(0);
    std::fs::remove_dir_all(shop.wakelog.dir().join(".wakelog")).unwrap();
    shop.run("run URL ./pond --once").await.exits(1).says("wakelog remove");
    shop.wakelog.write("same-name.yaml", &format!("sources:\n  postgres: {{url: '{}'}}\n", shop.db.url()));
    shop.run("-c same-name.yaml remove postgres --yes").await.exits(0).says("wakelog remove URL");
    assert_eq!(shop.db.value(FOOTPRINT).await, "1|1");
    shop.run("remove URL --yes").await.exits(0).says("slot");
    assert_eq!(shop.db.value(FOOTPRINT).await, "0|0");
    shop.run("query values(1) --in ./lake").await.exits(0);
    shop.run("remove ./lake --purge --yes").await.exits(0).says("public.orders");
    assert!(!shop.wakelog.dir().join(".wakelog").exists());
}

#[tokio::test]
async fn a_table_whose_mode_changed_is_purged_and_built_again() {
    let shop = Shop::open().await;
    shop.configure(LAKE);
    shop.run("run --once").await.exits(0);
    shop.configure("destinations:\n  lake: {url: ./lake, tables: [users, {name: orders, mode: append}]}\n");
    shop.run("run --once").await.exits(1).says("--purge");
    shop.run("remove lake orders --purge --yes").await.exits(0).says("wakelog resume lake public.orders");
    shop.run("run --once").await.exits(0);
    assert!(shop.wakelog.try_query("select * from orders").await.is_err());
    shop.run("resume lake orders").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(shop.count("orders where _wakelog_op = 'read'").await, 3);

    shop.run("remove shop users --yes").await.exits(0);
    shop.db.execute("insert into users values (2, 'bo')").await;
    shop.run("run --once").await.exits(0);
    assert_eq!(shop.count("users").await, 1);
    shop.run("status").await.exits(0).says("wakelog resume shop public.users");
    shop.run("resume shop users").await.exits(0);
    shop.run("run --once").await.exits(0);
    assert_eq!(shop.count("users").await, 2);
}

#[tokio::test]
async fn one_source_of_a_destination_is_removed_alone() {
    let shop = Shop::open().await;
    let blog = shop.server.create_database("blog").await;
    blog.execute("create table posts (id int primary key)").await;
    let configure = |from| {
        shop.configure(&format!(
            "  blog: {{url: '{}'}}\ndestinations:\n  lake: {{url: ./lake, from: {from}}}\n",
            blog.url()
        ));
    };
    configure("[shop, blog]");
    shop.run("run --once").await.exits(0);
    shop.run("remove lake --from blog --yes").await.exits(2).says("nothing left over");
    configure("shop");
    shop.run("status").await.exits(0).says("wakelog remove lake --from blog");
    shop.run("remove lake --from blog --purge --yes").await.exits(0);
    assert!(shop.wakelog.try_query("select * from posts").await.is_err());
    assert_eq!(shop.count("orders").await, 3);
    assert_eq!(shop.wakelog.status().await["leftovers"], json!([]));
}
