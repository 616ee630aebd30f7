//! The end of a change: vectors, manifests and the snapshot that names them.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use roaring::RoaringBitmap;
use wakelog_model::Result;

use super::{Change, Contents};
use crate::folder::{DATA, METADATA};
use crate::iceberg::manifest::Author;
use crate::iceberg::{
    DATA_MANIFEST, DELETE_MANIFEST, DataFile, Listing, Manifest, Metadata, Snapshot, Vector, positions,
    vector,
};

const MANIFEST_ENTRIES: usize = 256;
/// Manifests this small are always merged, so that a small table has one of each kind.
const FEW_ENTRIES: usize = 8;

impl Change {
    /// Brings the metadata up to date, and returns once every file that it names is durable.
    /// `same_rows` tells readers that only files have changed.
    pub async fn finish(mut self, metadata: &mut Metadata, same_rows: bool) -> Result<Contents> {
        self.close_draft().await?;
        let schema = metadata.adopt_schema(&self.layout)?;
        let now = metadata.last_updated_ms.max(self.shared.clock.now() / 1_000);
        let (outside_parent, parent) = (metadata.outside_parent.take(), metadata.snapshots.last());
        let is_reshaped = parent.is_none_or(|parent| parent.schema_id != Some(schema.schema_id));
        let is_forced =
            is_reshaped || outside_parent.is_some() || metadata.location != self.folder.store.to_string();
        let list = self.new_name(METADATA, "avro");
        let mut snapshot = Snapshot {
            snapshot_id: self.attempt.snapshot_id(),
            parent_snapshot_id: outside_parent.unwrap_or(parent.map(|parent| parent.snapshot_id)),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: now,
            manifest_list: self.folder.store.location(&list),
            summary: BTreeMap::new(),
            schema_id: Some(schema.schema_id),
            first_row_id: metadata.next_row_id,
            added_rows: metadata.next_row_id.map(|_| 0),
        };

        let (folder, attempt, mut number) = (self.folder.clone(), self.attempt, self.names_given);
        let (snapshot, files) = self
            .compute(move |contents| {
                let mut name = |subfolder, extension| {
                    number += 1;
                    attempt.file(subfolder, number, extension)
                };
                let listed =
                    |content| contents.manifests.iter().filter(move |manifest| manifest.content == content);
                let (files_before, manifests_before) = (
                    listed(DATA_MANIFEST).map(Manifest::live_entries).sum::<usize>(),
                    contents.manifests.len(),
                );
                let mut files = contents.encode_vectors(|file, deleted| {
                    let location = folder.store.location(&file.name);
                    match snapshot.first_row_id {
                        Some(_) => Ok(vector::encode(name(DATA, "puffin"), &location, deleted)),
                        None => positions::encode(name(DATA, "parquet"), &location, deleted),
                    }
                })?;
                let added = contents.number_rows(&mut snapshot);
                let operation =
                    match (added > 0, !files.is_empty() || contents.files.len() < files_before + added) {
                        _ if same_rows => "replace",
                        (true, true) => "overwrite",
                        (false, true) => "delete",
                        (_, false) => "append",
                    };
                snapshot.summary = contents.summary(operation);

                let author = Author { folder: &folder, schema, snapshot: &snapshot };
                for content in [DATA_MANIFEST, DELETE_MANIFEST] {
                    files.extend(contents.relist(content, &author, || name(METADATA, "avro"))?);
                }
                if files.is_empty() && contents.manifests.len() == manifests_before && !is_forced {
                    return Ok((None, files));
                }
                files.push((list, author.list(&contents.manifests)?));
                Ok((Some(snapshot), files))
            })
            .await?;
        for (name, bytes) in files {
            self.uploads.start(name, bytes).await?;
        }
        self.uploads.wait().await?;

        snapshot.into_iter().for_each(|snapshot| metadata.add_snapshot(snapshot));
        let settings = &self.shared.settings;
        let surplus = metadata.snapshots.len().saturating_sub(settings.snapshots.max(1));
        metadata.expire(surplus.max(metadata.replaced_by(now - settings.grace_micros() / 1_000)));
        (metadata.last_updated_ms, metadata.location) = (now, self.folder.store.to_string());
        Ok(self.contents)
    }
}

