//! The wakelog binary, driven as a user would.
//!
//! ```ignore
//! let wakelog = Wakelog::new(env!("CARGO_BIN_EXE_wakelog"));
//! wakelog.run(&["run", &db.url(), "./lake", "--once"]).await.exits(0);
//! wakelog.lake("lake").assert_equals(&db, &["public.orders"]).await;
//! ```

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde_json::Value;
use tempfile::TempDir;

use crate::tools::{OFFLINE, forget_variables};
use crate::{Lake, OrPanic, Outcome, Process, wait_until};

/// A user with an empty working folder and a home of their own, and so their own master key.
pub struct Wakelog {
    binary: PathBuf,
    root: TempDir,
    env: Vec<(String, String)>,
}

impl Wakelog {
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("wakelog-user-").tempdir().or_panic();
        for folder in ["work", "home"] {
            std::fs::create_dir(root.path().join(folder)).or_panic();
        }
        Self { binary: std::path::absolute(binary).or_panic(), root, env: Vec::new() }
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The folder that commands run in.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("work")
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Writes a file in the working folder, such as `wakelog.yaml`.
    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.dir().join(name), text).or_panic();
    }

    /// The lake in this subfolder of the working folder.
    pub fn lake(&self, folder: &str) -> Lake {
        Lake::at(self.dir().join(folder))
    }

    /// For a command that needs adjusting before [`Process::spawn`].
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        forget_variables(&mut command, &["WAKELOG_", "PG", "AWS_", "XDG_", "RUST_LOG"]);
        command.args(args).current_dir(self.dir()).env("HOME", self.home());
        command.envs(OFFLINE).envs(self.env.iter().cloned());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args))
    }

    /// Runs a command to its end, whatever its exit status.
    pub async fn run(&self, args: &[&str]) -> Outcome {
        self.spawn(args).wait().await
    }

    /// `status --json`, whether or not all is well.
    pub async fn status(&self) -> Value {
        let outcome = self.run(&["status", "--json"]).await;
        serde_json::from_str(&outcome.stdout).with_context(|| format!("no status: {outcome}")).or_panic()
    }

    /// `query --format json`: an object for each row.
    pub async fn query(&self, sql: &str) -> Vec<Value> {
        self.try_query(sql).await.unwrap_or_else(|outcome| panic!("{sql}: {outcome}"))
    }

    /// For a query that may fail, as on a table that has not landed yet.
    pub async fn try_query(&self, sql: &str) -> Result<Vec<Value>, String> {
        let outcome = self.run(&["query", sql, "--format", "json"]).await;
        let rows = outcome.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>();
        rows.ok().filter(|_| outcome.status.success()).ok_or_else(|| outcome.to_string())
    }

    /// Waits for a status that `wanted` accepts, and returns it.
    pub async fn wait_for_status(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_until(what, async || {
            let outcome = self.run(&["status", "--json"]).await;
            serde_json::from_str(&outcome.stdout).ok().filter(&wanted).ok_or(outcome)
        })
        .await
    }

    /// Waits until a query gives exactly these rows.
    pub async fn wait_for_rows(&self, sql: &str, expected: &[Value]) {
        wait_until(&format!("`{sql}` gives {}", Value::from(expected)), async || {
            let rows = self.try_query(sql).await?;
            if rows == expected { Ok(()) } else { Err(Value::from(rows).to_string()) }
        })
        .await;
    }
}
