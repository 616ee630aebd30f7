//! A PostgreSQL source's own types, and values that do not fit.

use wakelog_model::layout::Mode;
use wakelog_model::{Type, meta};
use wakelog_testkit::conformance::destination::Cell::{List, Null};
use wakelog_testkit::conformance::destination::Change::{Delete, Insert, Upsert};
use wakelog_testkit::conformance::destination::{Cell, Table, int, row, text};
use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::fixture::{Place, set_native};

fn list(element: Type) -> Type {
    Type::List(Box::new(element))
}

fn decimal(precision: u8, scale: u8) -> Type {
    Type::Decimal { precision, scale }
}

/// A table with a column `c<n>` for each native type.
fn table_of<'a>(columns: impl IntoIterator<Item = (&'a str, Type)>) -> Table {
    let mut table = Table::new(1, Mode::Merge, &[("id", Type::Int32)], 1);
    for (number, (native, ty)) in columns.into_iter().enumerate() {
        table.add_column(&format!("c{number}"), ty);
        set_native(&mut table, &format!("c{number}"), native);
    }
    table
}

async fn declared(place: &Place) -> Vec<String> {
    let sql = "select format_type(atttypid, atttypmod) from pg_attribute
               where attrelid = 'shop.table_1'::regclass and attname ~ '^c[0-9]' order by attnum";
    place.lines(sql).await
}

/// Each distinct value, as the server prints it.
async fn shown(place: &Place, column: usize) -> String {
    place.value(&format!("select distinct format('%s', c{column}) from shop.table_1")).await
}

#[tokio::test]
async fn native_types_are_kept() {
    for version in [OLDEST, NEWEST] {
        let place = Place::throwaway(version).await;
        let odd = "kinds.\"Odd (mood).\"";
        let types = format!("create type {odd} as enum ('a b'); create type kinds.pair as (a int, b text)");
        place.execute(&format!("create schema kinds; {types}")).await;
        let same = |native, ty, value: &'static str| (native, ty, text(value), native, value);
        let far = if place.server().major() < 15 { "numeric(7,0)" } else { "numeric(5,-2)" };
        // The first five can be copied, and the others need a cast.
        let cases: Vec<(&str, Type, Cell, &str, &str)> = vec![
            same("character varying(3)", Type::Text, "ab "),
            same("character(4)", Type::Text, "ab  "),
            same("json", Type::Json, "{\"b\":1,  \"a\":2}"),
            same("jsonb", Type::Json, "{\"a\": 1.10}"),
            ("timestamp(3) without time zone", Type::Timestamp, int(1_000), "", "1970-01-01 00:00:00.001"),
            same("numeric", Type::Numeric, "-Infinity"),
            ("interval", Type::Text, text("P1Y-2DT3.5S"), "", "1 year -2 days +00:00:03.5"),
            ("interval day to second(2)", Type::Text, text("P3D"), "", "3 days"),
            same("time with time zone", Type::Text, "24:00:00-03:30"),
            same("int4range", Type::Text, "[1,5)"),
            same("int4multirange", Type::Text, "{[1,5),[7,9)}"),
            same("bit(3)", Type::Text, "101"),
            same("\"char\"", Type::Text, "x"),
            same("inet", Type::Text, "10.0.0.1/8"),
            same("xml", Type::Text, "<a/>b"),
            same("pg_lsn", Type::Text, "1/2"),
            ("money", decimal(19, 2), int(-1_050), "", "-$10.50"),
            ("money", decimal(19, 3), int(1_055), "numeric(19,3)", "1.055"),
            ("oid", Type::Int64, int(u32::MAX), "", "4294967295"),
            ("numeric(5,-2)", decimal(7, 0), int(1_200), far, "1200"),
            ("regclass", Type::Text, text("public.elsewhere"), "text", "public.elsewhere"),
            ("box[]", list(Type::Text), List(vec![text("(1,1),(0,0)"), Null]), "", "{(1,1),(0,0);NULL}"),
            ("character(2)[]", list(Type::Text), List(vec![text("ab")]), "", "{ab}"),
            ("jsonb[]", list(Type::Json), List(vec![text("[1]")]), "", "{[1]}"),
            same(odd, Type::Text, "a b"),
            ("kinds.\"Odd (mood).\"[]", list(Type::Text), List(vec![text("a b")]), "", "{\"a b\"}"),
            same("kinds.pair", Type::Text, "(1,\"x y\")"),
            ("public.absent(4)", Type::Text, text("x"), "text", "x"),
            ("public.absent[]", list(Type::Text), List(vec![text("x")]), "text[]", "{x}"),
        ];
        for cases in [&cases[..5], &cases] {
            let mut table = table_of(cases.iter().map(|case| (case.0, case.1.clone())));
            let row =
                |id: i32| [int(id)].into_iter().chain(cases.iter().map(|case| case.2.clone())).collect();
            place
                .commit(
                    table.load(vec![Insert((0..2_000).map(row).collect()), Upsert(vec![row(1), row(-1)])]),
                )
                .await;
            let wanted: Vec<_> =
                cases.iter().map(|case| if case.3.is_empty() { case.0 } else { case.3 }).collect();
            assert_eq!(declared(&place).await, wanted);
            for (number, case) in cases.iter().enumerate() {
                assert_eq!(shown(&place, number).await, case.4, "{}", case.0);
            }
            place.execute("drop table shop.table_1").await;
        }
    }
}