impl Contents {
    /// Drops the files that have no row left, and gives a new vector to those that have lost some.
    fn encode_vectors(
        &mut self,
        mut encode: impl FnMut(&DataFile, &RoaringBitmap) -> Result<(Vector, Bytes)>,
    ) -> Result<Vec<(String, Bytes)>> {
        let (mut emptied, mut encoded) = (Vec::new(), Vec::new());
        for (number, file) in &mut self.files {
            let deleted = &self.deleted.0[number];
            if deleted.len() == file.rows {
                emptied.push(*number);
            } else if file.rows - deleted.len() != file.live_rows() {
                let (vector, bytes) = encode(file, deleted)?;
                encoded.push((vector.name.clone(), bytes));
                file.vector = Some(vector);
            }
        }
        emptied.into_iter().for_each(|number| self.remove(number));
        Ok(encoded)
    }

    /// Gives row IDs to the new files, and returns how many files those are.
    fn number_rows(&mut self, snapshot: &mut Snapshot) -> usize {
        let mut added = 0;
        for file in self.files.values_mut().filter(|file| file.listing.is_none()) {
            file.first_row_id =
                snapshot.first_row_id.zip(snapshot.added_rows).map(|(first, added)| (first + added) as i64);
            snapshot.added_rows = snapshot.added_rows.map(|added| added + file.rows);
            added += 1;
        }
        added
    }

    fn summary(&self, operation: &str) -> BTreeMap<String, String> {
        let (files, vectors) = (|| self.files.values(), || self.files.values().flat_map(|file| &file.vector));
        let bytes = files().map(|file| file.bytes).chain(vectors().map(|vector| vector.bytes));
        let totals = [
            ("data-files", files().count() as u64),
            ("records", files().map(|file| file.rows).sum()),
            ("files-size", bytes.sum()),
            ("delete-files", vectors().count() as u64),
            ("position-deletes", vectors().map(|vector| vector.rows).sum()),
            ("equality-deletes", 0),
        ];
        let totals = totals.map(|(what, count)| (format!("total-{what}"), count.to_string()));
        totals.into_iter().chain([("operation".into(), operation.into())]).collect()
    }

    /// Writes manifests for the entries of one kind that are new, or whose manifest has lost one.
    fn relist(
        &mut self,
        content: i32,
        author: &Author,
        mut name: impl FnMut() -> String,
    ) -> Result<Vec<(String, Bytes)>> {
        let listing = |file: &DataFile| -> Option<Option<Listing>> {
            match content {
                DATA_MANIFEST => Some(file.listing.clone()),
                _ => file.vector.as_ref().map(|vector| vector.listing.clone()),
            }
        };
        let mut groups: HashMap<_, Vec<&mut DataFile>> = HashMap::new();
        for file in self.files.values_mut() {
            if let Some(listing) = listing(file) {
                groups.entry(listing.map(|listing| listing.manifest)).or_default().push(file);
            }
        }
        let mut intact: Vec<(Manifest, _)> = Vec::new();
        for manifest in self.manifests.extract_if(.., |manifest| manifest.content == content) {
            let path = Some(manifest.manifest_path.as_str().into());
            if groups.get(&path).is_some_and(|files| files.len() == manifest.live_entries()) {
                intact.push((manifest, groups.remove(&path).unwrap_or_default()));
            }
        }
        let mut loose: Vec<_> = groups.into_values().flatten().collect();
        // As the digits of a counter carry: few manifests, and an entry is seldom written again.
        intact.sort_by_key(|(_, files)| files.len());
        for (manifest, files) in intact {
            let fits = files.len() + loose.len() <= MANIFEST_ENTRIES;
            if !loose.is_empty() && fits && files.len() <= FEW_ENTRIES.max(2 * loose.len()) {
                loose.extend(files);
            } else {
                self.manifests.push(manifest);
            }
        }
        loose.sort_by_key(|file| file.first_row_id);
        let mut encoded = Vec::new();
        for files in loose.chunks_mut(MANIFEST_ENTRIES) {
            let name = name();
            let (manifest, bytes) = author.manifest(&name, content, files)?;
            self.manifests.push(manifest);
            encoded.push((name, bytes));
        }
        Ok(encoded)
    }
}
