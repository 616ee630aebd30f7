//! The view of current state, and users' views and grants.

use wakelog_model::layout::Mode;
use wakelog_model::{TableName, Type, meta};
use wakelog_testkit::conformance::destination::Cell::Null;
use wakelog_testkit::conformance::destination::Change::{Clear, Insert};
use wakelog_testkit::conformance::destination::{Table, int, row, text};
use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::fixture::Place;

#[tokio::test]
async fn the_view_shows_current_state() {
    let place = Place::start().await;
    let mut table = Table::simple(1, Mode::Append);
    table.layout.nullable_key = true;
    // The model calls every row an insert, so each row's note says what it is to be.
    let current = async || {
        place
            .execute("update shop.table_1 set _wakelog_op = note where note in ('delete', 'truncate')")
            .await;
        place.lines("select * from shop.table_1_current order by 1").await
    };
    let null = |note| vec![Null, text(note)];
    let rows =
        vec![row(1, "a"), row(2, "a"), row(3, "a"), null("a"), row(1, "b"), row(2, "delete"), null("b")];
    place.commit(table.load(vec![Insert(rows), Insert(vec![row(3, "delete"), row(3, "back")])])).await;
    assert_eq!(current().await, ["1|b", "3|back", "NULL|b"]);
    place
        .commit(table.load(vec![Insert(vec![null("truncate"), row(1, "c"), null("truncate"), row(2, "d")])]))
        .await;
    assert_eq!(current().await, ["2|d"]);

    table.layout.retired = vec![table.column("note").id];
    place.commit(table.load(vec![])).await;
    assert_eq!(current().await, ["2"]);
}

#[tokio::test]
async fn a_view_on_the_view_survives_additions_and_renames() {
    for version in [OLDEST, NEWEST] {
        let place = Place::throwaway(version).await;
        let mut table = Table::simple(1, Mode::Append);
        place.commit(table.load(vec![Insert(vec![row(1, "a")])])).await;
        place.execute("create view shop.report as select id, note from shop.table_1_current").await;

        table.column("note").name = "remark".into();
        table.column("id").name = "note".into();
        table.add_column("id", Type::Int32);
        table.layout.name = TableName::new("moved", "orders");
        place.commit(table.load(vec![Insert(vec![vec![int(2), text("b"), int(7)]])])).await;
        assert_eq!(place.lines("select * from shop.report order by 1").await, ["1|a", "2|b"]);
        assert_eq!(
            place.value("select note, remark, id from moved.orders_current where note = 2").await,
            "2|b|7"
        );

        table.drop_column("id");
        let error = place.refusal(table.load(vec![])).await;
        assert!(error.code == "dependent_object" && error.message.contains("shop.report"), "{error}");
    }
}

#[tokio::test]
async fn a_remade_view_has_just_the_grants_that_it_had() {
    let place = Place::start().await;
    let mut readers = Vec::new();
    for role in ["All Reader", "narrow", "barred"] {
        readers.push(place.server().db().create_role(role, "").await);
    }
    place.execute("alter default privileges grant select on tables to barred").await;
    let mut table =
        Table::new(1, Mode::Append, &[("id", Type::Int32), ("a", Type::Text), ("b", Type::Text)], 1);
    place.commit(table.load(vec![Insert(vec![vec![int(1), text("a"), text("b")]])])).await;
    let dress = "grant usage on schema shop to public; revoke all on shop.table_1_current from barred;
        grant select on shop.table_1_current to \"All Reader\" with grant option;
        grant select (a, b) on shop.table_1_current to narrow; comment on view shop.table_1_current is 'it''s ours';
        alter view shop.table_1_current set (security_barrier)";
    place.execute(dress).await;
    let described =
        "select relacl, reloptions, obj_description(oid) from pg_class where relname = 'table_1_current'";
    let before = place.value(described).await;

    table.widen("id", Type::Int64);
    table.drop_column("b");
    table.column("a").name = "b".into();
    place.commit(table.load(vec![])).await;
    assert_eq!(place.value(described).await, before);
    assert_eq!(readers[0].value("select * from shop.table_1_current").await, "1|a");
    assert_eq!(readers[1].value("select b from shop.table_1_current").await, "a");
    readers[1].try_execute("select id from shop.table_1_current").await.unwrap_err();
    readers[2].try_execute("select b from shop.table_1_current").await.unwrap_err();
}

#[tokio::test]
async fn the_view_follows_a_key_that_stops_being_synthetic() {
    let place = Place::start().await;
    let mut table = Table::new(1, Mode::Append, &[("id", Type::Int32)], 0);
    table.layout.columns.push(meta::column(meta::ROW_ID));
    table.layout.key = vec![meta::ROW_ID];
    place.commit(table.load(vec![Insert(vec![vec![int(1), text("x")], vec![int(1), text("y")]])])).await;
    assert_eq!(place.lines("select * from shop.table_1_current").await, ["1", "1"]);
    table.drop_column("_wakelog_row_id");
    table.layout.key = vec![table.column("id").id];
    place.commit(table.load(vec![])).await;
    assert_eq!(place.lines("select * from shop.table_1_current").await, ["1"]);
}

#[tokio::test]
async fn a_users_view_survives_a_rebuild_and_blocks_only_what_it_must() {
    let place = Place::start().await;
    let reader = place.server().db().create_role("reader", "").await;
    let mut table =
        Table::new(1, Mode::Merge, &[("id", Type::Int32), ("a", Type::Int32), ("b", Type::Int32)], 1);
    place.commit(table.load(vec![Insert(vec![vec![int(1); 3]])])).await;
    let share = "create view shop.report as select a from shop.table_1;
        grant usage on schema shop to reader; grant select on shop.table_1, shop.report to reader";
    place.execute(share).await;

    table.drop_column("b");
    table.widen("id", Type::Int64);
    table.column("a").name = "c".into();
    table.layout.key.push(meta::POSITION);
    place.commit(table.load(vec![Clear, Insert(vec![vec![int(2); 2]])])).await;
    assert_eq!(reader.value("select a, id from shop.report, shop.table_1").await, "2|2");

    let (mut widened, mut dropped) = (table.clone(), table.clone());
    widened.widen("c", Type::Int64);
    dropped.drop_column("c");
    for mut changed in [widened, dropped] {
        let error = place.refusal(changed.load(vec![])).await;
        assert!(error.code == "dependent_object" && error.message.contains("shop.report"), "{error}");
    }
    table.assert_read(&place).await;
}

#[tokio::test]
async fn a_foreign_view_keeps_its_name() {
    let place = Place::start().await;
    place.execute("create schema shop; create view shop.table_1_current as select 7::bigint as id").await;
    assert_eq!(place.refusal(Table::simple(1, Mode::Append).load(vec![])).await.code, "table_exists");
    assert_eq!(place.value("select * from shop.table_1_current").await, "7");
}
