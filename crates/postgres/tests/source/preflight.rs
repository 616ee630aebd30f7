//! `check`, `setup` and `remove`, for roles with more and fewer rights.

use wakelog_model::source::{Context, Source, Wanted};
use wakelog_model::{Error, Severity};
use wakelog_testkit::Postgres;
use wakelog_testkit::conformance::source::{Fixture, Follower, context, scope};

use crate::fixture::{Shop, assert_stale, fix, on_both, problem, source};

async fn findings(source: &dyn Source, context: &Context, severity: Severity) -> Vec<Error> {
    let findings = source.check(context).await.0.into_iter();
    findings.filter(|finding| finding.severity == severity).map(|finding| finding.error).collect()
}

fn codes(errors: &[Error]) -> Vec<&str> {
    errors.iter().map(|error| &*error.code).collect()
}

#[tokio::test]
async fn setup_is_all_that_a_role_with_no_rights_needs() {
    on_both(async |shop| {
        shop.run(
            "create schema \"line\nbreak\"; create table \"line\nbreak\".t (id int primary key);
             alter table \"line\nbreak\".t enable row level security; insert into \"line\nbreak\".t values (1);
             create table \"line\nbreak\".keyless (id int);
             create table parted (id int primary key) partition by list (id);
             create table part partition of parted default; insert into parted values (1)",
        )
        .await;
        let context = Context { scope: scope(|_| Wanted::ByDefault), ..context(&shop) };
        for (role, may_create) in [("reader", false), ("creator", true)] {
            let source = source(&shop.admin().create_role(role, "").await.url());
            let context = Context { name: role.into(), ..context.clone() };
            if may_create {
                shop.admin().execute("grant create on database postgres to creator").await;
            }
            let problems = findings(&*source, &context, Severity::Problem).await;
            let publishing = if may_create { "not_published" } else { "publication_missing" };
            for code in ["replication_denied", publishing, "select_denied", "row_security", "no_replica_identity"] {
                assert!(codes(&problems).contains(&code), "{code} is not in {problems:?}");
            }
            shop.admin().psql(&source.setup(&context).await.unwrap()).await;
            assert_eq!(codes(&findings(&*source, &context, Severity::Problem).await), ["no_replica_identity"]);

            let mut follower = Follower::start(source.clone(), context.clone()).await;
            assert_eq!([follower.rows("t"), follower.rows("parted")], [["1"]; 2]);
            assert_eq!(shop.live(&mut follower, "update \"line\nbreak\".t set id = 1").await, ["t update 1"]);
            shop.live(&mut follower, &format!("create table later (id int primary key); grant select on later to {role}")).await;
            assert_eq!(problem(&follower, "later"), "not_published");
            shop.admin().execute(&fix(&follower, "later")).await;
            assert_eq!(follower.catch_up().await, ["later defined"]);
            shop.run("drop table later").await;

            let removal = source.remove(Some(&context)).await;
            assert_eq!(removal.left.len(), usize::from(!may_create), "{removal:?}");
            shop.admin().execute(&removal.left.concat()).await;
            assert_eq!(shop.admin().value("select count(*) from pg_publication").await, "0");
        }
    })
    .await;
}

#[tokio::test]
async fn an_administrators_slot_and_publication_are_used_as_they_are() {
    let shop = Shop::newest().await;
    shop.run(
        "create table t (id int primary key); create table filtered (id int primary key); create table other (id int primary key);
         create table parted (id int primary key) partition by list (id)",
    )
    .await;
    let source = source(&format!("{}?slot=given&publication=It's%20Given", shop.url));
    let context = Context { scope: scope(|_| Wanted::ByDefault), ..context(&shop) };
    assert_eq!(
        codes(&findings(&*source, &context, Severity::Problem).await),
        ["slot_missing", "publication_missing"]
    );
    shop.admin()
        .psql(
            r#"create publication "It's Given" for table anchor, t, parted, filtered where (id > 0) with (publish = 'insert');
               select pg_create_logical_replication_slot('given', 'pgoutput'); insert into t values (1);"#,
        )
        .await;
    let problems = findings(&*source, &context, Severity::Problem).await;
    assert_eq!(codes(&problems), ["publication_partial", "publication_filtered", "publication_by_partition"]);
    shop.admin().execute(problems[0].fix.as_ref().unwrap()).await;

    let mut follower = Follower::new(source.clone(), context.clone());
    assert!(follower.resume().await.iter().all(|event| !event.contains("insert")));
    assert_eq!(follower.names(), ["anchor", "filtered", "parted", "t"]);
    assert_eq!(
        shop.behind(&mut follower, "insert into t values (2); insert into filtered values (1)").await,
        ["t insert 2"]
    );
    follower.close().await;
    assert_eq!(source.remove(Some(&context)).await, Default::default());
    assert_eq!(shop.admin().value("select count(*) from pg_replication_slots, pg_publication").await, "1");
}

