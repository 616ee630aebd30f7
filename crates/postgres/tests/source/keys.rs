//! Keys, old images and values that are stored out of line.

use std::sync::Arc;

use arrow::array::{Int32Array, StringArray};
use wakelog_model::source::{Part, SourceKey};
use wakelog_testkit::conformance::source::lines;

use crate::fixture::{LARGE, Shop, assert_stale, fix, on_both, problem};

#[tokio::test]
async fn an_untouched_large_value_is_marked_or_taken_from_the_old_image() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(&format!(
                "create table t (id int primary key, n int, body text); insert into t values (1, 0, {LARGE});
                 create table whole (like t including all); alter table whole replica identity full; insert into whole table t;
                 create table long_key (id text primary key, n int); alter table long_key alter id set storage external;
                 insert into long_key values (left({LARGE}, 2500), 0)"
            ))
            .await;
        let events = shop.live(&mut follower, "update t set n = 1; update t set id = 2").await;
        assert_eq!(events, ["t update 1|1|?", "t before 1|NULL|NULL", "t update 2|1|?"]);
        let events = shop.live(&mut follower, "update whole set n = 1; update long_key set n = 1").await;
        assert!(events.iter().all(|event| !event.contains('?') && !event.ends_with("stale")), "{events:?}");
        for table in ["t", "whole", "long_key"] {
            shop.assert_same(&follower, table).await;
        }
    })
    .await;
}

#[tokio::test]
async fn each_kind_of_identity_gives_its_key() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create table indexed (id int primary key, code int not null, n int);
                 create unique index code on indexed (code) include (n); alter table indexed replica identity using index code;
                 create table keyless (a int, b text); alter table keyless replica identity full;
                 create table deferred (id int primary key deferrable, n int); alter table deferred replica identity full;
                 insert into indexed values (1, 10, 0); insert into keyless values (1, null), (1, null);
                 insert into deferred values (1, 1), (2, 2)",
            )
            .await;
        assert_eq!(follower.table("indexed").key, SourceKey::Unique(vec![1]));
        assert_eq!(follower.table("keyless").key, SourceKey::None);
        assert_eq!(follower.table("deferred").key, SourceKey::Deferred(vec![0]));
        let writes = "update indexed set id = 2; delete from indexed; update deferred set id = id + 1;
                      update keyless set b = 'x' where ctid = '(0,1)'";
        assert_eq!(
            shop.live(&mut follower, writes).await,
            [
                "deferred before 1|1",
                "deferred update 2|1",
                "deferred before 2|2",
                "deferred update 3|2",
                "indexed update 2|10|0",
                "indexed delete NULL|10|NULL",
                "keyless before 1|NULL",
                "keyless update 1|x",
            ]
        );
    })
    .await;
}

#[tokio::test]
async fn a_table_whose_updates_would_fail_is_blocked_and_not_published() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create table keyless (id int); create table deferred (id int primary key deferrable);
                 create table nothing (id int primary key); alter table nothing replica identity nothing;
                 create table lost_index (id int not null); create unique index only_one on lost_index (id);
                 alter table lost_index replica identity using index only_one; drop index only_one",
            )
            .await;
        for table in ["keyless", "deferred", "nothing", "lost_index"] {
            assert_eq!(problem(&follower, table), "no_replica_identity", "{table}");
            let writes = format!("insert into {table} values (1), (2); delete from {table} where id = 1");
            assert_eq!(shop.live(&mut follower, &writes).await, [""; 0]);
            let alter = fix(&follower, table);
            assert_eq!(shop.live(&mut follower, &alter).await, [format!("{table} defined")]);
            assert_stale(
                &shop.live(&mut follower, &format!("update {table} set id = 3")).await,
                table,
                false,
            );
            assert_eq!(follower.rows(table), ["3"]);
        }
        let events = shop.live(&mut follower, "alter table nothing drop constraint nothing_pkey").await;
        assert_eq!(events, ["nothing blocked no_replica_identity"]);
        shop.run("update nothing set id = 4").await;
    })
    .await;
}

#[tokio::test]
async fn changes_made_under_another_identity_are_kept_if_they_have_the_key() {
    let shop = Shop::newest().await;
    let mut follower = shop
        .follow("create table t (id int primary key, n int not null); insert into t values (1, 1), (2, 2)")
        .await;
    let writes = "update t set n = 10 where id = 1; alter table t replica identity full";
    assert_eq!(shop.behind(&mut follower, writes).await, ["t defined", "t update 1|10", "t defined"]);
    assert!(follower.table("t").whole_old_rows);

    shop.live(&mut follower, "alter table t replica identity default").await;
    let writes = "delete from t where id = 1; alter table t drop constraint t_pkey, add primary key (n)";
    assert_eq!(shop.behind(&mut follower, writes).await, ["t defined", "t stale"]);
    assert_eq!(shop.live(&mut follower, "delete from t").await, ["t delete NULL|2"]);
}

#[tokio::test]
async fn keys_with_nulls_are_found_through_renames() {
    let shop = Shop::newest().await;
    let follower = shop
        .follow(
            r#"create table t (a int, b text, n int); alter table t replica identity full;
               insert into t values (1, null, 1), (null, null, 2), (1, 'NULL', 3), (1, 'it''s "\ {,}', 4), (2, null, 5)"#,
        )
        .await;
    let table = follower.table("t");
    let keys = || Part::Keys {
        columns: vec![0, 1],
        values: vec![
            Arc::new(Int32Array::from(vec![Some(1), None, Some(1)])),
            Arc::new(StringArray::from(vec![None, None, Some(r#"it's "\ {,}"#)])),
        ],
    };
    shop.run("alter table t rename to u; alter table u rename n to m; create table t (a int, b text, n int)")
        .await;
    let (found, _) = follower.read(&table, &[2], keys()).await.unwrap();
    assert_eq!(lines(&table, &found), ["NULL|NULL|1", "NULL|NULL|2", "NULL|NULL|4"]);
    shop.run("alter table u alter m type text").await;
    assert!(follower.read(&table, &[2], keys()).await.unwrap().1.is_none());
}