#[tokio::test]
async fn originals_go_back_into_their_columns() {
    let place = Place::start().await;
    let cases = [
        ("date", Type::Date, int(*Type::DATES.end()), "infinity"),
        (
            "timestamp with time zone",
            Type::TimestampTz,
            int(*Type::TIMESTAMPS.start()),
            "0044-03-15 00:00:00+00 BC",
        ),
        ("numeric(10,2)", decimal(10, 2), Null, "NaN"),
        ("integer[]", list(Type::Int32), Null, "[0:1][1:2]={{1,2},{3,NULL}}"),
        ("time without time zone", Type::Time, Null, "24:00:00"),
    ];
    let mut table = table_of(cases.iter().map(|case| (case.0, case.1.clone())));
    table.layout.columns.push(meta::column(meta::ORIGINAL));
    let original = cases.iter().enumerate().map(|(number, case)| (format!("c{number}"), case.3));
    let original = text(serde_json::Value::from_iter(original).to_string());
    let odd = |id: i32| {
        [vec![int(id)], cases.iter().map(|case| case.2.clone()).collect(), vec![original.clone()]].concat()
    };
    let plain = |id: i32| vec![int(id), int(0), int(0), int(5), List(vec![int(1)]), int(0), Null];

    let first = (3..2_500).map(plain).chain([odd(0), odd(1), plain(2)]).collect();
    place.commit(table.load(vec![Insert(first), Upsert(vec![plain(1), odd(2)])])).await;
    let sql =
        "select count(*), max(id), c0, c1, c2, c3, c4 from shop.table_1 group by 3, 4, 5, 6, 7 order by 1";
    let restored = format!("2|2|{}", cases.map(|case| case.3).join("|"));
    assert_eq!(
        place.lines(sql).await,
        [&restored, "2498|2499|1970-01-01|1970-01-01 00:00:00+00|0.05|{1}|00:00:00"]
    );
}

