//! Partitioned tables as one table, and inheritance.

use wakelog_model::source::{Context, Wanted};
use wakelog_testkit::conformance::source::{Fixture, Follower, context, scope};

use crate::fixture::{Shop, assert_stale, fix, on_both, problem};

const PARTITIONED: &str = "
    create table t (id int primary key, v text) partition by range (id);
    create table low partition of t for values from (0) to (10);
    create table high (v text, dropped int, id int not null) partition by range (id); alter table high drop dropped;
    create table high_a partition of high for values from (10) to (20);
    alter table t attach partition high for values from (10) to (30);
    insert into t values (1, 'a'), (11, 'b')";

fn naming(shop: &Shop, named: &'static str, left_out: &'static str) -> Context {
    let scope = scope(move |table| match table.name.as_str() {
        name if name == named => Wanted::ByName,
        name if name == left_out => Wanted::No,
        _ => Wanted::ByPattern,
    });
    Context { scope, ..context(shop) }
}

#[tokio::test]
async fn partitions_come_and_go() {
    on_both(async |shop| {
        let mut follower = shop.follow(PARTITIONED).await;
        assert_eq!(follower.names(), ["anchor", "t"]);
        let events = shop.live(&mut follower, "update t set id = 12 where id = 1").await;
        assert_eq!(events, ["t delete 1|NULL", "t insert 12|a"]);
        for (ddl, is_stale) in [
            ("create table high_b partition of high for values from (20) to (30); commit; insert into t values (21, 'c')", false),
            ("create table empty (like t); alter table t attach partition empty for values from (30) to (40)", false),
            ("create table filled (like t); insert into filled values (41, 'd');
              alter table t attach partition filled for values from (40) to (50)", true),
            ("alter table t detach partition filled; insert into filled values (42, 'e');
              alter table t attach partition filled for values from (40) to (50)", true),
            ("truncate high_a", true),
            ("drop table high_b", true),
            ("create table brief partition of t for values from (50) to (60); insert into t values (51, 'f'); drop table brief", true),
            ("create table cut partition of t for values from (50) to (60); insert into t values (51, 'f'); commit; truncate cut", true),
            ("alter table t add d int default 3", true),
            ("alter table t detach partition filled", true),
        ] {
            eprintln!("{ddl}");
            assert_stale(&shop.behind(&mut follower, ddl).await, "t", is_stale);
            shop.assert_same(&follower, "t").await;
        }
        assert_eq!(follower.rows("filled"), ["41|d|3", "42|e|3"]);
        let events = shop.live(&mut follower, "alter table t attach partition filled for values from (40) to (50)").await;
        assert_eq!(events, ["filled left", "t defined", "t stale"]);
        assert!(shop.live(&mut follower, "truncate t").await.contains(&"t truncate".into()));
    })
    .await;
}

#[tokio::test]
async fn a_partition_made_and_truncated_in_one_transaction_leaves_no_rows() {
    on_both(async |shop| {
        let mut follower = shop.follow("create table t (id int primary key) partition by list (id)").await;
        let brief = |id| {
            format!("create table p{id} partition of t for values in ({id}); insert into t values ({id}); truncate p{id}")
        };
        assert_stale(&shop.live(&mut follower, &brief(1)).await, "t", true);
        assert_stale(&shop.behind(&mut follower, &brief(2)).await, "t", true);
        let nested = format!("begin; savepoint inner_one; {}; commit", brief(3));
        assert_stale(&shop.live(&mut follower, &nested).await, "t", true);
        assert_stale(&shop.behind(&mut follower, "insert into t values (2)").await, "t", false);
        assert_eq!(follower.rows("t"), ["2"]);
    })
    .await;
}

#[tokio::test]
async fn a_keyless_partitioned_table_has_to_be_named() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create table t (id int) partition by list (id); alter table t replica identity full;
                 create table one partition of t for values in (1); insert into t values (1), (1)",
            )
            .await;
        assert_eq!(fix(&follower, "t"), r#"ALTER TABLE "public"."one" REPLICA IDENTITY FULL;"#);
        assert_eq!(
            shop.live(&mut follower, "alter table one replica identity full").await,
            ["t blocked keyless_partitioned"]
        );
        follower.context.scope = naming(&shop, "t", "").scope;
        follower.resume().await;
        assert_eq!(shop.live(&mut follower, "delete from one where ctid = '(0,1)'").await, ["t delete 1"]);

        shop.live(&mut follower, "create table two partition of t for values in (2)").await;
        assert_eq!(problem(&follower, "t"), "no_replica_identity");
        shop.run("insert into t values (2), (2); delete from two where ctid = '(0,1)'").await;
        shop.live(&mut follower, "alter table two replica identity full").await;
        assert_eq!(follower.rows("t"), ["1", "2"]);
    })
    .await;
}

#[tokio::test]
async fn a_partition_is_captured_alone_only_by_name() {
    let shop = Shop::newest().await;
    shop.run(PARTITIONED).await;
    let mut follower = Follower::start(shop.source(), naming(&shop, "low", "")).await;
    assert_eq!(problem(&follower, "low"), "partition_of_captured");
    follower.context.scope = naming(&shop, "low", "t").scope;
    follower.resume().await;
    assert_eq!(follower.names(), ["anchor", "low"]);
    assert_eq!(
        shop.live(&mut follower, "insert into t values (2, 'x'), (12, 'x')").await,
        ["low insert 2|x"]
    );
}

#[tokio::test]
async fn a_table_that_inherits_is_a_table_of_its_own() {
    let shop = Shop::newest().await;
    let mut follower = shop
        .follow(
            "create table parent (id int primary key); create table child (extra text, primary key (id)) inherits (parent);
             create table unwanted () inherits (parent);
             insert into parent values (1); insert into child values (2, 'x'); insert into unwanted values (3)",
        )
        .await;
    assert_eq!((follower.rows("parent"), follower.rows("child")), (vec!["1".into()], vec!["2|x".into()]));
    assert_eq!(
        shop.live(&mut follower, "delete from parent").await,
        ["child delete 2|NULL", "parent delete 1"]
    );
}
