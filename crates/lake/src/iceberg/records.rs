//! The records of manifests and manifest lists.
//!
//! The `iceberg` crate has these too, but it builds and checks their schemas anew for each file, which costs more
//! than a small table's rows do.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_avro_fast::Schema;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::avro::{Record, parse};

/// The `content` of manifests and of files. A file can also hold equality deletes.
pub(crate) const DATA: i32 = 0;
pub(crate) const DELETES: i32 = 1;
/// The `status` of entries.
pub(super) const EXISTING: i32 = 0;
pub(super) const ADDED: i32 = 1;
pub(super) const DELETED: i32 = 2;

/// A record of a manifest list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub manifest_path: String,
    pub manifest_length: u64,
    pub partition_spec_id: i32,
    pub content: i32,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    // Iceberg's Java library long had other names for these.
    #[serde(alias = "added_data_files_count")]
    pub added_files_count: usize,
    #[serde(alias = "existing_data_files_count")]
    pub existing_files_count: usize,
    #[serde(alias = "deleted_data_files_count")]
    pub deleted_files_count: usize,
    pub added_rows_count: u64,
    pub existing_rows_count: u64,
    pub deleted_rows_count: u64,
    /// Tables have no partitions.
    #[serde(skip_deserializing)]
    pub partitions: Vec<()>,
    pub first_row_id: Option<u64>,
}

impl Manifest {
    pub fn live_entries(&self) -> usize {
        self.added_files_count + self.existing_files_count
    }
}

/// A record of a manifest.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub status: i32,
    pub snapshot_id: Option<i64>,
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub data_file: File,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct File {
    pub content: i32,
    pub file_path: String,
    pub file_format: String,
    pub partition: Unpartitioned,
    pub record_count: u64,
    pub file_size_in_bytes: u64,
    pub value_counts: ByColumn<u64>,
    pub null_value_counts: ByColumn<u64>,
    pub lower_bounds: ByColumn<ByteBuf>,
    pub upper_bounds: ByColumn<ByteBuf>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<u64>,
    pub content_size_in_bytes: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unpartitioned {}

pub(super) type ByColumn<T> = Option<Vec<Pair<T>>>;

#[derive(Serialize, Deserialize)]
pub(super) struct Pair<T> {
    pub key: i32,
    pub value: T,
}

impl Record for Manifest {
    fn schema() -> &'static Schema {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
            let summary = [
                required(509, "contains_null", "boolean"),
                optional(518, "contains_nan", "boolean"),
                optional(510, "lower_bound", "bytes"),
                optional(511, "upper_bound", "bytes"),
            ];
            let fields = [
                required(500, "manifest_path", "string"),
                required(501, "manifest_length", "long"),
                required(502, "partition_spec_id", "int"),
                required(517, "content", "int"),
                required(515, "sequence_number", "long"),
                required(516, "min_sequence_number", "long"),
                required(503, "added_snapshot_id", "long"),
                required(504, "added_files_count", "int"),
                required(505, "existing_files_count", "int"),
                required(506, "deleted_files_count", "int"),
                required(512, "added_rows_count", "long"),
                required(513, "existing_rows_count", "long"),
                required(514, "deleted_rows_count", "long"),
                optional(507, "partitions", list(508, record("r508", &summary))),
                optional(519, "key_metadata", "bytes"),
                optional(520, "first_row_id", "long"),
            ];
            parse(&record("manifest_file", &fields))
        });
        &SCHEMA
    }
}

impl Record for Entry {
    fn schema() -> &'static Schema {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
            let file = [
                required(134, "content", "int"),
                required(100, "file_path", "string"),
                required(101, "file_format", "string"),
                required(102, "partition", record("r102", &[])),
                required(103, "record_count", "long"),
                required(104, "file_size_in_bytes", "long"),
                optional(108, "column_sizes", by_column(117, "long")),
                optional(109, "value_counts", by_column(119, "long")),
                optional(110, "null_value_counts", by_column(121, "long")),
                optional(137, "nan_value_counts", by_column(138, "long")),
                optional(125, "lower_bounds", by_column(126, "bytes")),
                optional(128, "upper_bounds", by_column(129, "bytes")),
                optional(131, "key_metadata", "bytes"),
                optional(132, "split_offsets", list(133, "long".into())),
                optional(135, "equality_ids", list(136, "int".into())),
                optional(140, "sort_order_id", "int"),
                optional(142, "first_row_id", "long"),
                optional(143, "referenced_data_file", "string"),
                optional(144, "content_offset", "long"),
                optional(145, "content_size_in_bytes", "long"),
            ];
            let fields = [
                required(0, "status", "int"),
                optional(1, "snapshot_id", "long"),
                optional(3, "sequence_number", "long"),
                optional(4, "file_sequence_number", "long"),
                required(2, "data_file", record("r2", &file)),
            ];
            parse(&record("manifest_entry", &fields))
        });
        &SCHEMA
    }
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn required(id: i32, name: &str, ty: impl Serialize) -> Value {
    json!({"name": name, "type": ty, "field-id": id})
}

fn optional(id: i32, name: &str, ty: impl Serialize) -> Value {
    json!({"name": name, "type": ["null", ty], "default": null, "field-id": id})
}

fn list(element_id: i32, items: Value) -> Value {
    json!({"type": "array", "items": items, "element-id": element_id})
}

/// Avro's own maps have only text for keys.
fn by_column(key_id: i32, value: &str) -> Value {
    let fields = [required(key_id, "key", "int"), required(key_id + 1, "value", value)];
    json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), &fields)})
}
