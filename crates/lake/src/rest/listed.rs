//! A table as a catalog has it, and what that means for wakelog's latest version.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use wakelog_model::{Clock, Error, Result};

use crate::catalog::Version;
use crate::iceberg::{Schema, Snapshot};

/// What wakelog last told the catalog: its own UUID for the table, the version, and that one's snapshot.
const TABLE: &str = "wakelog.table";
const VERSION: &str = "wakelog.version";
const SNAPSHOT: &str = "wakelog.snapshot";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Listed {
    table_uuid: String,
    location: String,
    format_version: u8,
    last_sequence_number: i64,
    next_row_id: Option<u64>,
    last_column_id: i32,
    current_schema_id: i64,
    current_snapshot_id: Option<i64>,
    schemas: Vec<Value>,
    snapshots: Option<Vec<Snapshot>>,
    refs: Option<BTreeMap<String, Value>>,
    properties: Option<BTreeMap<String, String>>,
}

/// What others have committed, which the next version has to follow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outside {
    pub parent: Option<i64>,
    pub last_sequence_number: i64,
    pub next_row_id: Option<u64>,
    /// Other files for the rows of wakelog's latest snapshot.
    pub compaction: Option<Snapshot>,
}

impl Listed {
    fn property(&self, key: &str) -> Option<&str> {
        self.properties.as_ref()?.get(key).map(String::as_str)
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().flatten()
    }

    fn snapshot(&self, id: Option<i64>) -> Option<&Snapshot> {
        self.snapshots().find(|snapshot| Some(snapshot.snapshot_id) == id)
    }

