use wakelog_model::Type;
use wakelog_model::layout::Mode;
use wakelog_query::{Format, query, write};
use wakelog_testkit::conformance::destination::Cell::{self, Bool, Bytes, List, Null};
use wakelog_testkit::conformance::destination::Change::Insert;
use wakelog_testkit::conformance::destination::{Table, int, text};

use crate::Shop;

#[tokio::test]
async fn every_type_is_exact_and_readable_in_json() {
    let float = |value: f64| Cell::Float(value.to_bits());
    let list = |element| Type::List(Box::new(element));
    let uuid = (Bytes((1..=16).collect()), "\"01020304-0506-0708-090a-0b0c0d0e0f10\"");
    let uuids = format!("[{},null]", uuid.1);
    let cases = [
        (Type::Int64, int(i64::MAX), "9223372036854775807"),
        (Type::Bool, Bool(true), "true"),
        (Type::Float32, float(0.1_f32.into()), "0.1"),
        (
            Type::Decimal { precision: 38, scale: 3 },
            int(1 - 10_i128.pow(38)),
            "-99999999999999999999999999999999999.999",
        ),
        (Type::Decimal { precision: 5, scale: 5 }, int(-10), "-0.00010"),
        (Type::Text, text("NaN \"é\"\n"), r#""NaN \"é\"\n""#),
        (Type::Json, text("{\"a\": 1.0}"), r#""{\"a\": 1.0}""#),
        (Type::Bytes, Bytes(vec![0, 255]), "\"00ff\""),
        (Type::Uuid, uuid.0.clone(), uuid.1),
        (Type::Date, int(*Type::DATES.start()), "\"0001-01-01\""),
        (Type::Time, int(86_399_999_999_i64), "\"23:59:59.999999\""),
        (Type::Timestamp, int(-1), "\"1969-12-31T23:59:59.999999\""),
        (Type::TimestampTz, int(*Type::TIMESTAMPS.end()), "\"9999-12-31T23:59:59.999999Z\""),
        (list(Type::Uuid), List(vec![uuid.0, Null]), &uuids),
        (
            list(Type::Float64),
            List([1.5, f64::NAN, f64::NEG_INFINITY].map(float).into()),
            "[1.5,\"NaN\",\"-Infinity\"]",
        ),
    ];
    let (mut shop, mut table) = (Shop::new().await, Table::new(1, Mode::Append, &[], 0));
    for (number, (ty, ..)) in cases.iter().enumerate() {
        table.add_column(&format!("c{number}"), ty.clone());
    }
    let values = cases.iter().map(|(_, value, _)| value.clone()).collect();
    shop.commit(&mut table, vec![Insert(vec![values, vec![Null; cases.len()]])]).await;

    let sql =
        "select * except (_wakelog_position, _wakelog_changed_at, _wakelog_op) from table_1 order by c0";
    let object = |values: Vec<&str>| {
        let pairs: Vec<_> =
            values.iter().enumerate().map(|(number, value)| format!("\"c{number}\":{value}")).collect();
        format!("{{{}}}\n", pairs.join(","))
    };
    let wanted = object(cases.iter().map(|(.., json)| *json).collect()) + &object(vec!["null"; cases.len()]);
    assert_eq!(shop.print(sql, Format::Json).await.unwrap(), wanted);
    for format in [Format::Csv, Format::Table] {
        let printed = shop.print(sql, format).await.unwrap();
        assert!(
            [3, 8, 12].iter().all(|case| printed.contains(cases[*case].2.trim_matches('"'))),
            "{printed}"
        );
    }
}

#[tokio::test]
async fn json_keeps_columns_of_one_name_apart() {
    let sql =
        "select a.n, b.n, named_struct('n', [1]) as s, null as z from (select 1 as n) a, (select 2 as n) b";
    assert_eq!(
        Shop::new().await.print(sql, Format::Json).await.unwrap(),
        "{\"n\":1,\"n_2\":2,\"s\":{\"n\":[1]},\"z\":null}\n"
    );
}

#[tokio::test]
async fn csv_tells_null_from_empty_and_keeps_text_from_running() {
    let shop = Shop::new().await;
    let sql =
        "select null as \"=a\", '' as b, 'x,\"y\"\n' as c, '=1+1' as d, -1.50 as e, '-2.5' as f, ['g'] as g";
    let csv = "'=a,b,c,d,e,f,g\n,\"\",\"x,\"\"y\"\"\n\",'=1+1,-1.50,-2.5,\"[\"\"g\"\"]\"\n";
    assert_eq!(shop.print(sql, Format::Csv).await.unwrap(), csv);
    assert_eq!(shop.print("select 1 as a where false", Format::Csv).await.unwrap(), "a\n");
}

#[tokio::test]
async fn a_table_lines_up_and_shows_control_characters() {
    let shop = Shop::new().await;
    let sql = "select * from (values (1, 'a' || chr(27) || chr(10)), (1000, null)) t(n, note)";
    let lines = [
        "+------+-----------+",
        "|    n | note      |",
        "+------+-----------+",
        "|    1 | a\\u{1b}\\n |",
        "| 1000 | NULL      |",
        "+------+-----------+\n",
    ];
    assert_eq!(shop.print(sql, Format::Table).await.unwrap(), lines.join("\n"));
    assert!(shop.print("select 1 as a where false", Format::Table).await.unwrap().contains("| a |"));
    let long = shop.print("select * from generate_series(1, 20000)", Format::Table).await.unwrap();
    assert_eq!(
        long.lines().filter(|line| line.contains(char::is_numeric) && !line.contains('(')).count(),
        20_000
    );
}

#[tokio::test]
async fn a_closed_pipe_ends_the_answer_quietly_and_a_full_disk_does_not() {
    let shop = Shop::new().await;
    let endless = || query(&shop.store, "select * from generate_series(1, 1000000000000)");
    let (reader, mut pipe) = std::io::pipe().unwrap();
    drop(reader);
    write(endless().await.unwrap(), Format::Csv, &mut pipe).await.unwrap();
    let error = write(endless().await.unwrap(), Format::Csv, &mut &mut [0_u8; 10][..]).await.unwrap_err();
    assert_eq!(error.code, "output_failed");
}
