//! Tables whose rows are not told apart by a plain primary key.

use crate::site::{APPLYING_LAKE, LAKE, Site};

#[tokio::test]
async fn a_keyless_table_keeps_each_copy_of_a_row() {
    let site = Site::new(
        "create table bag (a int, b text); alter table bag replica identity full;
         insert into bag values (1, 'x'), (1, 'x'), (1, 'x'), (2, null), (2, null), (null, null)",
    )
    .await;
    site.once().await.exits(0);
    site.sync(
        "delete from bag where ctid = (select min(ctid) from bag where a = 1);
         update bag set b = 'y' where ctid = (select min(ctid) from bag where a = 2);
         insert into bag values (null, null), (1, 'x'); update bag set a = a",
    )
    .await;
    site.assert_lake_equals(&["bag"]).await;
    site.db.execute("alter table bag add c int default 7").await;
    site.sync("delete from bag where a is null; insert into bag values (1, 'x', 7)").await;
    site.assert_lake_equals(&["bag"]).await;
}

#[tokio::test]
async fn a_table_with_no_identity_is_blocked_alone_and_stays_writable() {
    let site = Site::new("create table loose (a int); create table fine (id int primary key); insert into loose values (1); insert into fine values (1)").await;
    site.once().await.exits(1).says("REPLICA IDENTITY FULL");
    site.db.execute("update loose set a = 2").await;
    assert_eq!(site.table("shop", "loose").await["state"], "blocked");
    assert_eq!(site.ask("select id from fine").await, ["1"]);
    site.sync("alter table loose replica identity full").await;
    site.assert_lake_equals(&["loose", "fine"]).await;
}

#[tokio::test]
async fn deferrable_keys_may_collide_inside_a_transaction() {
    let site = Site::new(
        "create table seats (id int primary key deferrable initially deferred, who text); alter table seats replica identity full;
         insert into seats select i, 'p' || i from generate_series(1, 30000) i",
    )
    .await;
    site.once().await.exits(0);
    site.db.execute("update seats set id = id + 1").await;
    site.db.execute("update seats set id = 5 where id = 6; update seats set id = 6 where who = 'p4'").await;
    site.sync("insert into seats values (9, 'twin'); update seats set who = 'kept' where who = 'twin'; delete from seats where who = 'p8'").await;
    site.assert_lake_equals(&["seats"]).await;
}

#[tokio::test]
async fn an_identity_index_is_the_key() {
    let site = Site::new(
        "create table people (id int primary key, email text not null, n int); create unique index by_email on people (email);
         alter table people replica identity using index by_email;
         insert into people values (1, 'a', 0), (2, 'b', 0), (3, 'c', 0)",
    )
    .await;
    site.once().await.exits(0);
    site.sync("update people set id = 10 where id = 1; update people set email = 'B' where id = 2; delete from people where id = 3").await;
    site.assert_lake_equals(&["people"]).await;
}

#[tokio::test]
async fn a_named_key_is_checked_for_duplicates() {
    let site = Site::new("create table events (code int, note text); alter table events replica identity full; insert into events values (1, 'a'), (2, 'b'), (null, 'c')").await;
    site.configure("tables: [{name: events, key: [code]}]", &[LAKE]);
    site.once().await.exits(0);
    site.sync("update events set code = code + 1; update events set note = 'd' where code is null").await;
    site.assert_lake_equals(&["events"]).await;

    site.db.execute("insert into events values (2, 'twin')").await;
    site.once().await.exits(1).says("duplicate_key");
    site.once().await.exits(1).says("duplicate_key");
    assert_eq!(site.ask("select note from events order by 1").await, ["a", "b", "d"]);
    site.sync("delete from events where note = 'a'").await;
    site.assert_lake_equals(&["events"]).await;
}

#[tokio::test]
async fn a_new_primary_key_starts_the_table_afresh() {
    let site = Site::new(
        "create table t (a int primary key, b int not null); insert into t values (1, 10), (2, 20)",
    )
    .await;
    site.configure("", &[APPLYING_LAKE]);
    site.once().await.exits(0);
    site.db.execute("alter table t drop constraint t_pkey, add primary key (b)").await;
    site.sync("insert into t values (1, 30); delete from t where b = 20").await;
    site.sync("update t set a = 5 where b = 10").await;
    site.assert_lake_equals(&["t"]).await;
}