    fn current(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|id| *id != -1)
    }

    /// `None` unless it is a table of wakelog's in this folder.
    pub fn version_at(&self, location: &str) -> Option<u64> {
        self.property(VERSION)?.parse().ok().filter(|_| self.location.trim_end_matches('/') == location)
    }

    /// Whether `version` can follow from it. A catalog cannot take a table back to an earlier format.
    pub fn is_table_of(&self, Version { metadata, .. }: &Version) -> bool {
        self.property(TABLE) == Some(&metadata.table_uuid) && self.format_version == metadata.format_version
    }

    /// `None` if it has the version's snapshot, or can take it.
    pub fn outside(&self, version: &Version) -> Result<Option<Outside>> {
        let (ours, current) = (version.snapshot(), self.current());
        let published = self.property(SNAPSHOT).and_then(|id| id.parse().ok());
        let is_level = current == Some(ours.snapshot_id) && self.last_sequence_number == ours.sequence_number;
        let can_take = (current == published || current == ours.parent_snapshot_id)
            && self.last_sequence_number < ours.sequence_number
            && self.next_row_id.unwrap_or(0) <= ours.first_row_id.unwrap_or(0);
        if is_level || can_take {
            return Ok(None);
        }
        let lineage =
            std::iter::successors(self.snapshot(current), |newer| self.snapshot(newer.parent_snapshot_id));
        let lineage = lineage.take(self.snapshots().count());
        let theirs: Vec<_> = lineage.take_while(|snapshot| Some(snapshot.snapshot_id) != published).collect();
        let is_published = published == Some(ours.snapshot_id);
        let is_rollback =
            |snapshot: &Snapshot| is_published && snapshot.sequence_number <= ours.sequence_number;
        let keeps_rows =
            |snapshot: &Snapshot| snapshot.summary.get("operation").is_some_and(|it| it == "replace");
        if theirs.iter().any(|snapshot| is_rollback(snapshot) || !keeps_rows(snapshot)) {
            let name = &version.marks.checkpoint.layout.name;
            return Err(Error::blocked(
                "table_changed_outside",
                format_args!("another program has changed the rows of {name} in the catalog"),
            )
            .with_fix("drop it from the catalog without purging, and `wakelog retry`: it is then listed as it should be"));
        }
        // A snapshot in between that has expired may have done anything.
        let is_compacted =
            is_published && theirs.last().is_some_and(|first| first.parent_snapshot_id == published);
        Ok(Some(Outside {
            parent: current,
            last_sequence_number: self.last_sequence_number,
            next_row_id: self.next_row_id,
            compaction: self.snapshot(current).filter(|_| is_compacted).cloned(),
        }))
    }

    /// Its number for the schema with these columns and field IDs.
    fn schema_id(&self, wanted: &Schema) -> Option<i64> {
        let is_same =
            |listed: &&Value| Schema::deserialize(*listed).is_ok_and(|its| its.has_columns_of(wanted));
        let same = self.schemas.iter().filter(is_same).filter_map(|listed| listed["schema-id"].as_i64());
        same.max_by_key(|id| *id == self.current_schema_id)
    }

    /// Readers match columns by ID, so a catalog that numbers them anew would give them wrong values.
    pub fn has_schema_of(&self, version: &Version) -> bool {
        self.schema_id(version.metadata.schema()) == Some(self.current_schema_id)
    }

    /// The commit that brings it to `version`, if it lacks anything. It fails if anyone else commits first.
    pub fn update(&self, version: &Version) -> Option<Value> {
        let mut updates = Vec::new();
        let snapshot = version.snapshot();
        let known = self.schema_id(version.metadata.schema());
        let highest = self.schemas.iter().filter_map(|listed| listed["schema-id"].as_i64()).max();
        let schema_id = known.unwrap_or(highest.map_or(0, |id| id + 1));
        match known {
            None => updates.extend(add_schema(version, schema_id, self.last_column_id)),
            Some(id) if id == self.current_schema_id => {}
            Some(id) => updates.push(json!({"action": "set-current-schema", "schema-id": id})),
        }
        if self.current() != Some(snapshot.snapshot_id) {
            updates.extend(add_snapshot(version, self.current(), Some(schema_id)));
        }
        // Their files are about to be deleted.
        let is_needed = |id: i64| {
            let mut named = self.refs.iter().flatten().filter(|(name, _)| *name != "main");
            version.metadata.snapshots.iter().any(|kept| kept.snapshot_id == id)
                || named.any(|(_, its)| its["snapshot-id"] == id)
                || Some(id) == self.current()
        };
        let expired = self.snapshots().map(|snapshot| snapshot.snapshot_id).filter(|id| !is_needed(*id));
        // Iceberg's Java library reads only one ID in each.
        updates.extend(expired.map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]})));
        if updates.is_empty() {
            return None;
        }
        updates.push(properties(version));
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": self.table_uuid},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": self.current()},
            {"type": "assert-current-schema-id", "current-schema-id": self.current_schema_id},
        ]);
        Some(json!({"requirements": requirements, "updates": updates}))
    }

    /// The commit that makes a staged table real. Only a commit can give columns the IDs that the files have.
    pub fn creation(&self, version: &Version) -> Value {
        let mut updates = vec![
            json!({"action": "assign-uuid", "uuid": self.table_uuid}),
            json!({"action": "upgrade-format-version", "format-version": version.metadata.format_version}),
        ];
        updates.extend(add_schema(version, 0, self.last_column_id));
        updates.extend([
            json!({"action": "add-spec", "spec": {"spec-id": 0, "fields": []}}),
            json!({"action": "set-default-spec", "spec-id": -1}),
            json!({"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}}),
            json!({"action": "set-default-sort-order", "sort-order-id": -1}),
            json!({"action": "set-location", "location": version.metadata.location}),
            // Otherwise each commit leaves a file for good.
            json!({"action": "set-properties", "updates": {"write.metadata.delete-after-commit.enabled": "true"}}),
            properties(version),
        ]);
        // Catalogs differ in the number that the schema gets here.
        updates.extend(add_snapshot(version, None, None));
        json!({"requirements": [{"type": "assert-create"}], "updates": updates})
    }
}

fn add_schema(version: &Version, id: i64, last_column_id: i32) -> [Value; 2] {
    let mut schema = json!(version.metadata.schema());
    schema["schema-id"] = id.into();
    let last_column_id = last_column_id.max(version.metadata.schema().highest_field_id());
    [
        json!({"action": "add-schema", "schema": schema, "last-column-id": last_column_id}),
        json!({"action": "set-current-schema", "schema-id": -1}),
    ]
}

fn add_snapshot(version: &Version, parent: Option<i64>, schema_id: Option<i64>) -> [Value; 2] {
    let ours = version.snapshot();
    // A catalog refuses a snapshot that is much older than its own last change, as after an outage.
    let timestamp_ms = Clock::system().now() / 1_000;
    let schema_id = schema_id.map(|id| id as i32);
    let snapshot = Snapshot { parent_snapshot_id: parent, timestamp_ms, schema_id, ..ours.clone() };
    [
        json!({"action": "add-snapshot", "snapshot": snapshot}),
        json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": ours.snapshot_id}),
    ]
}

fn properties(version: &Version) -> Value {
    json!({"action": "set-properties", "updates": {
        TABLE: version.metadata.table_uuid,
        VERSION: version.marks.version.to_string(),
        SNAPSHOT: version.snapshot().snapshot_id.to_string(),
    }})
}
