use std::path::{Path, PathBuf};

use serde_json::Value;
use wakelog_testkit::postgres::NEWEST;
use wakelog_testkit::{Database, Outcome, Postgres, Process, Wakelog, wait_until};

pub const LAKE: &str = "lake: {url: ./lake}";
pub const APPLYING_LAKE: &str = "lake: {url: ./lake, schema_changes: apply}";

/// A source named `shop`, owned by a role that is no superuser, and a user who replicates it.
pub struct Site {
    pub server: Postgres,
    pub db: Database,
    pub wakelog: Wakelog,
}

impl Site {
    pub async fn new(sql: &str) -> Self {
        Self::on(NEWEST, sql).await
    }

    pub async fn on(version: u32, sql: &str) -> Self {
        let server = Postgres::builder().version(version).start().await;
        server.db().create_role("app", "replication").await;
        let (db, wakelog) = (database(&server, "shop").await, Wakelog::new(env!("CARGO_BIN_EXE_wakelog")));
        db.execute(sql).await;
        let site = Self { server, db, wakelog };
        site.configure("", &[LAKE]);
        site
    }

    /// Another database of the same role.
    pub async fn database(&self, name: &str) -> Database {
        database(&self.server, name).await
    }

    /// `source` is more of the source's mapping. Each destination is a line.
    pub fn configure(&self, source: &str, destinations: &[&str]) {
        let (url, destinations) = (self.db.url(), destinations.join("\n  "));
        self.wakelog.write(
            "wakelog.yaml",
            &format!("sources:\n  shop: {{url: \"{url}\", {source}}}\ndestinations:\n  {destinations}\n"),
        );
    }

    pub async fn run(&self, command: &str) -> Outcome {
        self.wakelog.run(&command.split(' ').collect::<Vec<_>>()).await
    }

    pub async fn once(&self) -> Outcome {
        self.run("run --once").await
    }

    /// Runs statements, then catches up.
    pub async fn sync(&self, sql: &str) {
        self.db.execute(sql).await;
        self.once().await.exits(0);
    }

    pub fn start(&self) -> Process {
        self.wakelog.spawn(&["run"])
    }

    pub async fn assert_lake_equals(&self, tables: &[&str]) {
        let tables: Vec<_> = tables.iter().map(|table| format!("public.{table}")).collect();
        self.wakelog
            .lake("lake")
            .assert_equals(&self.db, &tables.iter().map(String::as_str).collect::<Vec<_>>())
            .await;
    }

    /// The lake's answer as lines of CSV, without the header.
    pub async fn ask(&self, sql: &str) -> Vec<String> {
        self.try_ask("lake", sql).await.unwrap_or_else(|outcome| panic!("{sql}: {outcome}"))
    }

    pub async fn try_ask(&self, lake: &str, sql: &str) -> Result<Vec<String>, Outcome> {
        let outcome = self.wakelog.run(&["query", sql, "--in", lake, "--format", "csv"]).await;
        if outcome.status.success() {
            Ok(outcome.stdout.lines().skip(1).map(String::from).collect())
        } else {
            Err(outcome)
        }
    }

    /// Waits until the lake gives what the source does. The values must need no quotes.
    pub async fn converge(&self, sql: &str) {
        wait_until(&format!("the lake agrees on `{sql}`"), async || {
            let expected: Vec<_> = self
                .db
                .lines(sql)
                .await
                .iter()
                .map(|line| line.replace("NULL", "").replace('|', ","))
                .collect();
            let found = self.try_ask("lake", sql).await.map_err(|outcome| outcome.to_string())?;
            if found == expected { Ok(()) } else { Err(format!("{found:?} against {expected:?}")) }
        })
        .await;
    }

    /// A table's entry under a source or destination.
    pub async fn table(&self, name: &str, table: &str) -> Value {
        table_in(&self.wakelog.status().await, name, table)
    }

    pub async fn wait_for_state(&self, name: &str, table: &str, state: &str) -> Value {
        let what = format!("{table} is {state} in {name}");
        table_in(
            &self
                .wakelog
                .wait_for_status(&what, |status| table_in(status, name, table)["state"] == state)
                .await,
            name,
            table,
        )
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        files(&self.wakelog.dir().join(folder))
    }
}

/// A line for [`Site::configure`].
pub fn postgres(name: &str, db: &Database, settings: &str) -> String {
    format!("{name}: {{url: \"{}\", {settings}}}", db.url())
}

pub fn table_in(status: &Value, name: &str, table: &str) -> Value {
    let entries = ["sources", "destinations"]
        .into_iter()
        .flat_map(|kind| status[kind].as_array().into_iter().flatten());
    let mut tables = entries
        .filter(|entry| entry["name"] == name)
        .flat_map(|entry| entry["tables"].as_array().into_iter().flatten());
    tables.find(|found| found["name"] == format!("public.{table}")).cloned().unwrap_or_default()
}

async fn database(server: &Postgres, name: &str) -> Database {
    server.db().execute(&format!("create database {name} owner app")).await;
    server.database(name).execute("alter schema public owner to app").await;
    server.database(name).as_role("app")
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
