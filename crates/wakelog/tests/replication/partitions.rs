//! Tables that are more than one relation, or less than fully streamed.

use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::site::Site;

#[tokio::test]
async fn a_partitioned_table_is_one_table_through_every_change_of_its_parts() {
    for version in [OLDEST, NEWEST] {
        let site = Site::on(
            version,
            "create table sales (id int, region int, total numeric(8,2), primary key (id, region)) partition by list (region);
             create table sales_1 partition of sales for values in (1);
             create table sales_2 partition of sales for values in (2);
             insert into sales select i, i % 2 + 1, i from generate_series(1, 100) i",
        )
        .await;
        site.configure("tables: [sales]", &[crate::site::LAKE]);
        let run = site.start();
        for step in [
            "update sales set region = 1 where id = 1",
            "create table sales_3 (total numeric(8,2), region int not null, id int not null); insert into sales_3 values (0.5, 3, 7);
             alter table sales attach partition sales_3 for values in (3)",
            "update sales set total = 9 where region = 3",
            "truncate sales_1",
            "alter table sales detach partition sales_2",
            "update sales_2 set total = 0; update sales set total = 8",
            "create table sales_4 partition of sales for values in (4); insert into sales values (1, 4, 4)",
            "drop table sales_3",
        ] {
            site.db.execute(step).await;
            site.converge("select region, count(*), sum(total) from sales group by 1 order by 1").await;
        }
        run.interrupt().await.exits(0);
        site.assert_lake_equals(&["sales"]).await;
    }
}

#[tokio::test]
async fn a_parent_by_inheritance_holds_only_its_own_rows() {
    let site = Site::new(
        "create table animals (id int primary key, name text); create table birds (wings int, primary key (id)) inherits (animals);
         insert into animals values (1, 'cow'); insert into birds values (2, 'owl', 2)",
    )
    .await;
    site.once().await.exits(0);
    site.sync("update animals set name = upper(name); insert into birds values (3, 'emu', 2)").await;
    site.assert_lake_equals(&["animals", "birds"]).await;
}

#[tokio::test]
async fn odd_names_work_and_stay_inside_the_lake() {
    let long = "n".repeat(63);
    let names = [
        "order",
        "two words",
        "it''s \"\"quoted\"\"",
        "a.b",
        "größe",
        "..",
        "../../escape",
        "a/b",
        long.as_str(),
    ];
    let create = |name: &&str| {
        let name = name.replace("''", "'");
        format!(
            "create table \"{name}\" (\"select\" int primary key, \"{name}\" text); insert into \"{name}\" values (1, 'x'), (2, 'y');"
        )
    };
    let site = Site::new(&names.iter().map(create).collect::<String>()).await;
    let copy = site.database("copy").await;
    site.configure("", &[crate::site::LAKE, &crate::site::postgres("copy", &copy, "")]);
    site.once().await.exits(0);
    let names = names.map(|name| name.replace("''", "'"));
    site.sync(
        &names
            .iter()
            .map(|name| format!("update \"{name}\" set \"{name}\" = 'z' where \"select\" = 2;"))
            .collect::<String>(),
    )
    .await;
    for name in names {
        let sql = format!("select \"{name}\" from public.\"{name}\" order by \"select\"");
        assert_eq!(site.ask(&sql).await, ["x", "z"], "{name}");
        assert_eq!(copy.lines(&sql).await, ["x", "z"], "{name}");
    }
    let (dir, lake) = (site.wakelog.dir(), site.wakelog.dir().join("lake/public"));
    let parquet: Vec<_> = site
        .files("..")
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "parquet"))
        .collect();
    assert!(!parquet.is_empty());
    for file in parquet.iter().map(|file| file.canonicalize().unwrap()) {
        assert_eq!(
            file.ancestors().nth(3),
            Some(lake.canonicalize().unwrap().as_path()),
            "in {}",
            dir.display()
        );
    }
}
