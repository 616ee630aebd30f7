//! Rows that come as a Parquet file, as the log's do.

use std::sync::Arc;

use arrow::array::Int32Array;
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::StreamExt;
use roaring::RoaringBitmap;
use wakelog_keyed::{Encoder, conform, decode};
use wakelog_model::destination::{Batches, Encoded, Load, Rows, Step};
use wakelog_model::layout::{Layout, Mode};
use wakelog_model::{Column, Result, Type, arrow_schema, meta};
use wakelog_testkit::conformance::destination::Change::{Delete, Insert, Upsert};
use wakelog_testkit::conformance::destination::{Cell, Table, deliver, int, open, row, text};

use crate::fixture::{TestLake, files_in};

struct FileRows {
    file: Encoded,
    count: u64,
    schema: SchemaRef,
}

impl Rows for FileRows {
    fn count(&self) -> u64 {
        self.count
    }

    fn batches(&self) -> Result<Batches> {
        decode(self.file.bytes.clone(), &self.schema, &self.file.skip)
    }

    fn encoded(&self) -> Option<Encoded> {
        Some(self.file.clone())
    }
}

/// Turns each step's rows into a file with these columns, in which the first `skipped` come twice.
async fn as_files(mut load: Load, columns: &[Column], skipped: usize) -> (Load, Vec<Bytes>) {
    let (schema, mut files) = (load.next.layout.arrow(), Vec::new());
    let mut encode = |rows: Arc<dyn Rows>| {
        let whole = concat_batches(&schema, &rows.batches().unwrap().map(Result::unwrap).collect::<Vec<_>>())
            .unwrap();
        let picks =
            (0..whole.num_rows() as i32).flat_map(|row| vec![row; 1 + usize::from(row < skipped as i32)]);
        let whole = take_record_batch(&whole, &Int32Array::from_iter_values(picks)).unwrap();
        let mut encoder = Encoder::new(&load.next.layout.key);
        encoder.write(&conform(&whole, &arrow_schema(columns)).unwrap()).unwrap();
        let skip: RoaringBitmap = (0..skipped as u32).map(|row| row * 2).collect();
        let file = Encoded { bytes: encoder.finish().unwrap(), skip };
        files.push(file.bytes.clone());
        Arc::new(FileRows { file, count: rows.count(), schema: schema.clone() })
    };
    let steps: Vec<_> = load.steps.collect().await;
    let steps = steps.into_iter().map(|step| match step.unwrap() {
        Step::Insert(rows) => Ok(Step::Insert(encode(rows))),
        Step::Upsert(rows) => Ok(Step::Upsert(encode(rows))),
        other => Ok(other),
    });
    load.steps = futures::stream::iter(steps.collect::<Vec<_>>()).boxed();
    (load, files)
}

/// Under the source's names, and with the columns that only the log has.
fn log_columns(layout: &Layout) -> Vec<Column> {
    let renamed =
        layout.columns.iter().map(|column| Column { name: column.name.to_uppercase(), ..column.clone() });
    renamed.chain([meta::ORIGINAL, meta::OP_CODE].map(meta::column)).collect()
}

fn data_files(lake: &TestLake, table: &Table) -> Vec<Bytes> {
    let files = files_in(&lake.folder(&table.layout.name)).into_iter();
    let files = files.filter(|file| file.extension().unwrap() == "parquet");
    files.map(|file| std::fs::read(file).unwrap().into()).collect()
}

#[tokio::test]
async fn files_are_copied_byte_for_byte_and_skipped_rows_stay_hidden() {
    let lake = TestLake::new(None);
    let (mut writer, mut table) = (open(&lake).await, Table::simple(1, Mode::Merge));
    let columns = log_columns(&table.layout);
    let rows = |keys: std::ops::Range<i64>, note| keys.map(|key| row(key, note)).collect();
    for changes in [
        vec![Insert(rows(0..100, "first"))],
        vec![
            Upsert(rows(90..150, "second")),
            Delete(vec![vec![int(1)], vec![int(91)]]),
            Insert(rows(200..240, "third")),
        ],
    ] {
        let (load, files) = as_files(table.load(changes), &columns, 5).await;
        assert_eq!(writer.commit(vec![load]).await.unwrap()[&table.id], table.count());
        let stored = data_files(&lake, &table);
        assert!(files.iter().all(|file| stored.contains(file)));
        lake.assert_all_read(&table).await;
    }
    deliver(&lake, &mut *writer, &mut table, vec![Upsert(vec![row(2, "x"), row(92, "x"), row(201, "x")])])
        .await;
    lake.assert_all_read(&table).await;
}

#[tokio::test]
async fn a_file_is_copied_if_its_types_promote_and_encoded_again_if_not() {
    let decimal = |precision, scale| Type::Decimal { precision, scale };
    let list = |element| Type::List(Box::new(element));
    let lake = TestLake::new(None);
    let mut writer = open(&lake).await;
    let half = Cell::Float(0.5_f64.to_bits());
    for (id, (narrow, wide, value, is_copied)) in (1..).zip([
        (Type::Int32, Type::Int64, int(-7), true),
        (Type::Float32, Type::Float64, half, true),
        (decimal(5, 2), decimal(30, 2), int(-12_345), true),
        (list(Type::Int32), list(Type::Int64), Cell::List(vec![int(1), Cell::Null]), true),
        (Type::Int32, decimal(12, 1), int(70), false),
        (decimal(5, 2), decimal(10, 4), int(12_500), false),
        (Type::Int64, Type::Numeric, text("-7"), false),
    ]) {
        let mut table =
            Table::new(id, Mode::Merge, &[("id", Type::Int64), ("value", wide), ("later", Type::Text)], 1);
        let mut columns = log_columns(&table.layout);
        columns[1].ty = narrow;
        columns.remove(2);
        let (load, files) =
            as_files(table.load(vec![Insert(vec![vec![int(1), value, Cell::Null]])]), &columns, 0).await;
        writer.commit(vec![load]).await.unwrap();
        assert_eq!(data_files(&lake, &table) == files, is_copied, "{}", columns[1].ty);
        lake.assert_all_read(&table).await;
    }
}

#[tokio::test]
async fn a_backlog_of_small_files_is_gathered() {
    let lake = TestLake::new(None);
    let (mut writer, mut table) = (open(&lake).await, Table::simple(1, Mode::Merge));
    let columns = log_columns(&table.layout);
    let changes =
        (0..50).map(|key| Insert(vec![row(key, "a")])).chain([Upsert(vec![row(0, "b"), row(49, "b")])]);
    let (load, _) = as_files(table.load(changes.collect()), &columns, 0).await;
    writer.commit(vec![load]).await.unwrap();
    assert!(data_files(&lake, &table).len() <= 4);
    lake.assert_all_read(&table).await;
}