#[tokio::test]
async fn text_with_nul_is_set_aside() {
    let place = Place::start().await;
    let mut table = Table::new(
        1,
        Mode::Merge,
        &[("id", Type::Text), ("note", Type::Text), ("tags", list(Type::Text))],
        1,
    );
    let row = |id, note, tag| vec![text(id), text(note), List(vec![text(tag), Null])];
    let sql = "select id, note, tags, _wakelog_original from shop.table_1 order by 1";
    place
        .commit(table.load(vec![Insert(vec![
            row("a", "ok", "ok"),
            row("b", "x\0y", "ok"),
            row("c", "ok", "\0"),
        ])]))
        .await;
    assert_eq!(
        place.lines(sql).await,
        [
            "a|ok|{ok,NULL}|NULL",
            r#"b|NULL|{ok,NULL}|{"note":"x\u0000y"}"#,
            r#"c|ok|NULL|{"tags":"[\"\\u0000\",null]"}"#
        ]
    );

    table.layout.columns.push(meta::column(meta::ORIGINAL));
    let mended = [row("b", "ok", "ok"), vec![Null]].concat();
    let twice = [row("c", "\0", "ok"), vec![text(r#"{"other":"NaN"}"#)]].concat();
    place.commit(table.load(vec![Upsert(vec![mended, twice])])).await;
    assert_eq!(
        place.lines(sql).await[1..],
        ["b|ok|{ok,NULL}|NULL", r#"c|NULL|{ok,NULL}|{"note":"\u0000","other":"NaN"}"#]
    );

    let error =
        place.refusal(table.load(vec![Upsert(vec![[row("secret\0", "", ""), vec![Null]].concat()])])).await;
    assert!(error.code == "value_refused" && !error.to_string().contains("secret"), "{error}");
}

#[tokio::test]
async fn a_length_is_enforced_and_widened_but_never_cuts() {
    let place = Place::start().await;
    let mut table = Table::simple(1, Mode::Merge);
    set_native(&mut table, "note", "character varying(3)");
    place.commit(table.load(vec![Insert(vec![row(1, "abc")])])).await;
    assert_eq!(
        place.refusal(table.clone().load(vec![Upsert(vec![row(1, "abcd")])])).await.code,
        "value_refused"
    );

    let file = "select pg_relation_filenode('shop.table_1')";
    let before = place.value(file).await;
    set_native(&mut table, "note", "character varying(4)");
    place.commit(table.load(vec![Upsert(vec![row(2, "abcd")])])).await;
    table.assert_read(&place).await;
    assert_eq!(place.value(file).await, before, "the table was rewritten");
}

#[tokio::test]
async fn a_type_that_comes_later_leaves_its_column_as_text() {
    let place = Place::start().await;
    let mut table = Table::new(1, Mode::Merge, &[("mood", Type::Text)], 1);
    set_native(&mut table, "mood", "shop.mood");
    place.commit(table.load(vec![Insert(vec![vec![text("sad")]])])).await;
    place.execute("create type shop.mood as enum ('glad')").await;
    place.commit(table.load(vec![Upsert(vec![vec![text("odd")]]), Delete(vec![vec![text("sad")]])])).await;
    table.assert_read(&place).await;

    let mut typed = Table::simple(2, Mode::Merge);
    set_native(&mut typed, "note", "shop.mood");
    let error = place.refusal(typed.load(vec![Insert(vec![row(1, "secret")])])).await.to_string();
    assert!(error.contains("ADD VALUE") && !error.contains("secret"), "{error}");
}

#[tokio::test]
async fn an_extensions_type_is_matched_through_its_index() {
    let place = Place::start().await;
    place
        .execute(
            "create schema kinds; create extension ltree schema kinds; create extension citext schema kinds",
        )
        .await;
    let mut table = Table::new(1, Mode::Merge, &[("path", Type::Text), ("name", Type::Text)], 2);
    set_native(&mut table, "path", "kinds.ltree");
    set_native(&mut table, "name", "kinds.citext");
    let key = |path, name| vec![text(path), text(name)];
    place.commit(table.load(vec![Insert(vec![key("a.b", "Ann"), key("a.c", "Bo")])])).await;
    assert_eq!(
        place.commit(table.load(vec![Delete(vec![key("a.b", "ANN")]), Upsert(vec![key("a.c", "BO")])])).await,
        1
    );
    assert_eq!(place.value("select path, name from shop.table_1").await, "a.c|BO");
}
