//! Tables of a key and a value, and a plain map to hold them against.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int32Type, Int64Type};
use tempfile::TempDir;
use wakelog_keyed::decode;
use wakelog_log::{Commit, Log, Novelty, Segment, Shape, Table, Writer};
use wakelog_model::meta::Op;
use wakelog_model::source::{Cursor, SourceKey, SourceTable, TableIdentity};
use wakelog_model::{Clock, Column, FieldId, TableId, TableName, Type, meta};
use wakelog_store::Store;

/// Key, value and operation.
pub type Row = (i64, i64, i32);

pub const INSERT: i32 = Op::Insert as i32;
pub const DELETE: i32 = Op::Delete as i32;

pub fn temporary() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::on_disk(folder.path()).unwrap();
    (folder, store)
}

pub async fn take_over(store: &Store) -> Writer {
    Writer::take_over(Log::new(store), Clock::system()).await.unwrap()
}

pub fn table(id: u32) -> Table {
    let source = SourceTable {
        identity: TableIdentity(id.to_string().into()),
        name: TableName::new("public", format!("t{id}")),
        columns: Vec::new(),
        key: SourceKey::Unique(vec![0]),
        whole_old_rows: false,
        problem: None,
        watch: Default::default(),
    };
    let columns =
        vec![Column::new(FieldId(100), "id", Type::Int64), Column::new(FieldId(101), "value", Type::Int64)];
    Table { generation: 1, columns, key: vec![FieldId(100)], ..Table::new(TableId(id), source) }
}

pub fn segment(rows: &[Row]) -> Segment {
    let (shape, zeros) = (Shape::of(&table(1)), vec![0; rows.len()]);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))),
        Arc::new(StringArray::new_null(rows.len())),
        Arc::new(Int64Array::from(zeros.clone())),
        Arc::new(TimestampMicrosecondArray::from(zeros).with_data_type(Type::TimestampTz.arrow())),
        Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.2))),
    ];
    let batch = RecordBatch::try_new(shape.schema.clone(), columns).unwrap();
    shape.encode([batch], Novelty::Unknown).unwrap().unwrap()
}

/// It also defines the table, if the log lacks it.
pub fn commit(writer: &Writer, id: u32, cursor: i64, segments: Vec<Segment>) -> Commit {
    let is_new = !writer.state().tables.contains_key(&TableId(id));
    Commit {
        cursor: Some(Cursor(cursor.into())),
        tables: is_new.then(|| Arc::new(table(id))).into_iter().collect(),
        segments: BTreeMap::from([(TableId(id), segments)]),
        settled: true,
        ..Commit::default()
    }
}

/// A table's changes since it was last emptied, as a new process finds them.
pub async fn logged(store: &Store, id: u32) -> Vec<Row> {
    let (log, shape, mut rows) = (Log::new(store), Shape::of(&table(id)), Vec::new());
    let state = log.state().await.unwrap().unwrap();
    for file in log.segments(&state, TableId(id)).await.unwrap().iter().filter_map(Segment::file) {
        for batch in decode(log.fetch(file).await.unwrap(), &shape.schema, &file.skip).unwrap() {
            let batch = batch.unwrap();
            let [keys, values] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>());
            let ops = Shape::added(&batch, meta::OP_CODE).as_primitive::<Int32Type>();
            rows.extend((0..batch.num_rows()).map(|at| (keys.value(at), values.value(at), ops.value(at))));
        }
    }
    rows
}

pub fn apply(map: &mut BTreeMap<i64, i64>, (key, value, op): Row) {
    match op {
        DELETE => map.remove(&key),
        _ => map.insert(key, value),
    };
}

/// Makes a change that a source could have made to `map`.
pub fn change(map: &mut BTreeMap<i64, i64>, keys: i64, random: &mut fastrand::Rng) -> Row {
    let key = random.i64(0..keys);
    let op = match map.contains_key(&key) {
        false => INSERT,
        true if random.bool() => DELETE,
        true => Op::Update as i32,
    };
    let row = (key, random.i64(..), op);
    apply(map, row);
    row
}
