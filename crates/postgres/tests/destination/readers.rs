//! What other sessions see, and what they may have set up around the tables.

use wakelog_model::layout::Mode;
use wakelog_model::{TableId, Type};
use wakelog_testkit::conformance::destination::Change::{Clear, Delete, Insert, Upsert};
use wakelog_testkit::conformance::destination::{MODES, Table, deliver, int, open, row, text};
use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::fixture::Place;

#[tokio::test]
async fn an_older_snapshot_sees_the_table_as_it_was_before_a_rebuild() {
    let place = Place::start().await;
    let mut table = Table::simple(1, Mode::Merge);
    place.commit(table.load(vec![Insert(vec![row(1, "old"), row(2, "older")])])).await;
    // It has a snapshot, and no lock on the table that could hold the rebuild up.
    let reader = place.connect().await;
    reader.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();

    place.commit(table.load(vec![Clear, Insert((5..3_000).map(|id| row(id, "new")).collect())])).await;
    table.layout.key = vec![table.column("note").id];
    place.commit(table.load(vec![Clear, Insert(vec![row(1, "newest")])])).await;
    let sql = "select string_agg(note, ' ' order by id) from shop.table_1 where note > ''";
    reader.batch_execute("set local enable_seqscan = off").await.unwrap();
    assert_eq!(reader.query_one(sql, &[]).await.unwrap().get::<_, &str>(0), "old older");
    table.assert_read(&place).await;
}

#[tokio::test]
async fn an_older_snapshot_sees_a_whole_table_after_a_widening() {
    for version in [OLDEST, NEWEST] {
        let place = Place::throwaway(version).await;
        let mut table = Table::new(1, Mode::Merge, &[("id", Type::Int32), ("note", Type::Text)], 1);
        let long = "\\N\t\n".repeat(500);
        place.commit(table.load(vec![Insert((0..3_000).map(|id| row(id, &long)).collect())])).await;
        let reader = place.connect().await;
        reader.batch_execute("begin isolation level serializable; select 1").await.unwrap();

        table.widen("id", Type::Int64);
        table.layout.key.push(table.layout.columns[1].id);
        assert_eq!(place.commit(table.load(vec![Clear, Insert(vec![row(1, "new")])])).await, 1);
        let sql = "select count(*), count(*) filter (where note = $1) from shop.table_1";
        let seen = reader.query_one(sql, &[&long]).await.unwrap();
        assert_eq!((seen.get(0), seen.get(1)), (3_000_i64, 3_000_i64));
        table.assert_read(&place).await;
    }
}

#[tokio::test]
async fn published_tables_take_updates_and_deletes() {
    for version in [OLDEST, NEWEST] {
        let place = Place::throwaway(version).await;
        place.server().db().execute("create publication everything for all tables").await;
        let mut writer = open(&place).await;
        for (id, (mode, nullable)) in
            (1..).zip(MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]))
        {
            let mut table = Table::simple(id, mode);
            table.layout.nullable_key = nullable;
            deliver(&place, &mut *writer, &mut table, vec![Clear, Insert(vec![row(1, "a"), row(2, "b")])])
                .await;
            if mode == Mode::Append {
                table.position -= 1;
                writer.commit(vec![table.replay(vec![Upsert(vec![row(2, "b")])])]).await.unwrap();
                continue;
            }
            deliver(
                &place,
                &mut *writer,
                &mut table,
                vec![Upsert(vec![row(1, "c")]), Delete(vec![vec![int(2)]])],
            )
            .await;
            table.layout.key = vec![table.column("note").id];
            let rows = || Upsert(vec![row(1, "x"), row(1, "y")]);
            deliver(
                &place,
                &mut *writer,
                &mut table,
                vec![rows(), Clear, rows(), Delete(vec![vec![text("x")]])],
            )
            .await;
            table.layout.nullable_key ^= true;
            deliver(&place, &mut *writer, &mut table, vec![rows(), Delete(vec![vec![text("y")]])]).await;
        }
        writer.drop_table(TableId(1)).await.unwrap();
    }
}

#[tokio::test]
async fn tables_swap_names_in_one_commit() {
    let place = Place::start().await;
    let mut tables = [1, 2, 3, 4].map(|id| Table::simple(id, Mode::Append));
    let names = tables.clone().map(|table| table.layout.name);
    let mut writer = open(&place).await;
    let load = |table: &mut Table| table.load(vec![Insert(vec![row(table.id.0.into(), "a")])]);
    writer.commit(tables[1..].iter_mut().map(load).collect()).await.unwrap();
    // A new table takes the name of one that leaves, too.
    for (table, name) in tables.iter_mut().zip([3, 2, 1, 0]) {
        table.layout.name = names[name].clone();
    }
    writer.commit(tables.iter_mut().map(load).collect()).await.unwrap();
    for table in &tables {
        table.assert_delivered(&place, &mut *writer).await;
        let id = place.value(&format!("select id from {}_current", table.layout.name)).await;
        assert_eq!(id, table.id.0.to_string());
    }
}

#[tokio::test]
async fn tables_are_still_ours_after_a_dump_and_a_restore() {
    let place = Place::start().await;
    let mut table = Table::simple(1, Mode::Append);
    place.commit(table.load(vec![Insert(vec![row(1, "a")])])).await;
    let dump = place.command("pg_dump").args(["-n", "shop", "-n", "wakelog"]).output().unwrap();
    place.execute("drop schema shop, wakelog cascade").await;
    place.psql(&String::from_utf8(dump.stdout).unwrap()).await;
    table.drop_column("note");
    deliver(&place, &mut *open(&place).await, &mut table, vec![Insert(vec![vec![int(2)]])]).await;
}
