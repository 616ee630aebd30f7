//! `check`, `setup` and `remove`.

use wakelog_model::layout::Mode;
use wakelog_model::{Finding, Severity};
use wakelog_testkit::conformance::destination::{Fixture, Table, open, owner};
use wakelog_testkit::{Postgres, Proxy};

use crate::fixture::{Place, destination};

fn codes(findings: &[Finding]) -> Vec<(Severity, &str)> {
    findings.iter().map(|finding| (finding.severity, &*finding.error.code)).collect()
}

#[tokio::test]
async fn setup_satisfies_check() {
    let server = Postgres::start().await;
    let admin = server.create_database("My Shop").await;
    admin.create_role("has nothing", "").await;
    // The second does not exist yet, and finds the first one's schema.
    for (number, role, rounds) in [(1, "has nothing", 1), (2, "it's $$new$$", 2)] {
        let destination = destination(&admin.as_role(role).url());
        for _ in 0..rounds {
            assert!(destination.check().await.iter().any(Finding::stops_everything));
            admin.psql(&destination.setup().await.unwrap()).await;
        }
        assert_eq!(destination.check().await, []);
        assert!(destination.setup().await.unwrap().starts_with("-- Nothing to do"));
        let mut table = Table::simple(number.into(), Mode::Merge);
        table.layout.name.schema = "public".into();
        destination.open(&owner(number)).await.unwrap().commit(vec![table.load(vec![])]).await.unwrap();
    }
}

#[tokio::test]
async fn check_finds_every_problem_at_once() {
    let server = Postgres::start().await;
    server.db().execute("create database old encoding 'LATIN1' template template0").await;
    let role = server.database("old").create_role("reader", "").await;
    server.db().execute("alter role reader set default_transaction_read_only = on").await;
    let (problem, warning) = (Severity::Problem, Severity::Warning);
    assert_eq!(
        codes(&destination(&role.url()).check().await),
        [
            (problem, "read_only"),
            (warning, "narrow_encoding"),
            (problem, "permission_denied"),
            (warning, "permission_denied")
        ]
    );
}

#[tokio::test]
async fn schemas_made_by_an_administrator_are_enough() {
    let place = Place::start().await;
    let prepare = "revoke create on database postgres from loader; create schema wakelog; create schema shop;
        grant usage, create on schema wakelog, shop to loader";
    place.server().db().execute(prepare).await;
    assert!(!place.destination().check().await.iter().any(Finding::stops_everything));
    place.commit(Table::simple(1, Mode::Append).load(vec![])).await;
    let removal = place.destination().remove(None, true).await;
    assert_eq!((removal.dropped.len(), removal.cause), (3, None));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let place = Place::start().await;
    open(&place).await;
    place.execute("update wakelog.owners set format = format + 1").await;
    let before = place.value("select * from wakelog.owners").await;
    assert_eq!(place.destination().open(&owner(1)).await.err().unwrap().code, "newer_format");
    assert!(codes(&place.destination().check().await).contains(&(Severity::Problem, "newer_format")));
    assert_eq!(place.value("select * from wakelog.owners").await, before);
}

#[tokio::test]
async fn an_unreachable_server_leaves_statements_that_do_the_job() {
    let place = Place::start().await;
    place.commit(Table::simple(1, Mode::Append).load(vec![])).await;
    let proxy = Proxy::to(place.port()).await;
    proxy.black_hole();
    let unreachable = destination(&format!("{}?connect_timeout=1", place.via(proxy.port()).url()));

    let removal = unreachable.remove(Some(&[owner(1)]), true).await;
    assert!(removal.dropped.is_empty() && removal.cause.is_some(), "{removal:?}");
    place.psql(&place.psql(&removal.left.join("\n")).await).await;
    assert_eq!(
        place.value("select to_regclass('shop.table_1'), count(*) from wakelog.owners").await,
        "NULL|0"
    );
    place.psql(&unreachable.remove(None, false).await.left.join("\n")).await;
    assert_eq!(place.value("select to_regnamespace('wakelog')").await, "NULL");
}

#[tokio::test]
async fn purge_never_takes_a_users_view() {
    let place = Place::start().await;
    for id in [1, 2] {
        place.commit(Table::simple(id, Mode::Merge).load(vec![])).await;
    }
    place.execute("create view shop.report as select * from shop.table_1").await;
    let removal = place.destination().remove(None, true).await;
    assert_eq!(removal.dropped, ["table shop.table_2"]);
    assert_eq!(removal.left, ["DROP TABLE \"shop\".\"table_1\" CASCADE;"]);
    assert_eq!(removal.cause.unwrap().code, "dependent_object");

    place.execute("drop view shop.report").await;
    assert_eq!(place.destination().remove(None, true).await.cause, None);
    assert_eq!(
        place.value("select to_regclass('shop.table_1'), to_regnamespace('wakelog')").await,
        "NULL|NULL"
    );
}
