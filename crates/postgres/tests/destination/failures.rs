//! What an error says, and about whom.

use futures::{StreamExt, stream};
use wakelog_model::ErrorKind;
use wakelog_model::layout::Mode;
use wakelog_testkit::conformance::destination::Change::{Insert, Upsert};
use wakelog_testkit::conformance::destination::{Fixture, Table, open, owner, row};
use wakelog_testkit::{Postgres, Proxy};

use crate::fixture::{Place, destination};

#[tokio::test]
async fn a_bad_row_fails_every_table_names_its_own_and_stays_secret() {
    let place = Place::start().await;
    let mut tables = [1, 2, 3].map(|id| Table::simple(id, Mode::Merge));
    let loads = tables.iter_mut().map(|table| table.load(vec![Insert(vec![row(0, "a")])]));
    open(&place).await.commit(loads.collect()).await.unwrap();
    let raise = "create function shop.refuse() returns trigger language plpgsql as
        $$ begin raise 'not %', new.note using errcode = '23514'; end $$";
    place.execute(raise).await;
    for (obstacle, clear) in [
        (
            "alter table shop.table_2 add constraint c check (length(note) = 1)",
            "alter table shop.table_2 drop constraint c",
        ),
        (
            "create constraint trigger c after insert on shop.table_2 initially deferred
             for each row execute function shop.refuse()",
            "drop trigger c on shop.table_2",
        ),
        ("alter table shop.table_2 rename note to gone", "alter table shop.table_2 rename gone to note"),
    ] {
        place.execute(obstacle).await;
        // By statement, and by COPY.
        for count in [1, 2_500] {
            let load = |mut table: Table| {
                table.load(vec![Insert((1..=count).map(|id| row(id, "secret")).collect())])
            };
            let mut writer = open(&place).await;
            let error = writer.commit(tables.clone().map(load).into()).await.unwrap_err();
            assert_eq!((error.kind, error.table), (ErrorKind::Blocked, Some(tables[1].id)), "{error}");
            assert!(!error.to_string().contains("secret"), "{error}");
            assert_eq!(writer.rehearse(load(tables[1].clone())).await.unwrap_err(), error);
        }
        place.execute(clear).await;
    }
    for table in &tables {
        table.assert_delivered(&place, &mut *open(&place).await).await;
    }
}

#[tokio::test]
async fn a_lost_reply_to_commit_is_unknown_and_an_earlier_loss_is_not() {
    let place = Place::start().await;
    let proxy = Proxy::to(place.port()).await;
    let through = destination(&format!("{}?sslmode=disable", place.via(proxy.port()).url()));
    let mut table = Table::simple(1, Mode::Append);

    let mut writer = through.open(&owner(1)).await.unwrap();
    proxy.drop_reply_to("COMMIT");
    let error = writer.commit(vec![table.load(vec![Insert(vec![row(1, "a")])])]).await.unwrap_err();
    assert_eq!((error.kind, error.table), (ErrorKind::Unknown, None), "{error}");
    table.assert_delivered(&place, &mut *open(&place).await).await;

    let mut writer = through.open(&owner(1)).await.unwrap();
    proxy.drop_reply_to("INSERT INTO \"shop\"");
    let error = writer.commit(vec![table.clone().load(vec![Insert(vec![row(2, "b")])])]).await.unwrap_err();
    assert_eq!((error.kind, error.table), (ErrorKind::Retry, None), "{error}");
    table.assert_delivered(&place, &mut *open(&place).await).await;
}

#[tokio::test]
async fn a_writer_that_was_replaced_is_told_so() {
    let place = Place::start().await;
    let mut table = Table::simple(1, Mode::Merge);
    place.commit(table.load(vec![])).await;
    let load = || table.clone().load(vec![Upsert(vec![row(1, "stale")])]);

    let mut idle = open(&place).await;
    let mut busy = open(&place).await;
    assert_eq!(idle.commit(vec![load()]).await.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(idle.drop_table(table.id).await.unwrap_err().kind, ErrorKind::Fenced);

    // Its successor arrives in the middle of its COPY.
    let mut interrupted =
        table.clone().load(vec![Insert((0..3_000).map(|id| row(id, &"x".repeat(2_000))).collect())]);
    let successor = place.destination();
    let take_over = stream::once(async move { drop(successor.open(&owner(1)).await.unwrap()) });
    interrupted.steps = interrupted.steps.chain(take_over.filter_map(|()| async { None })).boxed();
    assert_eq!(busy.commit(vec![interrupted]).await.unwrap_err().kind, ErrorKind::Fenced);
    table.assert_read(&place).await;

    // Nor does a new start give an old writer its epoch back.
    place.destination().remove(None, true).await;
    assert_eq!(idle.commit(vec![load()]).await.unwrap_err().kind, ErrorKind::Fenced);
    open(&place).await;
    open(&place).await;
    assert_eq!(
        idle.commit(vec![Table::simple(2, Mode::Merge).load(vec![])]).await.unwrap_err().kind,
        ErrorKind::Fenced
    );
}

#[tokio::test]
async fn owners_can_start_at_the_same_moment() {
    let place = Place::start().await;
    let (destination, owners) = (place.destination(), [1, 2, 3, 4].map(owner));
    futures::future::try_join_all(owners.iter().map(|owner| destination.open(owner))).await.unwrap();
    assert_eq!(place.value("select count(*) from wakelog.owners").await, "4");
}

#[tokio::test]
async fn running_out_of_locks_names_the_setting() {
    let small = Postgres::builder().set("max_locks_per_transaction", "10").set("max_connections", "5");
    let server = small.start().await;
    let mut writer = destination(&server.db().url()).open(&owner(1)).await.unwrap();
    let loads = (0..3_000).map(|id| Table::simple(id, Mode::Merge).load(vec![]));
    let error = writer.commit(loads.collect()).await.unwrap_err();
    assert_eq!((&*error.code, error.table), ("too_many_locks", None), "{error}");
    assert!(writer.tables().await.unwrap().is_empty());
}
