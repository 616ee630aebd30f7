//! A lake as outside readers see it. No wakelog code is involved.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tools::output_async;
use crate::{Database, OrPanic, python};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reader {
    PyIceberg,
    DuckDb,
}

impl Reader {
    pub const ALL: [Self; 2] = [Self::PyIceberg, Self::DuckDb];

    /// The Python that has the readers, pyarrow and psycopg, installed if need be.
    pub fn python() -> Result<PathBuf> {
        Ok(python::environment("readers", include_str!("../python/requirements.txt"))?.join("bin/python"))
    }
}

/// A lake's folder. A table is named `schema.table`, or by its folder, `schema/table`, where the names are odd.
///
/// Every call starts Python, which takes a second or two: compare all of a test's tables in one.
pub struct Lake(PathBuf);

impl Lake {
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self(folder.as_ref().to_owned())
    }

    /// Every row as a JSON object, added columns included, in the reader's order. Booleans, integers and
    /// lists are JSON's own, floats are Python's text for them, and all else is text as PostgreSQL prints it.
    pub async fn rows(&self, reader: Reader, table: &str) -> Vec<Value> {
        self.rows_where(reader, table, "true").await
    }

    /// The rows that pass a simple SQL condition, which the reader also uses to skip files.
    pub async fn rows_where(&self, reader: Reader, table: &str, filter: &str) -> Vec<Value> {
        ask(json!({"do": "rows", "reader": reader, "folder": self.folder(table), "filter": filter})).await
    }

    /// An aggregate such as `sum(total)`, as text, computed by DuckDB. For tables too large to compare by row.
    pub async fn aggregate(&self, table: &str, expression: &str) -> String {
        ask(json!({"do": "aggregate", "folder": self.folder(table), "expression": expression})).await
    }

    /// Asserts that for every reader each table has the columns of the PostgreSQL table of the same name, and
    /// the same rows as often, with exact values.
    ///
    /// `_wakelog_*` columns are left out, but a value in `_wakelog_original` stands for its column's.
    pub async fn assert_equals(&self, source: &Database, tables: &[&str]) {
        let tables = tables.iter().map(|table| json!({"folder": self.folder(table), "table": table}));
        assert_none(compare(source, tables.collect()).await);
    }

    /// [`assert_equals`](Self::assert_equals) for pairs of a lake table and the query whose result it must hold.
    pub async fn assert_equals_queries(&self, source: &Database, pairs: &[(&str, &str)]) {
        assert_none(self.differences(source, pairs).await);
    }

    /// What [`assert_equals_queries`](Self::assert_equals_queries) would complain of: an entry for each table
    /// and reader that differs.
    pub async fn differences(&self, source: &Database, pairs: &[(&str, &str)]) -> Vec<String> {
        let tables = pairs.iter().map(|(table, query)| json!({"folder": self.folder(table), "query": query}));
        compare(source, tables.collect()).await
    }

    fn folder(&self, table: &str) -> PathBuf {
        if table.contains('/') { self.0.join(table) } else { self.0.join(table.replacen('.', "/", 1)) }
    }
}

async fn compare(source: &Database, tables: Vec<Value>) -> Vec<String> {
    assert!(!tables.is_empty(), "no tables to compare");
    ask(json!({"do": "compare", "readers": Reader::ALL, "url": source.url(), "tables": tables})).await
}

fn assert_none(differences: Vec<String>) {
    assert!(differences.is_empty(), "the lake differs from its source:\n{}", differences.join("\n"));
}

async fn ask<T: DeserializeOwned>(request: Value) -> T {
    let file = tempfile::NamedTempFile::new().or_panic();
    std::fs::write(&file, request.to_string()).or_panic();
    let mut python = Command::new(Reader::python().or_panic());
    python.args(["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/python/read_lake.py")]).arg(file.path());
    python.envs(crate::tools::OFFLINE);
    serde_json::from_str(&output_async(python).await.or_panic()).or_panic()
}
