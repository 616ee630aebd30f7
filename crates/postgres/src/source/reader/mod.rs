//! Reads tables by binary COPY, each call in a snapshot of its own.

mod chunks;
mod keys;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Buf;
use serde::Deserialize;
use tokio::sync::mpsc;
use wakelog_model::source::{Fence, Health, Part, Plan, ReadOutcome, SourceTable, TableReader, Values};
use wakelog_model::{Error, Result, TableName, limits};

use self::chunks::{Chunks, Leaf};
use super::catalog::{Attribute, Watch};
use super::link::{self, LONG_PATIENCE, Link, MARK, PATIENCE, json, query, query_one, within};
use super::position::Snapshot;
use super::slot::Slot;
use super::values::{Datum, Rows, crunch, malformed};
use crate::connect::{Copied, Frames, Purpose, Wire, identifier, qualified};

pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The relations that hold the rows of table `$1`.
const LEAVES: &str = "
    WITH RECURSIVE tree (oid) AS (
        SELECT $1 UNION ALL
        SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
        WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid)
    )
    SELECT c.* FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid AND relkind = 'r' OFFSET 0) c";

/// Planning these anew would take longer than reading a small table.
const STATEMENTS: &str = "
    SET plan_cache_mode = force_generic_plan;
    PREPARE shape (oid) AS SELECT pg_current_snapshot(), (
        SELECT json_build_object(
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'name', relname, 'last_column', relnatts,
            'columns', ARRAY(SELECT json_build_array(attnum, attname, atttypid::int8, atttypmod) FROM pg_attribute
                             WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'files', ARRAY(SELECT relfilenode::int8 FROM ($leaves) leaves ORDER BY oid))
        FROM pg_class WHERE oid = $1);
    PREPARE writers (oid) AS
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
        SELECT pg_current_snapshot(), ARRAY_TO_JSON(ARRAY(
            SELECT transactionid::text::int8 FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'
            AND virtualtransaction IN (
                SELECT virtualtransaction FROM locks WHERE mode = 'RowExclusiveLock'
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND relation IN (SELECT oid FROM ($leaves) leaves))));
    PREPARE sizes (oid) AS
        SELECT relfilenode::int8, coalesce(pg_relation_size(oid), 0), coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0),
            current_setting('block_size'), CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages END
        FROM ($leaves) leaves ORDER BY oid";

/// A table as a read's snapshot has it.
#[derive(Deserialize)]
struct Shape {
    #[serde(flatten)]
    name: TableName,
    last_column: u32,
    columns: Vec<(u32, String, u32, i32)>,
    files: Vec<u32>,
}

impl Shape {
    /// What a column is called now, if it is still there with the same type.
    fn name_of(&self, number: u32, attribute: &Attribute) -> Option<&String> {
        let (_, name, type_oid, modifier) =
            &self.columns[self.columns.binary_search_by_key(&number, |column| column.0).ok()?];
        ((*type_oid, *modifier) == (attribute.type_oid, attribute.modifier)).then_some(name)
    }
}

pub struct Reader {
    link: Arc<Link>,
}

impl Reader {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link }
    }

    async fn wire(&self) -> Result<Wire> {
        if let Some(wire) = self.link.take_idle() {
            return Ok(wire);
        }
        let mut wire = link::connect(&self.link.config, Purpose::Queries).await?;
        query(&mut wire, &STATEMENTS.replace("$leaves", LEAVES)).await?;
        Ok(wire)
    }

    /// Opens a transaction whose snapshot sees all that the stream has handed out. The lock comes first:
    /// a table that is truncated or rewritten after the snapshot would look empty. `None` if it is gone.
    async fn begin(
        &self,
        wire: &mut Wire,
        table: &SourceTable,
        watch: &Watch,
    ) -> Result<Option<(Snapshot, Shape)>> {
        let (unseen, mut name, mut attempt) = (self.link.unseen.lock().clone(), table.name.clone(), 0);
        let describe = format!("EXECUTE shape({})", watch.oid);
        loop {
            let lock = format!("LOCK TABLE {} IN ACCESS SHARE MODE", target(&name, watch));
            let (row, is_locked) = match query_one(
                wire,
                &format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {lock}; {describe}"),
            )
            .await
            {
                Err(error) if error.code == "table_missing" => {
                    (query_one(wire, &format!("ROLLBACK; BEGIN; {describe}")).await?, false)
                }
                row => (row?, true),
            };
            let (snapshot, shape): (Snapshot, Option<Shape>) = (row.get(0)?, json(&row, 1)?);
            let Some(shape) = shape else { return Ok(None) };
            if is_locked && shape.name == name && unseen.iter().all(|transaction| snapshot.sees(*transaction))
            {
                return Ok(Some((snapshot, shape)));
            }
            query(wire, "ROLLBACK").await?;
            link::wait_for_commits(attempt).await;
            (name, attempt) = (shape.name, attempt + 1);
        }
    }
}

