//! Large values that an update leaves alone, and the stream therefore leaves out.

use wakelog_testkit::postgres::{NEWEST, OLDEST};

use crate::site::{LAKE, Site};

const DOCS: &str = "
    create table docs (id int primary key, n int, body text, extra text);
    alter table docs alter body set storage external, alter extra set storage external;
    insert into docs select i, 0, repeat(md5(i::text), 200), repeat(md5('x' || i), 200) from generate_series(1, 20) i";

#[tokio::test]
async fn they_survive_updates_key_changes_and_restarts() {
    for version in [OLDEST, NEWEST] {
        let site = Site::on(version, DOCS).await;
        site.once().await.exits(0);
        site.sync("update docs set n = 1; update docs set extra = repeat('e', 5000) where id = 2; update docs set n = 2 where id < 4").await;
        site.sync(
            "update docs set id = 101 where id = 1; update docs set id = 102 where id = 101; update docs set id = 1 where id = 2;
             insert into docs values (50, 0, repeat('new', 3000), null); update docs set n = 5 where id = 50; update docs set id = 51 where id = 50",
        )
        .await;
        site.sync("update docs set n = n + 1; delete from docs where id = 7").await;
        site.assert_lake_equals(&["docs"]).await;
    }
}

#[tokio::test]
async fn they_come_from_the_source_for_rows_that_were_never_copied() {
    let site = Site::new(DOCS).await;
    site.configure("tables: [{name: docs, backfill: false}]", &[LAKE]);
    site.once().await.exits(0);
    for step in [
        "update docs set n = 1 where id <= 6",
        "update docs set id = 100 where id = 2; update docs set id = 2 where id = 3",
        "delete from docs where id = 4",
        "update docs set body = repeat('later', 2000) where id = 5",
    ] {
        site.db.execute(step).await;
    }
    site.once().await.exits(0);
    site.wakelog
        .lake("lake")
        .assert_equals_queries(&site.db, &[("public.docs", "select * from docs where n = 1")])
        .await;
    assert_eq!(site.table("lake", "docs").await["complete"], false);
}

#[tokio::test]
async fn a_rewrite_makes_the_logs_values_worthless() {
    let site = Site::new(DOCS).await;
    site.once().await.exits(0);
    site.db
        .execute("alter table docs alter body type text using upper(body), alter body set storage external")
        .await;
    site.sync("update docs set n = 1 where id < 10; update docs set id = 99 where id = 15").await;
    site.assert_lake_equals(&["docs"]).await;
}