#[tokio::test]
async fn a_publication_of_whole_schemas_or_all_tables_serves_too() {
    let shop = Shop::newest().await;
    shop.admin().execute("create publication everything for all tables; create publication whole_schema for tables in schema public").await;
    for publication in ["everything", "whole_schema"] {
        let source = source(&format!("{}?publication={publication}", shop.url));
        let mut follower = Follower::start(source.clone(), context(&shop)).await;
        assert_eq!(
            shop.live(&mut follower, "create table t (id int primary key); insert into t values (1)").await,
            ["t defined"]
        );
        let hiding = "alter table t set unlogged; commit; insert into t values (2); alter table t set logged";
        assert_stale(&shop.behind(&mut follower, hiding).await, "t", true);
        assert_eq!(shop.live(&mut follower, "delete from t where id = 1").await, ["t delete 1"]);
        assert_eq!(source.remove(Some(&follower.context)).await.dropped.len(), 1);
        shop.run("drop table t").await;
    }
}

/// A provider is told by its roles, which are made by hand here.
#[tokio::test]
async fn every_problem_of_a_server_comes_at_once_in_its_providers_words() {
    let server = Postgres::builder()
        .set("wal_level", "replica")
        .set("max_replication_slots", "0")
        .set("synchronous_standby_names", "*");
    let shop = Shop::on(server.set("synchronous_commit", "local")).await;
    shop.admin().execute("alter role app noreplication").await;
    assert_eq!(
        codes(&findings(&*shop.source(), &context(&shop), Severity::Warning).await),
        ["wal_unlimited", "synchronous_standby"]
    );
    for (role, wal_level, replication) in [
        ("nobody", "ALTER SYSTEM SET wal_level", "ALTER ROLE \"app\" REPLICATION;"),
        ("cloudsqlsuperuser", "cloudsql.logical_decoding", "ALTER ROLE \"app\" REPLICATION;"),
        ("rds_superuser", "rds.logical_replication", "GRANT rds_replication TO \"app\";"),
        ("neon_superuser", "Neon console", "GRANT neon_superuser TO \"app\";"),
    ] {
        shop.admin().execute(&format!("create role {role}")).await;
        let problems = findings(&*shop.source(), &context(&shop), Severity::Problem).await;
        assert_eq!(codes(&problems), ["wal_level", "replication_denied", "no_free_slot"]);
        assert!(problems[0].fix.as_ref().unwrap().contains(wal_level), "{problems:?}");
        let setup = shop.source().setup(&context(&shop)).await.unwrap();
        assert!(setup.contains(wal_level) && setup.contains(replication), "{setup}");
    }
    assert_eq!(Follower::new(shop.source(), context(&shop)).open().await.unwrap_err().code, "wal_level");
    assert_eq!(shop.leftovers().await, [""; 0]);
}

#[tokio::test]
async fn a_providers_pooler_is_refused_by_its_name() {
    let shop = Shop::newest().await;
    let port = shop.admin().port();
    for host in [
        "ep-a-pooler.eu.aws.neon.tech",
        "aws-0-eu.pooler.supabase.com",
        "shop.proxy-abc.eu.rds.amazonaws.com",
    ] {
        let source = source(&format!("postgres://app@{host}:{port}/postgres?hostaddr=127.0.0.1"));
        assert_eq!(codes(&findings(&*source, &context(&shop), Severity::Problem).await), ["pooler"]);
        assert!(source.setup(&context(&shop)).await.unwrap().contains("GRANT CREATE ON DATABASE"));
    }
}

#[tokio::test]
async fn columns_that_become_text_get_a_note() {
    let shop = Shop::newest().await;
    shop.run("create table t (id int primary key, price numeric, span interval, exact numeric(10, 2))").await;
    let notes = findings(&*shop.source(), &context(&shop), Severity::Note).await;
    assert!(notes[0].fix.as_ref().unwrap().ends_with(r#"types: {"price": "decimal(38,9)"}"#), "{notes:?}");
    assert!(notes[1].message.ends_with("span (interval)"), "{notes:?}");
}

#[tokio::test]
async fn remove_by_url_spares_what_is_running_and_what_is_not_ours() {
    let mut shop = Shop::newest().await;
    shop.admin().execute("select pg_create_logical_replication_slot('wakelog_theirs', 'pgoutput')").await;
    let _running = shop.follow("").await;
    Follower::start(shop.source(), Context { name: "stopped".into(), ..context(&shop) }).await.close().await;
    let removal = shop.source().remove(None).await;
    assert_eq!((removal.dropped.len(), removal.left.len()), (2, 2), "{removal:?}");
    assert_eq!(removal.cause.unwrap().code, "slot_in_use");
    assert_eq!(shop.admin().value("select count(*) from pg_replication_slots").await, "2");

    shop.server().crash().await;
    let removal = shop.source().remove(Some(&context(&shop))).await;
    assert_eq!(removal.cause.unwrap().code, "unreachable");
    shop.server().restart().await;
    shop.admin().psql(&removal.left.concat()).await;
    assert_eq!(shop.leftovers().await, [""; 0]);
}

#[tokio::test]
async fn what_a_killed_temporary_run_left_is_swept_up() {
    let mut shop = Shop::newest().await;
    let mut follower = Follower::start(shop.source(), Context { temporary: true, ..context(&shop) }).await;
    shop.server().crash().await;
    let _ = follower.detach().stream.close().await;
    shop.server().restart().await;
    assert_eq!(shop.leftovers().await.len(), 1);
    let _permanent = shop.follow("").await;
    assert!(shop.leftovers().await.iter().all(|name| name.starts_with("wakelog_public")));
}
