use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array,
    new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat_batches, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaDataReader;
use roaring::RoaringBitmap;
use wakelog_keyed::{Blob, Encoder, Object, StoredFile, conform, decode};
use wakelog_model::{Column, FieldId, Result, Type, arrow_schema};
use wakelog_store::Store;

#[derive(Default)]
struct Counted(Bytes, AtomicU64);

#[async_trait]
impl Blob for Counted {
    fn location(&self) -> String {
        "the file".into()
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    async fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.1.fetch_add(ranges.iter().map(|range| range.end - range.start).sum(), Ordering::Relaxed);
        Ok(ranges.iter().map(|range| self.0.slice(range.start as usize..range.end as usize)).collect())
    }
}

fn schema(types: impl IntoIterator<Item = Type>) -> SchemaRef {
    let columns =
        types.into_iter().zip(0..).map(|(ty, n)| Column::new(FieldId(100 + 2 * n), format!("c{n}"), ty));
    arrow_schema(&columns.collect::<Vec<_>>())
}

/// Values that differ from row to row, and NULL in every seventh.
fn values(ty: &DataType, rows: usize) -> ArrayRef {
    let numbers = (0..rows as i64).map(|n| (n % 7 != 3).then_some(n * 7_919 % 19_999 - 9_999));
    let plain: ArrayRef = match ty {
        DataType::List(element) => {
            let offsets = OffsetBuffer::<i32>::from_lengths((0..rows).map(|n| n % 7 % 3));
            let items = values(element.data_type(), offsets[rows] as usize);
            let valid = numbers.map(|n| n.is_some()).collect();
            Arc::new(ListArray::new(element.clone(), offsets, items, Some(valid)))
        }
        DataType::Boolean => Arc::new(BooleanArray::from_iter(numbers.map(|n| n.map(|n| n > 0)))),
        DataType::Utf8 => Arc::new(StringArray::from_iter(numbers.map(|n| n.map(|n| format!("é{n:>30}"))))),
        DataType::Binary | DataType::FixedSizeBinary(_) => {
            Arc::new(BinaryArray::from_iter(numbers.map(|n| n.map(|n| i128::from(n).to_le_bytes()))))
        }
        _ => Arc::new(Int64Array::from_iter(numbers)),
    };
    cast(&plain, ty).unwrap()
}

fn batch(schema: &SchemaRef, rows: usize) -> RecordBatch {
    let columns = schema.fields().iter().map(|field| values(field.data_type(), rows));
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}

fn encode(batches: &[RecordBatch]) -> Bytes {
    let mut encoder = Encoder::new(&[FieldId(100)]);
    batches.iter().for_each(|batch| encoder.write(batch).unwrap());
    encoder.finish().unwrap()
}

/// Both readers must give these of the rows.
async fn assert_reads(file: &Bytes, all: &RecordBatch, rows: RoaringBitmap) {
    let (schema, picks) = (all.schema(), UInt32Array::from_iter_values(&rows));
    let wanted = take_record_batch(all, &picks).unwrap();
    let stored = StoredFile::open(Arc::new(Counted(file.clone(), 0.into()))).await.unwrap();
    assert!(concat_batches(&schema, &stored.read(&schema, Some(&rows)).await.unwrap()).unwrap() == wanted);
    let skip = RoaringBitmap::from_iter(0..all.num_rows() as u32) - rows;
    let decoded: Vec<_> = decode(file.clone(), &schema, &skip).unwrap().map(Result::unwrap).collect();
    assert!(concat_batches(&schema, &decoded).unwrap() == wanted);
}

#[tokio::test]
async fn every_type_comes_back_whole_or_in_part() {
    use Type::*;
    let decimals = [(9, 2), (18, 0), (38, 20)].map(|(precision, scale)| Decimal { precision, scale });
    let plain = [Int64, Bool, Int16, Float32, Float64, Text, Bytes, Uuid, Date, Time, Timestamp, TimestampTz];
    let plain = plain.into_iter().chain(decimals);
    let all = batch(&schema(plain.clone().chain(plain.map(|ty| List(Box::new(ty))))), 2_000);
    let file = encode(&[all.slice(0, 0), all.slice(0, 700), all.slice(700, 1_300)]);
    for rows in
        [(0..2_000).collect(), (0..2_000).filter(|row| row % 5 != 0).collect(), [0, 1_999].into(), [].into()]
    {
        assert_reads(&file, &all, rows).await;
    }
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let leaves = footer.file_metadata().schema_descr().columns();
    assert_eq!(leaves.iter().filter(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)).count(), 2);
}

