//! A table's metadata file. The `iceberg` crate's builder is not used for it, because that numbers
//! fields anew and reads the system's clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakelog_model::Result;
use wakelog_model::layout::Layout;

use super::schema_of;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Metadata {
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    last_column_id: i32,
    /// The last is the current one, as with `snapshots`.
    schemas: Vec<Arc<Schema>>,
    pub next_row_id: u64,
    pub properties: BTreeMap<String, String>,
    pub snapshots: Vec<Snapshot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: BTreeMap<String, String>,
    pub schema_id: i32,
    pub first_row_id: u64,
    pub added_rows: u64,
}

impl Metadata {
    pub fn new(location: String) -> Self {
        Self {
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: 0,
            schemas: Vec::new(),
            next_row_id: 0,
            properties: BTreeMap::new(),
            snapshots: Vec::new(),
        }
    }

    /// Makes the layout's columns the current schema, and returns that.
    pub fn adopt_schema(&mut self, layout: &Layout) -> Result<Arc<Schema>> {
        let current = self.schemas.last();
        let schema = Arc::new(schema_of(layout, current.map_or(0, |schema| schema.schema_id() + 1))?);
        if let Some(current) = current.filter(|current| current.as_struct() == schema.as_struct()) {
            return Ok(current.clone());
        }
        self.last_column_id = self.last_column_id.max(schema.highest_field_id());
        self.schemas.push(schema.clone());
        Ok(schema)
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) {
        self.last_sequence_number = snapshot.sequence_number;
        self.next_row_id += snapshot.added_rows;
        self.snapshots.push(snapshot);
    }

    /// How many of the oldest snapshots had been replaced by this time.
    pub fn replaced_by(&self, ms: i64) -> usize {
        self.snapshots.iter().skip(1).take_while(|next| next.timestamp_ms <= ms).count()
    }

    /// Forgets the oldest snapshots, and the schemas that only they had.
    pub fn expire(&mut self, count: usize) {
        self.snapshots.drain(..count);
        let snapshots = &self.snapshots;
        self.schemas.retain(|schema| snapshots.iter().any(|kept| kept.schema_id == schema.schema_id()));
    }

    /// With the fields that follow from the others, or that never change.
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            derived: Value,
            #[serde(flatten)]
            held: &'a Metadata,
        }
        let current = self.snapshots.last().map(|snapshot| snapshot.snapshot_id);
        let log = self.snapshots.iter().map(
            |snapshot| json!({"snapshot-id": snapshot.snapshot_id, "timestamp-ms": snapshot.timestamp_ms}),
        );
        let derived = json!({
            "format-version": 3,
            "current-schema-id": self.schemas.last().map(|schema| schema.schema_id()),
            "current-snapshot-id": current,
            "refs": {"main": {"snapshot-id": current, "type": "branch"}},
            "snapshot-log": log.collect::<Vec<_>>(),
            "metadata-log": [],
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "default-spec-id": 0,
            "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
        });
        serde_json::to_vec(&Whole { derived, held: self })
    }
}
