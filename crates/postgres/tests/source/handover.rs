//! Where copies and the stream meet.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use wakelog_model::source::{Event, Part, Wanted};
use wakelog_testkit::conformance::source::{lines, scope};

use crate::fixture::{Shop, on_both};

const A_WHILE: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_plan_waits_for_a_writer_that_began_before_the_table_was_published() {
    on_both(async |shop| {
        let mut follower = shop.follow("create table unwanted (id int primary key)").await;
        let (writer, bystander) = (shop.connect().await, shop.connect().await);
        writer.batch_execute("begin; savepoint s; insert into unwanted values (1)").await.unwrap();
        bystander.batch_execute("begin; insert into anchor values (1)").await.unwrap();
        follower.context.scope = scope(|_| Wanted::ByPattern);
        let opened_at = follower.open().await.unwrap();
        follower.reach(opened_at).await.unwrap();

        let table = follower.table("unwanted");
        let mut copying = std::pin::pin!(follower.copy(&table));
        assert!(timeout(A_WHILE, &mut copying).await.is_err(), "the copy did not wait");
        writer.batch_execute("commit").await.unwrap();
        assert_eq!(lines(&table, &copying.await), ["1"]);
    })
    .await;
}

#[tokio::test]
async fn a_read_waits_for_a_commit_that_was_streamed_before_it_became_visible() {
    let shop = Shop::on(
        wakelog_testkit::Postgres::builder()
            .set("synchronous_standby_names", "absent")
            .set("synchronous_commit", "local"),
    )
    .await;
    let mut follower = shop.follow("create table t (id int primary key)").await;
    shop.live(&mut follower, "insert into t values (1)").await;
    let writer = shop.connect().await;
    let writing = tokio::spawn(async move {
        writer.batch_execute("set synchronous_commit = on; insert into t values (2)").await
    });
    while !matches!(follower.next().await.unwrap(), Event::Changes(_)) {}
    follower.reach(Default::default()).await.unwrap();
    follower.open().await.unwrap();

    let table = follower.table("t");
    let mut reading = std::pin::pin!(follower.read(&table, &[0], Part::Whole));
    assert!(timeout(A_WHILE, &mut reading).await.is_err(), "the read did not wait");
    shop.admin()
        .execute("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")
        .await;
    assert_eq!(lines(&table, &reading.await.unwrap().0), ["1", "2"]);
    writing.await.unwrap().unwrap();
}

#[tokio::test]
async fn chunks_cover_large_and_uneven_partitions_until_a_rewrite() {
    let shop = Shop::newest().await;
    let follower = shop
        .follow(
            "create table t (id int primary key, padding text) partition by range (id);
             create table small partition of t for values from (0) to (2000) with (fillfactor = 10);
             create table large partition of t default with (fillfactor = 10);
             insert into t select n, repeat('x', 500) from generate_series(0, 6999) n",
        )
        .await;
    let mut ids: Vec<u32> =
        follower.rows("t").iter().map(|row| row.split('|').next().unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..7_000));

    let table = follower.table("t");
    let plan = Arc::new(follower.reader().plan(&table).await.unwrap());
    assert_eq!(plan.chunks, 2);
    let (first, _) = follower.read(&table, &[0], Part::Chunk(plan.clone(), 0)).await.unwrap();
    assert_eq!(lines(&table, &first).len(), 3_500);
    shop.run("vacuum full small").await;
    assert!(follower.read(&table, &[0], Part::Chunk(plan, 1)).await.unwrap().1.is_none());
}

#[tokio::test]
async fn a_read_behind_a_rewrite_does_not_find_the_table_empty() {
    let shop = Shop::newest().await;
    let follower = shop.follow("create table t (id int primary key); insert into t values (1)").await;
    let rewriter = shop.connect().await;
    rewriter.batch_execute("begin; alter table t alter id type int using id + 1").await.unwrap();
    let table = follower.table("t");
    let committing = async {
        shop.admin().wait_for("select count(*) from pg_locks where not granted", "1").await;
        rewriter.batch_execute("commit").await.unwrap();
    };
    let (read, ()) = tokio::join!(follower.read(&table, &[0], Part::Whole), committing);
    assert_eq!(lines(&table, &read.unwrap().0), ["2"]);
}

#[tokio::test]
async fn only_what_commits_is_streamed() {
    let shop = Shop::on(wakelog_testkit::Postgres::builder().set("max_prepared_transactions", "2")).await;
    let mut follower = shop.follow("create table t (id int primary key)").await;
    shop.run("begin; insert into t values (1); savepoint s; insert into t values (2); rollback to s; prepare transaction 'p'").await;
    let noise = "insert into t values (3); rollback; select pg_logical_emit_message(false, 'other', 'x')";
    assert_eq!(shop.live(&mut follower, noise).await, [""; 0]);
    assert_eq!(shop.live(&mut follower, "commit prepared 'p'").await, ["t insert 1"]);
}