/// The reader changes its method for many short runs, and must still step over pages that it has not fetched.
#[tokio::test]
async fn scattered_rows_around_whole_skipped_pages_are_found() {
    let all = batch(&schema([Type::Int64, Type::Text, Type::List(Box::new(Type::Text))]), 70_000);
    let rows = (0..70_000).filter(|row| row % 2 == 0 && !(15_000..45_000).contains(row));
    assert_reads(&encode(std::slice::from_ref(&all)), &all, rows.collect()).await;
}

#[tokio::test]
async fn columns_are_found_by_id_whatever_they_are_called() {
    let old = batch(&schema([Type::Int32, Type::Text, Type::Text, Type::List(Box::new(Type::Float32))]), 10);
    let column = |id, name, ty| Column::new(FieldId(id), name, ty);
    let new = arrow_schema(&[
        column(104, "c1", Type::Text),
        column(100, "number", Type::Int64),
        column(110, "c2", Type::Text),
        column(106, "c3", Type::List(Box::new(Type::Float64))),
    ]);
    let widened = |from: usize, to: usize| cast(old.column(from), new.field(to).data_type()).unwrap();
    let columns =
        vec![old.column(2).clone(), widened(0, 1), new_null_array(&DataType::Utf8, 10), widened(3, 3)];
    let wanted = RecordBatch::try_new(new.clone(), columns).unwrap();
    let file = encode(&[old]);
    assert_reads(&file, &wanted, (0..10).collect()).await;
    assert_reads(&file, &wanted.project(&[2]).unwrap(), (1..10).step_by(2).collect()).await;
}

#[test]
fn a_value_that_does_not_fit_is_an_error_and_never_null() {
    let wide = RecordBatch::try_new(schema([Type::Int64]), vec![Arc::new(Int64Array::from(vec![i64::MAX]))])
        .unwrap();
    assert!(conform(&wide, &schema([Type::Int32])).is_err());
}

#[tokio::test]
async fn one_large_value_is_read_without_the_others() {
    let noise = |seed: u64| {
        (0..1_250).flat_map(move |n| (seed << 16 | n).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes())
    };
    let large = BinaryArray::from_iter_values((0..300).map(|row| noise(row).collect::<Vec<_>>()));
    let all = RecordBatch::try_new(schema([Type::Bytes]), vec![Arc::new(large)]).unwrap();
    let blob = Arc::new(Counted(encode(std::slice::from_ref(&all)), 0.into()));
    let stored = StoredFile::open(blob.clone()).await.unwrap();
    assert!(stored.read(&all.schema(), Some(&[200].into())).await.unwrap() == [all.slice(200, 1)]);
    assert!(blob.1.load(Ordering::Relaxed) < blob.size() / 20);
}

#[tokio::test]
async fn rows_that_compress_well_are_still_read_a_few_megabytes_at_a_time() {
    let wide = BinaryArray::from_iter_values(vec![[7; 900]; 10_000]);
    let part = RecordBatch::try_new(schema([Type::Bytes]), vec![Arc::new(wide)]).unwrap();
    let file = encode(&vec![part.clone(); 9]);
    assert_eq!(ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().num_row_groups(), 2);
    let stored = StoredFile::open(Arc::new(Counted(file, 0.into()))).await.unwrap();
    let batches = stored.read(&part.schema(), Some(&(5..90_000).collect())).await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 89_995);
    assert!(batches.iter().all(|batch| batch.num_rows() < 5_000));
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::on_disk(folder.path()).unwrap();
    store.put("damaged", vec![0; 100]).await.unwrap();
    store.put("short", vec![0; 50]).await.unwrap();
    for (name, code) in [("missing", "file_missing"), ("damaged", "file_damaged"), ("short", "file_damaged")]
    {
        let object = Object { store: store.clone(), name: name.into(), size: 100 };
        let error = StoredFile::open(Arc::new(object)).await.err().unwrap();
        assert!(error.code == code && error.message.contains(&store.location(name)), "{error}");
    }
}
