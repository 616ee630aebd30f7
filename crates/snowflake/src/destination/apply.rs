//! The statements that take one table's staged rows into it.

use wakelog_model::layout::{Layout, Mode};
use wakelog_model::meta::{CHANGED_AT, DELETED, POSITION};
use wakelog_model::{Error, Result, Type};
use wakelog_sql::{Dialect, added, dml, list};

use super::books::Record;
use super::bounds::KeyFacts;
use super::dialect::Snowflake;
use super::staging::{Files, Part, Staged};
use super::wire::{REMOVES, STEP};
use crate::client::{Row, Session, identifier, literal};

pub struct Applier<'a> {
    pub session: &'a Session,
    /// Where the commit's files are.
    pub folder: &'a str,
    pub load: &'a Staged,
    /// Under the name that the table has for now.
    pub layout: &'a Layout,
    /// Its count of rows is kept up.
    pub record: &'a mut Record,
    pub query_ids: Vec<String>,
}

impl Applier<'_> {
    pub async fn apply(&mut self) -> Result<()> {
        let (dialect, layout) = (self.record.dialect, self.layout);
        for part in &self.load.parts {
            match part {
                Part::Clear(stamp) if layout.mode == Mode::SoftDelete => {
                    self.run(dml::mark_all(&dialect, layout, *stamp)).await?;
                }
                Part::Clear(_) => {
                    self.run(dml::delete_all(&dialect, layout)).await?;
                    self.record.rows = 0;
                }
                Part::Copy { files, has_empty_text } => self.copy(files, *has_empty_text).await?,
                Part::Merge { files, keys, upserts, deletes } => {
                    let changes = Changes::new(self, files, keys)?;
                    for statement in changes.statements(*upserts, *deletes, self.record.repeats_keys) {
                        self.run(statement).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn run(&mut self, statement: String) -> Result<Vec<Row>> {
        let answer = self.session.run(&statement).await?;
        self.query_ids.push(answer.query_id.clone());
        let rows = answer.rows().await?;
        for row in &rows {
            let added = row.count("number of rows inserted") + row.count("rows_loaded");
            self.record.rows = (self.record.rows + added).saturating_sub(row.count("number of rows deleted"));
        }
        Ok(rows)
    }

    fn path(&self, files: &Files) -> String {
        literal(&format!("{}{}", self.folder, files.prefix))
    }

    async fn copy(&mut self, files: &Files, has_empty_text: bool) -> Result<()> {
        let (dialect, columns) = (self.record.dialect, &self.layout.columns);
        let (table, path) = (dialect.table(&self.layout.name), self.path(files));
        let statement = if !has_empty_text && columns.iter().all(|column| dialect.loads_as_is(&column.ty)) {
            format!("COPY INTO {table} FROM {path} MATCH_BY_COLUMN_NAME = CASE_SENSITIVE")
        } else {
            let values = list(columns.iter().map(|column| dialect.staged(&column.name, &column.ty)));
            format!("COPY INTO {table} ({}) FROM (SELECT {values} FROM {path})", dialect.names(columns))
        };
        let results = self.run(statement + " ON_ERROR = ABORT_STATEMENT").await?;
        match results.iter().map(|file| file.count("rows_loaded")).sum::<u64>() {
            loaded if loaded == files.rows => Ok(()),
            loaded => Err(Error::retry(
                "load_incomplete",
                format_args!("COPY loaded {loaded} rows of {}", files.rows),
            )),
        }
    }
}

/// The pieces of SQL for a part that upserts and deletes.
struct Changes<'a> {
    dialect: Snowflake,
    layout: &'a Layout,
    /// A query for all staged rows.
    rows: String,
    key: String,
    on: String,
    may_repeat: bool,
}

impl<'a> Changes<'a> {
    fn new(applier: &Applier<'a>, files: &Files, keys: &KeyFacts) -> Result<Self> {
        let (dialect, layout) = (applier.record.dialect, applier.layout);
        let own = layout.columns.iter().map(|column| (column.name.as_str(), &column.ty));
        let values = own
            .chain([(STEP, &Type::Int32), (REMOVES, &Type::Bool)])
            .map(|(name, ty)| format!("{} AS {}", dialect.staged(name, ty), identifier(name)));
        let key: Vec<_> = applier.load.match_on.iter().filter_map(|id| layout.column(*id)).collect();
        let equals = if layout.nullable_key { "IS NOT DISTINCT FROM" } else { "=" };
        let matches = key.iter().map(|column| format!("t.{0} {equals} s.{0}", identifier(&column.name)));
        Ok(Self {
            rows: format!("SELECT {} FROM {}", list(values), applier.path(files)),
            on: matches.chain(keys.conditions(&dialect)?).collect::<Vec<_>>().join(" AND "),
            key: dialect.names(key),
            may_repeat: keys.may_repeat(),
            dialect,
            layout,
        })
    }

    /// Each key's first row in this order. Snowflake would insert two rows of one key without complaint.
    fn first_of_each(&self, rows: &str, order: &str) -> String {
        let position = added(&self.dialect, self.layout, POSITION);
        let number =
            format!("ROW_NUMBER() OVER (PARTITION BY {} ORDER BY {order}, {position} DESC)", self.key);
        match self.may_repeat {
            true => format!("SELECT * FROM ({rows}) QUALIFY {number} = 1"),
            false => rows.to_owned(),
        }
    }

    fn statements(&self, upserts: bool, deletes: bool, table_repeats_keys: bool) -> Vec<String> {
        let Self { dialect, layout, rows, key, on, .. } = self;
        let [step, removes] = [STEP, REMOVES].map(identifier);
        if layout.mode != Mode::SoftDelete {
            return vec![self.merge(&self.first_of_each(rows, &format!("{step} DESC")), upserts, deletes)];
        }
        let mut statements = Vec::new();
        if table_repeats_keys && upserts {
            statements.push(dml::delete(
                dialect,
                layout,
                &format!("SELECT * FROM ({rows}) WHERE NOT {removes}"),
                on,
            ));
        }
        // A marked row has the values of its last upsert, and the stamp of the first delete after that.
        let order = format!("{removes}, CASE WHEN {removes} THEN {step} ELSE -{step} END");
        statements.push(self.merge(&self.first_of_each(rows, &order), upserts, deletes));
        if self.may_repeat && upserts && deletes {
            let last_upsert =
                format!("MAX(CASE WHEN NOT {removes} THEN {step} END) OVER (PARTITION BY {key})");
            let later = format!("SELECT * FROM ({rows}) QUALIFY {step} > {last_upsert}");
            statements.push(dml::mark(dialect, layout, &self.first_of_each(&later, &step), on));
        }
        statements
    }

    fn merge(&self, rows: &str, upserts: bool, deletes: bool) -> String {
        let Self { dialect, layout, on, .. } = self;
        let removes = format!("s.{}", identifier(REMOVES));
        let mut statement =
            format!("MERGE INTO {} AS t USING ({rows}) AS s ON {on}", dialect.table(&layout.name));
        if deletes && layout.mode == Mode::SoftDelete {
            let [position, changed_at, deleted] =
                [POSITION, CHANGED_AT, DELETED].map(|id| added(dialect, layout, id));
            statement += &format!(
                " WHEN MATCHED AND {removes} AND NOT t.{deleted} THEN UPDATE SET {deleted} = TRUE, \
                 {position} = s.{position}, {changed_at} = s.{changed_at}"
            );
        } else if deletes {
            statement += &format!(" WHEN MATCHED AND {removes} THEN DELETE");
        }
        if upserts {
            let names = || layout.columns.iter().map(|column| identifier(&column.name));
            statement += &format!(
                " WHEN MATCHED AND NOT {removes} THEN UPDATE SET {} \
                 WHEN NOT MATCHED AND NOT {removes} THEN INSERT ({}) VALUES ({})",
                list(names().map(|name| format!("{name} = s.{name}"))),
                list(names()),
                list(names().map(|name| format!("s.{name}"))),
            );
        }
        statement
    }
}
