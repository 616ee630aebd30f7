//! Each mode, in the lake and in PostgreSQL.

use wakelog_testkit::Database;

use crate::site::{Site, postgres};

const TABLE: &str =
    "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')";

async fn both(settings: &str) -> (Site, Database) {
    let site = Site::new(TABLE).await;
    let copy = site.database("copy").await;
    site.configure("", &[&format!("lake: {{url: ./lake, {settings}}}"), &postgres("copy", &copy, settings)]);
    site.once().await.exits(0);
    (site, copy)
}

async fn assert_both(site: &Site, copy: &Database, sql: &str, expected: &[&str]) {
    assert_eq!(site.ask(sql).await, expected, "in the lake");
    let lines: Vec<_> =
        copy.lines(sql).await.iter().map(|line| line.replace("NULL", "").replace('|', ",")).collect();
    assert_eq!(lines, expected, "in PostgreSQL");
}

async fn resync(site: &Site, names: &[&str]) {
    for name in names {
        site.run(&format!("resync {name}")).await.exits(0);
    }
    site.once().await.exits(0);
}

#[tokio::test]
async fn soft_deletes_keep_the_last_values_through_resyncs() {
    let (site, copy) = both("deletes: soft").await;
    let sql = "select id, v, cast(_wakelog_deleted as text) from t order by id";
    site.sync("update t set v = 'last' where id = 1; delete from t where id <= 2; insert into t values (4, 'brief'); delete from t where id = 4").await;
    assert_both(&site, &copy, sql, &["1,last,true", "2,b,true", "3,c,false", "4,brief,true"]).await;
    site.sync("insert into t values (2, 'again'); update t set id = 5 where id = 3").await;
    let expected = ["1,last,true", "2,again,false", "3,c,true", "4,brief,true", "5,c,false"];
    assert_both(&site, &copy, sql, &expected).await;
    for names in [&["lake", "copy"][..], &["shop"]] {
        resync(&site, names).await;
        assert_both(&site, &copy, sql, &expected).await;
    }
    site.sync("truncate t; insert into t values (5, 'e')").await;
    assert_both(&site, &copy, "select id from t where not _wakelog_deleted", &["5"]).await;
}

#[tokio::test]
async fn append_has_every_change_once_and_a_view_of_the_present() {
    let (site, copy) = both("mode: append, schema_changes: apply").await;
    let sql = "select _wakelog_op, id, v from t order by _wakelog_position";
    site.sync(
        "update t set v = 'x' where id = 1; update t set v = 'y' where id = 1; delete from t where id = 2",
    )
    .await;
    assert_eq!(copy.lines("select id, v from t_current order by id").await, ["1|y", "3|c"]);
    site.sync("truncate t; insert into t values (9, 'z')").await;
    let expected = [
        "read,1,a",
        "read,2,b",
        "read,3,c",
        "update,1,x",
        "update,1,y",
        "delete,2,",
        "truncate,,",
        "insert,9,z",
    ];
    assert_both(&site, &copy, sql, &expected).await;

    copy.execute("delete from t where v = 'x'").await;
    resync(&site, &["lake", "copy"]).await;
    assert_both(&site, &copy, sql, &expected).await;

    site.sync("alter table t drop v; alter table t add v int; insert into t values (10, 1)").await;
    assert_both(&site, &copy, "select count(v_101), count(v) from t", &["6,1"]).await;
    resync(&site, &["shop"]).await;
    assert_eq!(copy.lines("select * from t_current order by id").await, ["9|NULL", "10|1"]);
}

#[tokio::test]
async fn history_has_the_last_changes_of_a_dropped_table() {
    let (site, copy) = both("mode: append").await;
    site.db.execute("alter table t add w int; insert into t values (4, 'last', 1)").await;
    site.run("run --once --only shop").await.exits(0);
    site.db.execute("insert into t values (5, 'unread', 2)").await;
    site.sync("drop table t").await;
    assert_both(&site, &copy, "select v from t where id > 2 order by id", &["c", "last", "unread"]).await;
    resync(&site, &["lake", "copy"]).await;
    assert_both(&site, &copy, "select count(*), sum(w) from t", &["5,3"]).await;
}

#[tokio::test]
async fn history_keeps_the_changes_before_a_fresh_copy() {
    let site = Site::new("create table t (id int primary key, n numeric(4,1)); create table bag (n int); alter table bag replica identity full; insert into t values (1, 1); insert into bag values (1)").await;
    site.configure("", &["lake: {url: ./lake, mode: append}", "soft: {url: ./soft, deletes: soft}"]);
    site.once().await.exits(0);
    for step in [
        "update t set n = 2; update bag set n = 2",
        "insert into t values (2, 5)",
        "delete from t where id = 2",
        "alter table t alter n type numeric(8,2); alter table bag add m int",
    ] {
        site.db.execute(step).await;
    }
    site.once().await.exits(1).says("history keeps its earlier values in n_101");
    for name in ["lake", "soft"] {
        site.run(&format!("approve {name} t")).await.exits(0);
    }
    site.once().await.exits(0);
    let history =
        site.ask("select _wakelog_op, id, coalesce(n, n_101) from t order by _wakelog_position").await;
    assert_eq!(
        history,
        ["read,1,1.00", "update,1,2.00", "insert,2,5.00", "delete,2,", "truncate,,", "read,1,2.00"]
    );
    let history = site.ask("select _wakelog_op, n from bag order by _wakelog_position").await;
    assert_eq!(history, ["read,1", "delete,1", "insert,2", "truncate,", "read,2"]);
    let soft = site.try_ask("soft", "select id, n, _wakelog_deleted from t order by id").await.ok().unwrap();
    assert_eq!(soft, ["1,2.00,false", "2,5.00,true"]);
}

#[tokio::test]
async fn a_narrower_type_leaves_tombstones_alone() {
    let (site, copy) = both("deletes: soft").await;
    site.sync("delete from t where id = 1").await;
    site.sync("alter table t alter v type varchar(5)").await;
    assert_both(&site, &copy, "select v from t order by id", &["a", "b", "c"]).await;
}

#[tokio::test]
async fn a_resync_mends_a_table_and_keeps_its_grants_and_views() {
    let (site, copy) = both("mode: merge").await;
    copy.execute("grant select on t to public; create view names as select v from t; update t set v = 'wrong' where id = 1; insert into t (id) values (77)").await;
    resync(&site, &["copy t"]).await;
    assert_eq!(copy.lines("select v from names order by v").await, ["a", "b", "c"]);
    assert_eq!(copy.value("select has_table_privilege('public', 't', 'select')").await, "t");
}

#[tokio::test]
async fn a_change_of_mode_is_refused() {
    let (site, _) = both("mode: append").await;
    site.configure("", &[crate::site::LAKE]);
    site.once().await.exits(1).says("mode_changed");
    assert_eq!(site.ask("select count(_wakelog_op) from t").await, ["3"]);
}
