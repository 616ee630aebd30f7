//! Every type, by copy and by stream.

use wakelog_model::source::{Context, Part};
use wakelog_testkit::conformance::source::{Follower, context, lines};
use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::fixture::{Shop, source};

const USER_TYPES: &str = "
    create type mood as enum ('low', 'a \"b\"'); create type pair as (a int, b timestamptz);
    create domain price as numeric(6, 2); create domain prices as price[]; create domain feeling as mood;
    create extension citext; create extension hstore; create extension ltree";

/// A type, the model's, a value, and what arrives. An original is in angle brackets.
const SAMPLES: &[(&str, &str, &str, &str)] = &[
    ("boolean", "boolean", "t", "true"),
    ("smallint", "smallint", "-32768", "-32768"),
    ("integer", "int", "-2147483648", "-2147483648"),
    ("bigint", "bigint", "9007199254740993", "9007199254740993"),
    ("oid", "bigint", "4294967295", "4294967295"),
    ("real", "float", "1.1", "1.1"),
    ("double precision", "double", "0.30000000000000004", "0.30000000000000004"),
    ("double precision", "double", "-Infinity", "-inf"),
    ("double precision", "double", "NaN", "NaN"),
    (
        "numeric(38,0)",
        "decimal(38,0)",
        "-99999999999999999999999999999999999999",
        "-99999999999999999999999999999999999999",
    ),
    ("numeric(38,38)", "decimal(38,38)", "1e-38", "0.00000000000000000000000000000000000001"),
    ("numeric(5,2)", "decimal(5,2)", "NaN", "NULL<NaN>"),
    ("numeric(39,1)", "numeric", "1e37", "10000000000000000000000000000000000000.0"),
    ("numeric", "numeric", "-0.000012300", "-0.000012300"),
    ("numeric", "numeric", "Infinity", "Infinity"),
    ("money", "decimal(19,2)", "-92233720368547758.08", "-92233720368547758.08"),
    ("text", "text", "\\N \"é\"\n", "\\N \"é\"\n"),
    ("character(3)", "text", "a", "a  "),
    ("character varying(3)", "text", "", ""),
    ("name", "text", "n", "n"),
    ("\"char\"", "text", "c", "c"),
    ("json", "json", r#"{"a": 1e400,  "a":"\u0000"}"#, r#"{"a": 1e400,  "a":"\u0000"}"#),
    ("jsonb", "json", "null", "null"),
    ("bytea", "binary", "\\x00ff", "00ff"),
    ("uuid", "uuid", "00112233-4455-6677-8899-aabbccddeeff", "00112233445566778899aabbccddeeff"),
    ("date", "date", "1500-03-01", "1500-03-01"),
    ("date", "date", "0044-03-15 BC", "0001-01-01<0044-03-15 BC>"),
    ("date", "date", "5874897-12-31", "9999-12-31<5874897-12-31>"),
    ("date", "date", "-infinity", "0001-01-01<-infinity>"),
    ("time without time zone", "time", "23:59:59.999999", "23:59:59.999999"),
    ("time without time zone", "time", "24:00", "NULL<24:00:00>"),
    ("time with time zone", "text", "01:02:03+05:30", "01:02:03+05:30"),
    ("timestamp without time zone", "timestamp", "1969-12-31 23:59:59.9", "1969-12-31T23:59:59.900"),
    ("timestamp without time zone", "timestamp", "infinity", "9999-12-31T23:59:59.999999<infinity>"),
    ("timestamp(3) with time zone", "timestamptz", "1900-01-01 00:00+00:19:32", "1899-12-31T23:40:28Z"),
    (
        "timestamp with time zone",
        "timestamptz",
        "0001-01-01 00:00:00.5+01",
        "0001-01-01T00:00:00Z<0001-12-31 23:00:00.5+00 BC>",
    ),
    ("interval", "text", "1 year -2 days 3.5 seconds", "P1Y-2DT3.5S"),
    ("inet", "text", "10.0.0.1", "10.0.0.1"),
    ("cidr", "text", "10/8", "10.0.0.0/8"),
    ("macaddr", "text", "08002b010203", "08:00:2b:01:02:03"),
    ("macaddr8", "text", "08002b0102030405", "08:00:2b:01:02:03:04:05"),
    ("bit(3)", "text", "101", "101"),
    ("bit varying", "text", "10", "10"),
    ("point", "text", "(0.1,2)", "(0.1,2)"),
    ("line", "text", "{1,2,3}", "{1,2,3}"),
    ("lseg", "text", "[(0,0),(1,1)]", "[(0,0),(1,1)]"),
    ("path", "text", "[(0,0),(1,1)]", "[(0,0),(1,1)]"),
    ("polygon", "text", "((0,0),(1,1),(1,0))", "((0,0),(1,1),(1,0))"),
    ("circle", "text", "<(0,0),1>", "<(0,0),1>"),
    ("xml", "text", "<a>é</a>", "<a>é</a>"),
    ("tsvector", "text", "a:1", "'a':1"),
    ("tsquery", "text", "a & b", "'a' & 'b'"),
    ("jsonpath", "text", "$.a", "$.\"a\""),
    ("pg_lsn", "text", "1/2", "1/2"),
    ("pg_snapshot", "text", "1:3:2", "1:3:2"),
    ("xid8", "text", "18446744073709551615", "18446744073709551615"),
    ("tid", "text", "(1,2)", "(1,2)"),
    ("regclass", "text", "anchor", "public.anchor"),
    ("aclitem", "text", "app=r/app", "app=r/app"),
    ("int2vector", "text", "1 2", "1 2"),
    ("tstzrange", "text", "[2020-01-01 00:00+01,)", "[\"2019-12-31 23:00:00+00\",)"),
    ("datemultirange", "text", "{[2020-01-02,2020-02-01)}", "{[2020-01-02,2020-02-01)}"),
    ("public.mood", "text", "low", "low"),
    ("public.pair", "text", "(,)", "(,)"),
    ("public.citext", "text", "Ab", "Ab"),
    ("public.hstore", "text", "a=>1", "\"a\"=>\"1\""),
    ("public.ltree", "text", "a.b", "a.b"),
    ("price", "decimal(6,2)", "1.5", "1.50"),
    ("feeling", "text", "low", "low"),
    ("prices", "list<decimal(6,2)>", "{1.5,NaN}", "[1.50, NULL]<{1.50,NaN}>"),
    ("public.prices[]", "text", r#"{"{1}"}"#, r#"{"{1.00}"}"#),
    ("integer[]", "list<int>", "{}", "[]"),
    ("integer[]", "list<int>", "{1,NULL}", "[1, NULL]"),
    ("integer[]", "list<int>", "{{1},{2}}", "NULL<{{1},{2}}>"),
    ("integer[]", "list<int>", "[0:0]={1}", "NULL<[0:0]={1}>"),
    ("int[][]", "text", "{{1},{2}}", "{{1},{2}}"),
    ("text[]", "list<text>", r#"{"{a}","","b,\"c\\"}"#, r#"[{a}, , b,"c\]"#),
    ("bytea[]", "list<binary>", r#"{"\\x01"}"#, "[01]"),
    ("box[]", "list<text>", "{(1,1),(0,0);(2,2),(0,0)}", "[(1,1),(0,0), (2,2),(0,0)]"),
    ("public.mood[]", "list<text>", r#"{"a \"b\""}"#, r#"[a "b"]"#),
    ("date[]", "list<date>", "{infinity}", "[9999-12-31]<{infinity}>"),
];

const NEWER_SAMPLES: &[(&str, &str, &str, &str)] = &[
    ("numeric(2,-3)", "decimal(5,0)", "12345", "12000"),
    ("numeric(2,5)", "decimal(5,5)", "0.00012", "0.00012"),
];

/// The role asks for every text form that wakelog does not want.
async fn contrary(version: u32) -> Shop {
    let shop = Shop::start(version).await;
    let settings = "datestyle = 'SQL, DMY'; timezone = 'Asia/Kathmandu'; intervalstyle = sql_standard; bytea_output = escape; \
                    extra_float_digits = -3; client_encoding = latin1; standard_conforming_strings = off";
    let database = shop.admin().create_role("contrary", "replication in role app").await;
    shop.admin()
        .execute(
            &settings
                .split("; ")
                .map(|setting| format!("alter role contrary set {setting};"))
                .collect::<String>(),
        )
        .await;
    assert_eq!(database.value("select '2020-01-31'::date").await, "31/01/2020");
    shop
}

/// Reads through two sources: one streams in binary as far as it can, and a temporary one always as text.
async fn followers(shop: &Shop) -> [Follower; 2] {
    let start = |temporary| {
        Follower::start(
            source(&shop.admin().as_role("contrary").url()),
            Context { temporary, ..context(shop) },
        )
    };
    [start(false).await, start(true).await]
}

#[tokio::test]
async fn every_type_arrives_as_documented_by_every_path() {
    for version in [OLDEST, NEWEST] {
        let shop = contrary(version).await;
        shop.run(USER_TYPES).await;
        let samples: Vec<_> =
            SAMPLES.iter().chain(NEWER_SAMPLES.iter().filter(|_| shop.major() >= 15)).enumerate().collect();
        let mut followers = followers(&shop).await;
        let create = |(n, (ty, ..)): &(usize, &(&str, &str, &str, &str))| {
            format!("create table t{n} (id int primary key, v {ty});")
        };
        shop.run(&samples.iter().map(create).collect::<String>()).await;
        for follower in &mut followers {
            follower.catch_up().await;
        }
        // Those with a binary form go first, because the first of the others turns the stream to text.
        let is_binary = |n: usize| {
            let codec = &followers[0].table(&format!("t{n}")).watch["columns"][1]["codec"];
            codec != "printed" && codec.get("list").is_none()
        };
        let (binary, printed): (Vec<_>, Vec<_>) = samples.iter().copied().partition(|(n, _)| is_binary(*n));
        for samples in [binary, printed] {
            shop.run(
                &samples
                    .iter()
                    .map(|(n, (_, _, value, _))| {
                        format!("insert into t{n} values (1, $v${value}$v$), (2, null);")
                    })
                    .collect::<String>(),
            )
            .await;
            for follower in &mut followers {
                assert_eq!(follower.catch_up().await.len(), 2 * samples.len());
            }
        }
        for (n, (native, ty, _, arrives)) in samples {
            let (name, expected) = (format!("t{n}"), [format!("1|{arrives}"), "2|NULL".into()]);
            let table = followers[0].table(&name);
            let copied = followers[0].copy(&table).await;
            assert_eq!(table.columns[1].ty.to_string(), *ty, "{native}");
            assert_eq!(lines(&table, &copied), expected, "{native} by copy");
            assert_eq!(followers[0].rows(&name), expected, "{native} by stream");
            assert_eq!(followers[1].rows(&name), expected, "{native} as text");
            let base = [
                ("price", "numeric(6,2)"),
                ("prices", "numeric(6,2)[]"),
                ("feeling", "public.mood"),
                ("int[][]", "integer[]"),
            ];
            assert_eq!(
                table.columns[1].native.name,
                base.iter().find(|(domain, _)| domain == native).map_or(*native, |(_, base)| base)
            );

            let has_equality =
                !["point", "polygon", "xml", "jsonpath", "pg_snapshot", "box[]"].contains(native);
            if has_equality && copied[0].originals.is_empty() {
                let keys = Part::Keys { columns: vec![1], values: vec![copied[0].columns[1].slice(0, 1)] };
                let found = followers[0]
                    .read(&table, &[0, 1], keys)
                    .await
                    .unwrap_or_else(|error| panic!("{native} as a key: {error}"));
                assert_eq!(lines(&table, &found.0), expected[..1], "{native} as a key");
            }
        }
    }
}

/// A type, and an expression for a random value of it. `r()` is from -1 to 1.
const GENERATORS: &[(&str, &str)] = &[
    ("bool", "r() > 0"),
    ("int2", "r() * 32767"),
    ("int8", "r() * 9e18"),
    ("float4", "r() * 10 ^ (r() * 30)"),
    ("float8", "r() * 10 ^ (r() * 290)"),
    ("numeric(38,0)", "digits(38)"),
    ("numeric(38,37)", "digits(38) * 1e-37"),
    ("numeric(13,3)", "digits(13) * 0.001"),
    ("numeric", "digits(50) * ('1e' || (r() * 60)::int)::numeric"),
    ("money", "digits(16) * 0.01"),
    ("text", "substr(E'NULL \"a\\\\b\", {é}\\n''😀', (random() * 16)::int, (random() * 8)::int)"),
    ("bytea", "substr(sha256(r()::text::bytea), 1, (random() * 32)::int)"),
    ("uuid", "md5(r()::text)"),
    ("date", "date '2000-01-01' + (r() * 2400000 * random() ^ 3)::int + (random() ^ 9 * 2e9)::int"),
    ("time", "time '00:00' + random() * interval '1 day'"),
    (
        "timestamp",
        "timestamp '2000-01-01' + r() * interval '6000 years' + random() ^ 9 * interval '280000 years'",
    ),
    ("timestamptz", "timestamptz '2000-01-01' + r() ^ 3 * interval '6000 years'"),
];

#[tokio::test]
async fn random_values_are_the_same_by_every_path() {
    for version in [OLDEST, NEWEST] {
        let shop = contrary(version).await;
        let columns = |suffix| {
            GENERATORS.iter().zip(0..).map(|((ty, _), n)| format!(", c{n} {ty}{suffix}")).collect::<String>()
        };
        shop.run(&format!(
            "create function r() returns float8 return random() * 2 - 1;
             create function digits(most int) returns numeric return sign(r())::int * (
                 select string_agg(case when random() < 0.3 then '0' else floor(random() * 10)::text end, '')::numeric
                 from generate_series(1, 1 + floor(random() * most)::int));
             create table scalars (id int primary key {}); create table unwanted (id int primary key {})",
            columns(""),
            columns("[]")
        ))
        .await;
        let mut followers = followers(&shop).await;
        let values: String = GENERATORS
            .iter()
            .map(|(ty, value)| format!(", case when random() > 0.1 then ({value})::{ty} end"))
            .collect();
        let arrays: String = (0..GENERATORS.len()).map(|n| format!(", array_agg(c{n})")).collect();
        for (table, sql) in [
            (
                "scalars",
                format!(
                    "select setseed(0.25); insert into scalars select n {values} from generate_series(1, 1000) n"
                ),
            ),
            ("lists", format!("insert into lists select id % 300 {arrays} from scalars group by 1")),
        ] {
            shop.run(&sql).await;
            let copied =
                lines(&followers[0].table(table), &followers[0].copy(&followers[0].table(table)).await);
            shop.run("alter table if exists unwanted rename to lists").await;
            for follower in &mut followers {
                assert!(!follower.catch_up().await.contains(&format!("{table} stale")));
                assert_eq!(follower.rows(table).len(), copied.len());
                follower
                    .rows(table)
                    .iter()
                    .zip(&copied)
                    .for_each(|(streamed, copied)| assert_eq!(streamed, copied));
            }
        }

        // The server's own text is the judge of numbers, and of the dates that do not fit.
        let printed = shop
            .admin()
            .rows("select id, c5, c6, c7, c8, c13, c15 from scalars order by id::text || '|' collate \"C\"")
            .await;
        for (row, printed) in followers[0].rows("scalars").iter().zip(printed) {
            let cells: Vec<_> = row.split('|').collect();
            let printed: Vec<_> = printed.iter().map(|text| text.as_deref().unwrap_or("NULL")).collect();
            assert_eq!([cells[0], cells[6], cells[7], cells[8], cells[9]], printed[..5]);
            for (cell, printed) in [(cells[14], printed[5]), (cells[16], printed[6])] {
                let is_same =
                    cell.ends_with(&format!("<{printed}>")) || cell.replace('T', " ").starts_with(printed);
                assert!(is_same, "{cell} is not {printed}");
            }
        }
    }
}

#[tokio::test]
async fn other_encodings_become_utf8_and_stray_bytes_are_set_aside() {
    let shop = Shop::newest().await;
    for (encoding, arrives) in [("latin1", "é"), ("sql_ascii", "NULL<\\xe9>")] {
        shop.admin()
            .execute(&format!(
                "create database {encoding} owner app encoding '{encoding}' locale 'C' template template0"
            ))
            .await;
        let url = format!("{}?dbname={encoding}", shop.url);
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let insert = |id| format!("insert into t values ({id}, E'\\351');");
        let tables = "create table anchor (id int primary key); create table t (id int primary key, v text);";
        client.batch_execute(&format!("{tables} {}", insert(1))).await.unwrap();
        let mut follower = Follower::start(source(&url), context(&shop)).await;
        client.batch_execute(&insert(2)).await.unwrap();
        follower.catch_up().await;
        assert_eq!(follower.rows("t"), [format!("1|{arrives}"), format!("2|{arrives}")]);
    }
}
