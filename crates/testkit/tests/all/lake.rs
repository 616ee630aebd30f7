use std::process::Command;

use serde_json::json;
use wakelog_testkit::tools::output;
use wakelog_testkit::{Lake, Postgres, Reader};

const TABLE: &str = r#"
    create table t(id int, paid bool, total numeric, ratio real, zero float8, note text, raw bytea, uid uuid,
                   day date, clock time, at timestamptz, tags text[]);
    insert into t values (1, true, 1.5, 0.1, '-0', '', '\x00ff', '00000000-0000-0000-0000-000000000001',
                          'infinity', '01:02:30.4', '0001-01-01 00:00:00.00001Z', array['a,"b\', null, 'NULL', '']);
    insert into t(id) values (2), (2)"#;

const SMALL_CHANGES: [&str; 14] = [
    "set paid = false where id = 1",
    "set total = 1.501 where id = 1",
    "set ratio = 0.10000001 where id = 1",
    "set zero = 0 where id = 1",
    "set note = null",
    "set raw = '\\x00' where id = 1",
    "set day = '9999-12-31' where id = 1",
    "set clock = clock + '1 microsecond'",
    "set at = at + '1 microsecond'",
    "set tags[3] = null where id = 1",
    "set tags[4] = null where id = 1",
    "set tags[0] = null where id = 1",
    "set uid = null",
    "set id = 3 where id = 1",
];

#[tokio::test]
async fn readers_accept_an_equal_table_and_notice_any_difference() {
    let folder = tempfile::tempdir().unwrap();
    let mut write = Command::new(Reader::python().unwrap());
    output(write.args(["-c", include_str!("write_table.py")]).arg(folder.path().join("public/t"))).unwrap();
    let lake = Lake::at(folder.path());
    let server = Postgres::start().await;
    let db = server.db();
    db.execute(TABLE).await;
    lake.assert_equals(&db, &["public.t"]).await;

    let mut queries: Vec<_> =
        ["select distinct * from t", "select *, 1 more from t"].map(String::from).into();
    for (n, change) in SMALL_CHANGES.iter().enumerate() {
        db.execute(&format!("create table t{n} as table t; update t{n} {change}")).await;
        queries.push(format!("table t{n}"));
    }
    let pairs: Vec<_> = queries.iter().map(|query| ("public.t", query.as_str())).collect();
    let differences = lake.differences(&db, &pairs).await;
    assert_eq!(differences.len(), pairs.len() * Reader::ALL.len(), "{}", differences.join("\n"));

    let checksum = "concat_ws('|', count(*), cast(sum(total) as decimal(20,2)), sum(id * ascii(md5(raw))))";
    assert_eq!(
        lake.aggregate("public.t", checksum).await,
        db.value(&format!("select {checksum} from t")).await
    );
    for reader in Reader::ALL {
        let rows = lake.rows_where(reader, "public.t", "id < 2").await;
        let seen: Vec<_> = rows.iter().map(|row| json!([row["id"], row["total"], row["at"]])).collect();
        assert_eq!(seen, [json!([1, "1.50", "0001-01-01 00:00:00.00001+00"])]);
    }
}
