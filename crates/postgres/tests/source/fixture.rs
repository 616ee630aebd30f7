//! A schema with an owner who is no superuser.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tokio_postgres::{Client, NoTls};
use wakelog_model::Clock;
use wakelog_model::connector::Endpoint;
use wakelog_model::source::Source;
use wakelog_postgres::connect::{Config, Purpose, literal};
use wakelog_testkit::conformance::source::{ANCHOR, Fixture, Follower, Write, follow};
use wakelog_testkit::postgres::{Builder, NEWEST, OLDEST};
use wakelog_testkit::{Database, Postgres};

pub fn source(url: &str) -> Arc<dyn Source> {
    wakelog_postgres::connector().source.unwrap()(&Endpoint::new(url, "."), &Clock::system()).unwrap()
}

/// Runs a case on the oldest and the newest server.
pub async fn on_both(case: impl AsyncFn(Shop)) {
    for version in [OLDEST, NEWEST] {
        eprintln!("on PostgreSQL {version}");
        case(Shop::start(version).await).await;
    }
}

pub struct Shop {
    pub url: String,
    schema: String,
    server: Option<Postgres>,
}

impl Shop {
    pub async fn newest() -> Self {
        Self::start(NEWEST).await
    }

    pub async fn start(version: u32) -> Self {
        Self::on(Postgres::builder().version(version)).await
    }

    pub async fn on(server: Builder) -> Self {
        let server = server.start().await;
        let url = server.db().create_role("app", "replication").await.url();
        server
            .db()
            .execute("grant create on database postgres to app; grant all on schema public to app")
            .await;
        let shop = Self { url, schema: "public".into(), server: Some(server) };
        shop.create_table(ANCHOR).await;
        shop
    }

    pub async fn for_conformance() -> Self {
        let Ok(url) = std::env::var("WAKELOG_TEST_POSTGRES_URL") else { return Self::newest().await };
        let shop = Self { url, schema: format!("conformance_{:08x}", fastrand::u32(..)), server: None };
        shop.run(&format!("create schema {}", shop.schema)).await;
        shop.create_table(ANCHOR).await;
        shop
    }

    pub fn server(&mut self) -> &mut Postgres {
        self.server.as_mut().unwrap()
    }

    pub fn major(&self) -> u32 {
        self.server.as_ref().unwrap().major()
    }

    /// As the superuser.
    pub fn admin(&self) -> Database {
        self.server.as_ref().unwrap().db()
    }

    pub async fn connect(&self) -> Client {
        let client = match self.server {
            Some(_) => {
                let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
                tokio::spawn(connection);
                client
            }
            // Only this login knows TLS.
            None => Config::parse(&Endpoint::new(&self.url, ".")).unwrap().client().await.unwrap(),
        };
        client.batch_execute(&format!("set search_path = {}", self.schema)).await.unwrap();
        client
    }

    /// As the owner, in one transaction.
    pub async fn run(&self, sql: &str) {
        self.connect()
            .await
            .batch_execute(sql)
            .await
            .unwrap_or_else(|error| panic!("{error:?} from {sql:.300}"));
    }

    /// Sets tables up, then starts a source and copies them.
    pub async fn follow(&self, sql: &str) -> Follower {
        self.run(sql).await;
        follow(self).await
    }

    /// Runs statements, and returns the events that they bring.
    pub async fn live(&self, follower: &mut Follower, sql: &str) -> Vec<String> {
        self.run(sql).await;
        follower.catch_up().await
    }

    /// The same, while no session is open.
    pub async fn behind(&self, follower: &mut Follower, sql: &str) -> Vec<String> {
        follower.close().await;
        self.run(sql).await;
        follower.resume().await
    }

    /// For tables of integers and text.
    pub async fn assert_same(&self, follower: &Follower, table: &str) {
        let mut rows = self.admin().lines(&format!("select * from {table}")).await;
        rows.sort();
        assert_eq!(follower.rows(table), rows, "rows of {table}");
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if self.server.is_some() {
            return;
        }
        let (url, sql) = (Endpoint::new(&self.url, "."), format!("drop schema {} cascade", self.schema));
        let dropping = async move { Config::parse(&url)?.wire(Purpose::Queries).await?.query(&sql).await };
        let _ = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(dropping)).join();
    }
}

#[async_trait]
impl Fixture for Shop {
    fn source(&self) -> Arc<dyn Source> {
        source(&self.url)
    }

    fn schema(&self) -> String {
        self.schema.clone()
    }

    async fn create_table(&self, table: &str) {
        self.run(&format!("create table {table} (id bigint primary key, value text)")).await;
    }

    async fn drop_table(&self, table: &str) {
        self.run(&format!("drop table {table}")).await;
    }

    async fn add_column(&self, table: &str) {
        self.run(&format!("alter table {table} add extra text")).await;
    }

    async fn commit(&self, writes: &[Write]) {
        let value = |value: &Option<String>| value.as_deref().map_or("null".into(), literal);
        let statement = |write: &Write| match write {
            Write::Insert(table, id, new) => {
                format!("insert into {table} (id, value) values ({id}, {});", value(new))
            }
            Write::Update(table, id, new) => {
                format!("update {table} set value = {} where id = {id};", value(new))
            }
            Write::ChangeKey(table, id, new) => format!("update {table} set id = {new} where id = {id};"),
            Write::Delete(table, id) => format!("delete from {table} where id = {id};"),
        };
        self.run(&writes.iter().map(statement).collect::<String>()).await;
    }

    async fn fill(&self, table: &str, ids: Range<i64>) {
        self.run(&format!(
            "insert into {table} select generate_series({}, {}), 'bulk'",
            ids.start,
            ids.end - 1
        ))
        .await;
    }

    async fn lose_changes(&self) {
        let slots = format!("pg_replication_slots where slot_name like 'wakelog_{}%'", self.schema);
        self.run(&format!("select pg_drop_replication_slot(slot_name) from {slots}")).await;
    }

    async fn leftovers(&self) -> Vec<String> {
        let sql = "select name::text from (select slot_name from pg_replication_slots union all select pubname from pg_publication) made (name)
                   where name ~ ('^wakelog_(temporary|' || $1 || ')')";
        self.connect().await.query(sql, &[&self.schema]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }
}

/// An expression for text that is stored out of line.
pub const LARGE: &str = "(select string_agg(md5(n::text), '') from generate_series(1, 300) n)";

/// The code of what blocks a table, or nothing.
pub fn problem(follower: &Follower, table: &str) -> String {
    follower.table(table).problem.map(|problem| problem.code.into()).unwrap_or_default()
}

pub fn fix(follower: &Follower, table: &str) -> String {
    follower.table(table).problem.unwrap().fix.unwrap()
}

#[track_caller]
pub fn assert_stale(events: &[String], table: &str, is_stale: bool) {
    assert_eq!(events.contains(&format!("{table} stale")), is_stale, "{events:?}");
}
