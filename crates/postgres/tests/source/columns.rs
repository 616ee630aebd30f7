//! Changes of columns, which the stream does not announce and the catalog shows too early.

use wakelog_model::source::Event;
use wakelog_testkit::conformance::source::lines;

use crate::fixture::{Shop, assert_stale, on_both};

#[tokio::test]
async fn only_ddl_that_changes_values_brings_on_a_copy() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create type mood as enum ('low', 'high'); create type pair as (a int, m mood);
                 create table t (id int primary key, v varchar(5), m mood, p pair);
                 insert into t values (1, 'a', 'low', (1, 'high'))",
            )
            .await;
        for (ddl, is_stale) in [
            ("alter table t add plain int", false),
            ("alter table t alter plain set default 5", false),
            ("alter table t alter v type text", false),
            ("alter table t rename v to w", false),
            ("vacuum full t", false),
            ("alter type mood add value 'middle' before 'high'", false),
            ("alter type mood rename to feeling", false),
            ("create index on t (w)", false),
            ("alter table t add constant int default 7; alter table t alter constant drop default", true),
            ("alter table t add counted serial", true),
            ("alter table t alter w type text using w || '!'", true),
            ("alter table t alter id type bigint", true),
            ("alter type feeling rename value 'low' to 'lower'", true),
            ("alter type pair add attribute b int", true),
            ("alter table t drop constant, add constant int", false),
        ] {
            eprintln!("{ddl}");
            assert_stale(&shop.live(&mut follower, ddl).await, "t", is_stale);
            shop.assert_same(&follower, "t").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_label_that_is_renamed_before_it_was_seen_brings_on_a_copy() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create type m as enum ('a'); create type other as enum ('x'); create type inner_one as enum ('i');
                 create type pair as (n int, i inner_one); create table t (id int primary key, m m, p pair)",
            )
            .await;
        let rename = |from, to| format!("alter type m rename value '{from}' to '{to}';");
        let used = |id, label| format!("alter type m add value '{label}'; commit; insert into t values ({id}, '{label}'); commit;");
        assert_stale(&shop.live(&mut follower, &used(1, "é")).await, "t", false);
        for (sql, is_stale) in [
            (used(2, "b"), false),
            (used(3, "n") + &rename("n", "nn"), true),
            (used(4, "c") + &used(5, "d") + &rename("c", "e") + &rename("d", "c") + &rename("e", "d"), true),
            ("alter type inner_one add value 'j'; commit; insert into t values (6, 'a')".into(), false),
            ("alter type inner_one add value 'k'; commit; insert into t values (7, 'a', (1, 'k')); commit;
              alter type inner_one rename value 'k' to 'kk'".into(), true),
            ("alter table t add o other; update t set o = 'x'; commit; alter type other rename value 'x' to 'y'".into(), true),
        ] {
            eprintln!("{sql}");
            assert_stale(&shop.behind(&mut follower, &sql).await, "t", is_stale);
            shop.assert_same(&follower, "t").await;
        }

        // The old name arrives only after the catalog has been seen with the new one.
        follower.close().await;
        shop.run("alter type m add value 'late'").await;
        let writer = shop.connect().await;
        writer.batch_execute("begin; insert into t values (8, 'late')").await.unwrap();
        shop.run(&rename("late", "later")).await;
        follower.resume().await;
        writer.batch_execute("commit").await.unwrap();
        assert_stale(&follower.catch_up().await, "t", true);
        shop.assert_same(&follower, "t").await;
    })
    .await;
}

#[tokio::test]
async fn columns_that_swap_names_keep_their_values() {
    on_both(async |shop| {
        let mut follower = shop.follow("create table t (id int primary key, open text, secret text)").await;
        let swap = "alter table t rename open to x; alter table t rename secret to open; alter table t rename x to secret;";
        let insert = |id| format!("insert into t values ({id}, 'second', 'third');");
        let events = shop.behind(&mut follower, &[&insert(1), swap, &insert(2), swap, &insert(3)].concat()).await;
        assert_eq!(events, ["t defined", "t insert 1|second|third", "t insert 2|second|third", "t insert 3|second|third"]);
    })
    .await;
}

#[tokio::test]
async fn a_column_that_could_be_either_of_two_is_withheld() {
    on_both(async |shop| {
        let mut follower = shop.follow("create table t (id int primary key, open text, secret text)").await;
        follower.close().await;
        shop.run(
            "alter table t drop open; alter table t rename secret to open; alter table t add secret text;
             insert into t values (1, 'hidden', 'shown'); alter table t drop open; alter table t rename secret to open",
        )
        .await;
        let events = follower.resume().await;
        assert!(events.iter().all(|event| !event.contains("hidden")), "{events:?}");
        assert_eq!(follower.rows("t"), ["1|shown"]);

        let ddl = "update t set open = 'old'; alter table t drop open, add open text; insert into t values (2, 'new')";
        let events = shop.behind(&mut follower, ddl).await;
        assert_eq!(events, ["t defined", "t stale", "t update 1|NULL", "t insert 2|NULL"]);
        assert_eq!(shop.live(&mut follower, "insert into t values (3, 'later')").await, ["t insert 3|later"]);
        shop.assert_same(&follower, "t").await;
    })
    .await;
}

#[tokio::test]
async fn doubt_about_a_column_outlives_a_restart() {
    let shop = Shop::newest().await;
    let mut follower = shop.follow("create table t (id int primary key, c text)").await;
    follower.close().await;
    shop.run("insert into t values (1, 'old'); alter table t drop c, add c text").await;
    // The first boundary has the new definition, but comes before the change.
    follower.open().await.unwrap();
    follower.reach(Default::default()).await.unwrap();
    assert_eq!((follower.table("t").columns[1].identity, follower.rows("t").len()), (3, 0));
    let events = follower.resume().await;
    assert!(events.contains(&"t insert 1|NULL".into()) && events.contains(&"t stale".into()));
}