#[async_trait]
impl TableReader for Reader {
    async fn plan(&self, table: &SourceTable) -> Result<Plan> {
        let (oid, mut wire) = (Watch::of(table)?.oid, self.wire().await?);
        // What a transaction wrote before the table was published is not streamed when it commits.
        let row = query_one(&mut wire, &format!("EXECUTE writers({oid})")).await?;
        let (mut snapshot, writers): (Snapshot, Vec<u32>) = (row.get(0)?, json(&row, 1)?);
        let mut attempt = 0;
        while !writers.iter().all(|writer| snapshot.sees(snapshot.widen(*writer))) {
            link::wait_for_commits(attempt).await;
            (snapshot, attempt) =
                (query_one(&mut wire, "SELECT pg_current_snapshot()").await?.get(0)?, attempt + 1);
        }
        let leaves = query(&mut wire, &format!("EXECUTE sizes({oid})"))
            .await?
            .iter()
            .map(Leaf::read)
            .collect::<Result<Vec<_>>>()?;
        let after = self.link.mark(&mut wire).await?.mark();
        self.link.keep_idle(wire);
        Chunks::plan(&leaves, table.columns.len(), after)
    }

    async fn read(
        &self,
        table: &SourceTable,
        wanted: &[usize],
        part: Part,
        sink: mpsc::Sender<Values>,
    ) -> Result<ReadOutcome> {
        let (watch, mut wire) = (Watch::of(table)?, self.wire().await?);
        let begun = self.begin(&mut wire, table, &watch).await?;
        let select = begun
            .as_ref()
            .map(|(_, shape)| select(table, &watch, shape, wanted, &part))
            .transpose()?
            .flatten();
        let Some(((snapshot, _), select)) = begun.zip(select) else {
            query(&mut wire, "ROLLBACK").await?;
            // The boundary that this brings on reports the new definition.
            self.link.mark(&mut wire).await?;
            self.link.keep_idle(wire);
            return Ok(ReadOutcome::Outdated);
        };
        within(
            PATIENCE,
            wire.start_copy(&format!("COPY ({select}) TO STDOUT (FORMAT binary); COMMIT; {MARK}")),
        )
        .await?;

        let codecs = || watch.columns.iter().map(|column| &column.codec);
        let mut copy = Copy {
            rows: Rows::new(table.columns.iter().zip(codecs()), link::holds_any_bytes(&wire)),
            forms: codecs()
                .enumerate()
                .map(|(index, codec)| wanted.contains(&index).then(|| codec.reads_binary()))
                .collect(),
        };
        let closed = |_| Error::retry("cancelled", "the rows are no longer wanted");
        loop {
            let frames = match within(LONG_PATIENCE, wire.copied()).await? {
                Copied::Data(frames) => frames,
                Copied::Oversized(_) => return Err(row_too_large()),
                Copied::Done => break,
            };
            let (bytes, full);
            bytes = frames.bytes();
            ((copy, _), full) = crunch((copy, frames), bytes, |(copy, frames)| copy.decode(frames)).await?;
            for values in full {
                sink.send(values).await.map_err(closed)?;
            }
        }
        let mark =
            self.link.expect(within(PATIENCE, wire.results()).await?.first().ok_or_else(malformed)?)?.mark();
        self.link.keep_idle(wire);
        if copy.rows.len() > 0 {
            let bytes = copy.rows.bytes();
            sink.send(crunch(copy, bytes, |copy| copy.rows.take(false)).await?.1).await.map_err(closed)?;
        }
        Ok(ReadOutcome::Done(Fence { mark, sees: Arc::new(move |transaction| snapshot.sees(transaction)) }))
    }

