//! A table's metadata file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakelog_model::Result;
use wakelog_model::layout::Layout;

use super::Schema;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    last_column_id: i32,
    /// The last is the current one, as with `snapshots`.
    schemas: Vec<Arc<Schema>>,
    /// Rows have IDs from format version 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<u64>,
    pub properties: BTreeMap<String, String>,
    pub snapshots: Vec<Snapshot>,
    /// The parent of the next snapshot, if that has to follow another program's commit.
    #[serde(skip)]
    pub outside_parent: Option<Option<i64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<u64>,
}

impl Metadata {
    pub fn new(location: String, format_version: u8) -> Self {
        Self {
            format_version,
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: 0,
            schemas: Vec::new(),
            next_row_id: (format_version >= 3).then_some(0),
            properties: BTreeMap::new(),
            snapshots: Vec::new(),
            outside_parent: None,
        }
    }

    /// Returns whether that is another version. Every manifest and delete file must then be written again.
    pub fn convert(&mut self, format_version: u8) -> bool {
        self.next_row_id = (format_version >= 3).then_some(self.next_row_id.unwrap_or(0));
        let is_other = std::mem::replace(&mut self.format_version, format_version) != format_version;
        if is_other {
            self.outside_parent = Some(None);
        }
        is_other
    }

    /// Makes the next snapshot one that a catalog takes after what others have committed to it.
    pub fn follow(&mut self, parent: Option<i64>, last_sequence_number: i64, next_row_id: Option<u64>) {
        self.last_sequence_number = self.last_sequence_number.max(last_sequence_number);
        (self.next_row_id, self.outside_parent) = (self.next_row_id.max(next_row_id), Some(parent));
    }

    pub fn schema(&self) -> &Schema {
        self.schemas.last().expect("a table has had a schema since its first version")
    }

    /// Makes the layout's columns the current schema, and returns that.
    pub fn adopt_schema(&mut self, layout: &Layout) -> Result<Arc<Schema>> {
        let current = self.schemas.last();
        let schema = Arc::new(Schema::of(layout, current.map_or(0, |schema| schema.schema_id + 1))?);
        if let Some(current) = current.filter(|current| current.has_columns_of(&schema)) {
            return Ok(current.clone());
        }
        self.last_column_id = self.last_column_id.max(schema.highest_field_id());
        self.schemas.push(schema.clone());
        Ok(schema)
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) {
        self.last_sequence_number = snapshot.sequence_number;
        self.next_row_id = snapshot.first_row_id.zip(snapshot.added_rows).map(|(first, added)| first + added);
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
        self.schemas.retain(|schema| snapshots.iter().any(|kept| kept.schema_id == Some(schema.schema_id)));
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
            "current-schema-id": self.schemas.last().map(|schema| schema.schema_id),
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