#[tokio::test]
async fn ordinary_migrations_in_a_backlog_lose_no_change() {
    let shop = Shop::newest().await;
    let mut follower = shop.follow("create table t (id int primary key, gone text, n int)").await;
    let migration = "insert into t values (1, 'x', 1); alter table t add a text; insert into t values (2, 'x', 2, 'a');
                     alter table t drop gone; alter table t add b interval; insert into t values (3, 3, 'a', '1 day')";
    let events = shop.behind(&mut follower, migration).await;
    assert_eq!(events, ["t defined", "t insert 1|1|NULL|NULL", "t insert 2|2|a|NULL", "t insert 3|3|a|P1D"]);

    let events = shop
        .behind(&mut follower, "delete from t where id = 1; alter table t alter id type numeric(20, 1)")
        .await;
    assert_eq!(events, ["t defined", "t stale", "t delete 1.0|NULL|NULL|NULL"]);
}

#[tokio::test]
async fn a_type_with_no_binary_reader_can_appear_in_mid_transaction() {
    on_both(async |shop| {
        let mut follower = shop.follow("create table t (id int primary key); create table u (id int primary key)").await;
        let writes = "insert into u values (1); truncate u; insert into u values (2); insert into t values (1);
                      alter table t add address inet; insert into t values (2, '10.0.0.1'); insert into u values (3)";
        assert_eq!(
            shop.live(&mut follower, writes).await,
            ["t defined", "t insert 1|NULL", "t insert 2|10.0.0.1", "u defined", "u insert 1", "u truncate", "u insert 2", "u insert 3"]
        );
    })
    .await;
}

#[tokio::test]
async fn generated_columns_are_in_both_paths_or_in_neither() {
    on_both(async |shop| {
        let mut follower = shop
            .follow(
                "create table t (id int primary key, twice int generated always as (id * 2) stored, n int);
                 create table keyless (like t including generated); alter table keyless replica identity full;
                 insert into t (id, n) values (1, 0); insert into keyless (id, n) values (1, 0)",
            )
            .await;
        shop.live(&mut follower, "insert into t (id, n) values (2, 0); update keyless set id = 2").await;
        let expected = if shop.major() >= 18 { ["1|2|0", "2|4|0"] } else { ["1|0", "2|0"] };
        assert_eq!(
            (follower.rows("t"), follower.rows("keyless")),
            (expected.map(String::from).into(), vec![expected[1].into()])
        );
        shop.live(&mut follower, "alter table t alter twice drop expression").await;
        shop.assert_same(&follower, "t").await;
        if shop.major() >= 18 {
            let virtuals = "alter table t add v int generated always as (n) virtual;
                            alter table keyless add v int generated always as (n) virtual";
            assert_eq!(
                shop.live(&mut follower, virtuals).await,
                ["keyless blocked generated_identity", "t defined"]
            );
            assert_eq!(
                shop.live(&mut follower, "update keyless set n = 1; delete from t where id = 1").await,
                ["t delete 1|NULL|NULL"]
            );
        }
    })
    .await;
}

/// A value names the column that it was written to, so one that lands elsewhere shows.
#[tokio::test]
async fn random_ddl_never_moves_a_value_to_another_column() {
    let shop = Shop::newest().await;
    let mut follower = shop.follow("create table t (id int primary key, a text, b text, c text)").await;
    let (mut random, mut columns, mut last) =
        (fastrand::Rng::with_seed(3), vec![('a', 2), ('b', 3), ('c', 4)], 4);
    for round in 0..24 {
        let is_behind = random.bool();
        if is_behind {
            follower.close().await;
        }
        let client = shop.connect().await;
        for _ in 0..random.u8(2..9) {
            let free = random.choice(
                ('a'..='f').filter(|name| columns.iter().all(|column| column.0 != *name)).collect::<Vec<_>>(),
            );
            let (at, id) = (random.usize(..columns.len()), random.u8(..6));
            let sql = match (random.u8(..8), free) {
                (0, Some(name)) => {
                    last += 1;
                    columns.push((name, last));
                    format!(
                        "alter table t add {name} text {}",
                        if random.bool() { format!("default '{last}.'") } else { String::new() }
                    )
                }
                (1, _) if columns.len() > 1 => format!("alter table t drop {}", columns.remove(at).0),
                (2 | 3, Some(name)) => {
                    format!("alter table t rename {} to {name}", std::mem::replace(&mut columns[at].0, name))
                }
                _ => {
                    let values: Vec<_> =
                        columns.iter().map(|(_, number)| format!("'{number}.{round}'")).collect();
                    format!(
                        "delete from t where id = {id}; insert into t values ({id}, {})",
                        values.join(", ")
                    )
                }
            };
            client.batch_execute(&sql).await.unwrap();
        }
        if is_behind {
            follower.open().await.unwrap();
        }
        let now = follower.now().await;
        loop {
            match follower.next().await.unwrap() {
                Event::Changes(changes) => {
                    let table = follower.table("t");
                    for line in lines(&table, &[changes.values]) {
                        for (value, column) in line.split('|').zip(&table.columns).skip(1) {
                            assert!(
                                value == "NULL" || value.starts_with(&format!("{}.", column.identity)),
                                "{line} in round {round}"
                            );
                        }
                    }
                }
                Event::Boundary { mark, .. } if mark >= now => break,
                _ => {}
            }
        }
        follower.catch_up().await;
        shop.assert_same(&follower, "t").await;
    }
}