    async fn health(&self) -> Result<Health> {
        let mut wire = self.wire().await?;
        let slot = Slot::find(&mut wire, &self.link.slot).await?;
        self.link.keep_idle(wire);
        Ok(slot.map_or_else(Health::default, |slot| Health {
            held_bytes: Some(slot.flushed.bytes_since(slot.restart)),
            bytes_left: slot.bytes_left,
            expires_at: None,
        }))
    }
}

/// Without ONLY, the rows of tables that inherit would come too.
fn target(name: &TableName, watch: &Watch) -> String {
    format!("{}{}", if watch.is_partitioned { "" } else { "ONLY " }, qualified(name))
}

/// `None` if the table is no longer as the call expects.
fn select(
    table: &SourceTable,
    watch: &Watch,
    shape: &Shape,
    wanted: &[usize],
    part: &Part,
) -> Result<Option<String>> {
    let present = |index: usize| shape.name_of(table.columns[index].identity, &watch.columns[index]);
    let column = |index: usize| present(index).map(|name| format!("t.{}", identifier(name)));
    let is_as_defined = || {
        (&shape.name, shape.last_column) == (&table.name, watch.last_column)
            && table.columns.iter().enumerate().all(|(index, column)| present(index) == Some(&column.name))
    };
    let conditions = match part {
        Part::Whole => is_as_defined().then(|| vec!["true".to_owned()]),
        Part::Chunk(plan, chunk) => {
            Chunks::of(plan)?.condition(*chunk, &shape.files).filter(|_| is_as_defined()).map(|one| vec![one])
        }
        Part::Keys { columns, values } => {
            let key = |(index, values): (&usize, _)| {
                Some(keys::Key {
                    sql: column(*index)?,
                    column: &table.columns[*index],
                    attribute: &watch.columns[*index],
                    values,
                })
            };
            columns
                .iter()
                .zip(values)
                .map(key)
                .collect::<Option<Vec<_>>>()
                .map(|keys| keys::conditions(&keys))
                .transpose()?
        }
    };
    // A cast to text is not always what the output function prints, and a row of NULLs `IS NULL`.
    let output = |index: usize| match watch.columns[index].codec.reads_binary() {
        true => column(index),
        false => {
            column(index).map(|column| format!("CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END"))
        }
    };
    let outputs = (0..table.columns.len())
        .filter(|index| wanted.contains(index))
        .map(output)
        .collect::<Option<Vec<_>>>();
    Ok(conditions.zip(outputs).map(|(conditions, outputs)| {
        let start = format!("SELECT {} FROM {} t WHERE", outputs.join(", "), target(&shape.name, watch));
        conditions
            .iter()
            .map(|condition| format!("{start} {condition}"))
            .collect::<Vec<_>>()
            .join(" UNION ALL ")
    }))
}

fn row_too_large() -> Error {
    Error::blocked(
        "row_too_large",
        format_args!("it has a row of more than {} MiB, which is the limit", limits::ROW_BYTES >> 20),
    )
    .with_fix("`exclude` the large column, or shorten or delete that row")
}

struct Copy {
    rows: Rows,
    /// For each column that is read: whether it comes in binary.
    forms: Vec<Option<bool>>,
}

impl Copy {
    /// Returns the batches that became full. The server sends each row as one message.
    fn decode(&mut self, frames: &Frames) -> Result<Vec<Values>> {
        let mut full = Vec::new();
        for frame in frames.iter() {
            let row = if frame.starts_with(b"P") {
                frame.strip_prefix(COPY_HEADER).ok_or_else(malformed)?
            } else {
                frame
            };
            let mut fields = match row.split_first_chunk().ok_or_else(malformed)? {
                ([0xff, 0xff], _) => continue,
                (_, fields) => fields,
            };
            for (column, form) in self.forms.iter().enumerate() {
                let length = if form.is_some() { fields.try_get_i32().map_err(|_| malformed())? } else { -1 };
                let datum = match usize::try_from(length) {
                    Ok(length) => {
                        let value = fields.split_off(..length).ok_or_else(malformed)?;
                        if *form == Some(true) { Datum::Binary(value) } else { Datum::Text(value) }
                    }
                    Err(_) => Datum::Null,
                };
                self.rows.push(column, datum)?;
            }
            self.rows.end_row(row.len());
            if self.rows.bytes() >= limits::BATCH_BYTES {
                full.push(self.rows.take(true)?);
            }
        }
        Ok(full)
    }
}
