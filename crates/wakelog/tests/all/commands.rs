//! What the tests of the commands share.

use std::path::Path;

use serde_json::Value;
use wakelog_testkit::{Database, Outcome, Postgres, Wakelog};

/// Slots and publications.
pub const FOOTPRINT: &str =
    "select (select count(*) from pg_replication_slots), (select count(*) from pg_publication)";

/// A server that asks for passwords, with two small tables, and a user in an empty folder.
pub struct Shop {
    pub server: Postgres,
    pub db: Database,
    pub wakelog: Wakelog,
}

pub fn user() -> Wakelog {
    Wakelog::new(env!("CARGO_BIN_EXE_wakelog"))
}

impl Shop {
    pub async fn open() -> Self {
        let server = Postgres::builder().scram().start().await;
        let db = server.create_database("shop").await;
        db.execute(
            "create table orders (id int primary key, status text);
             insert into orders values (1, 'new'), (2, 'paid'), (3, 'paid');
             create table users (id int primary key, email text);
             insert into users values (1, 'ann@example.com')",
        )
        .await;
        Self { server, db, wakelog: user() }
    }

    /// Runs a command whose words have no spaces. `URL` stands for the shop's.
    pub async fn run(&self, words: &str) -> Outcome {
        let url = self.db.url();
        let words: Vec<_> = words.split(' ').map(|word| if word == "URL" { &url } else { word }).collect();
        let outcome = self.wakelog.run(&words).await;
        assert!(!outcome.to_string().contains("s3cret"), "a password was printed: {outcome}");
        outcome
    }

    /// Writes wakelog.yaml with the source `shop`, followed by `rest`.
    pub fn configure(&self, rest: &str) {
        self.wakelog.write("wakelog.yaml", &format!("sources:\n  shop:\n    url: {}\n{rest}", self.db.url()));
    }

    /// In the only lake.
    pub async fn count(&self, table: &str) -> u64 {
        self.wakelog.query(&format!("select count(*) as n from {table}")).await[0]["n"].as_u64().unwrap()
    }

    /// The entry of `status --json` for a table of a source or destination.
    pub async fn table(&self, name: &str, table: &str) -> Value {
        named(&entry(&self.wakelog.status().await, name)["tables"], table)
    }
}

/// A source or destination, or null.
pub fn entry(status: &Value, name: &str) -> Value {
    let source = named(&status["sources"], name);
    if source.is_null() { named(&status["destinations"], name) } else { source }
}

fn named(list: &Value, name: &str) -> Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).cloned().unwrap_or_default()
}

pub fn any_file_holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| any_file_holds(&entry.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text),
    }
}
