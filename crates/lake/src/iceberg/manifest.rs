//! Manifests and manifest lists, to and from the files that they name.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use serde_bytes::ByteBuf;
use tokio::task::spawn_blocking;
use wakelog_model::{Error, FieldId, Result};
use wakelog_store::envelope::damaged;

use super::file::ColumnSummary;
use super::records::{ADDED, ByColumn, DATA, DELETED, DELETES, EXISTING, Entry, File, Pair};
use super::{Bound, DataFile, Listing, Manifest, Schema, Snapshot, Vector, avro, positions, vector};
use crate::folder::Folder;

const PARALLEL_READS: usize = 8;
const PARQUET: &str = "PARQUET";
const PUFFIN: &str = "PUFFIN";

/// All that a snapshot holds.
#[derive(Default)]
pub(crate) struct Inventory {
    pub manifests: Vec<Manifest>,
    pub files: Vec<DataFile>,
}

/// A live entry of a manifest.
struct Listed {
    file: File,
    listing: Listing,
    /// The manifest's own, which says what its bounds are of.
    schema: Arc<Schema>,
}

/// Of one of wakelog's own snapshots.
pub(crate) async fn read(folder: &Folder, snapshot: &Snapshot) -> Result<Inventory> {
    let (manifests, entries) = all_entries(folder, snapshot).await?;
    let (mut files, mut vectors) = (Vec::new(), HashMap::new());
    for entry in &entries {
        match &entry.file.referenced_data_file {
            Some(data) => _ = vectors.insert(folder.name_of(data), entry.as_vector(folder)),
            None => files.push(entry.as_file(folder)),
        }
    }
    files.iter_mut().for_each(|file| file.vector = vectors.remove(&*file.name));
    files.sort_by_key(|file| file.first_row_id);
    Ok(Inventory { manifests, files })
}

/// The data files of another program's snapshot, each with its deleted rows. `None` if it has a file that
/// the lake cannot take over: an equality delete, another format, or one outside the table's folder.
pub(crate) async fn read_foreign(
    folder: &Folder,
    snapshot: &Snapshot,
) -> Result<Option<Vec<(DataFile, RoaringBitmap)>>> {
    let (mut files, mut deleted) = (Vec::new(), HashMap::<_, RoaringBitmap>::new());
    for entry in all_entries(folder, snapshot).await?.1 {
        match (entry.file.content, &*entry.file.file_format.to_ascii_uppercase()) {
            _ if folder.inside(&entry.file.file_path).is_none() => return Ok(None),
            (DATA, PARQUET) => files.push(entry.as_file(folder)),
            (DELETES, PARQUET | PUFFIN) => {
                let target = folder.name_of(entry.file.referenced_data_file.as_deref().unwrap_or_default());
                for (name, rows) in vector::read_all(folder, &entry.as_vector(folder), target).await? {
                    *deleted.entry(name).or_default() |= rows;
                }
            }
            _ => return Ok(None),
        }
    }
    let with_deletes = |file: DataFile| {
        let rows = deleted.remove(&file.name).unwrap_or_default();
        (DataFile { listing: None, first_row_id: None, ..file }, rows)
    };
    Ok(Some(files.into_iter().map(with_deletes).collect()))
}

impl Listed {
    fn as_vector(&self, folder: &Folder) -> Vector {
        let file = &self.file;
        Vector {
            name: folder.name_of(&file.file_path).to_owned(),
            bytes: file.file_size_in_bytes,
            blob: file
                .content_offset
                .zip(file.content_size_in_bytes)
                .map(|(start, size)| start..start + size),
            rows: file.record_count,
            listing: Some(self.listing.clone()),
        }
    }

    fn as_file(&self, folder: &Folder) -> DataFile {
        fn by_id<T>(pairs: &ByColumn<T>) -> HashMap<i32, &T> {
            pairs.iter().flatten().map(|pair| (pair.key, &pair.value)).collect()
        }
        let file = &self.file;
        let (nulls, lower, upper) =
            (by_id(&file.null_value_counts), by_id(&file.lower_bounds), by_id(&file.upper_bounds));
        let columns = self.schema.primitives().filter_map(|(id, ty)| {
            let [low, high] = [&lower, &upper].map(|all| Bound::decode(all.get(&id)?, ty));
            Some((FieldId(id), ColumnSummary { nulls: **nulls.get(&id)?, bounds: low.zip(high) }))
        });
        DataFile {
            name: folder.name_of(&file.file_path).to_owned(),
            rows: file.record_count,
            bytes: file.file_size_in_bytes,
            columns: Arc::new(columns.collect()),
            first_row_id: file.first_row_id,
            listing: Some(self.listing.clone()),
            vector: None,
        }
    }
}

async fn all_entries(folder: &Folder, snapshot: &Snapshot) -> Result<(Vec<Manifest>, Vec<Listed>)> {
    let name = folder.name_of(&snapshot.manifest_list);
    let (_, manifests) = avro::decode(&folder.fetch(name).await?)
        .map_err(|error| damaged(&folder.store.location(name), error))?;
    let reads: Vec<_> = manifests.iter().map(|manifest| entries(folder, manifest)).collect();
    let entries = stream::iter(reads).buffered(PARALLEL_READS).try_concat().await?;
    Ok((manifests, entries))
}

async fn entries(folder: &Folder, manifest: &Manifest) -> Result<Vec<Listed>> {
    let name = folder.name_of(&manifest.manifest_path);
    let (bytes, location) = (folder.fetch(name).await?, folder.store.location(name));
    let decoded = spawn_blocking(move || avro::decode::<Entry>(&bytes)).await?;
    let (header, mut entries) = decoded.map_err(|error| damaged(&location, error))?;
    let schema: Arc<Schema> = serde_json::from_str(header.get("schema").map_or("", String::as_str))
        .map_err(|error| damaged(&location, error))?;
    entries.retain(|entry| entry.status != DELETED);
    // A file that is cut short between two blocks still parses.
    if entries.len() != manifest.live_entries() {
        return Err(damaged(&location, "it has been cut short"));
    }
    let path: Arc<str> = manifest.manifest_path.as_str().into();
    let listed = entries.into_iter().map(|entry| {
        let snapshot = entry.snapshot_id.unwrap_or(manifest.added_snapshot_id);
        let sequence = entry.sequence_number.unwrap_or(manifest.sequence_number);
        let listing = Listing { snapshot, sequence, manifest: path.clone() };
        Listed { file: entry.data_file, listing, schema: schema.clone() }
    });
    Ok(listed.collect())
}

/// Encodes the manifests of one new snapshot. Its methods take CPU time, and never wait.
pub(crate) struct Author<'a> {
    pub folder: &'a Folder,
    pub schema: Arc<Schema>,
    pub snapshot: &'a Snapshot,
}

impl Author<'_> {
    /// Lists the files, or else their vectors, and notes that in them.
    pub fn manifest(
        &self,
        name: &str,
        content: i32,
        files: &mut [&mut DataFile],
    ) -> Result<(Manifest, Bytes)> {
        let Snapshot { snapshot_id, sequence_number, first_row_id, .. } = *self.snapshot;
        let path: Arc<str> = self.folder.store.location(name).into();
        let mut manifest = Manifest {
            manifest_path: path.to_string(),
            content,
            sequence_number,
            min_sequence_number: sequence_number,
            added_snapshot_id: snapshot_id,
            // Every file states its own, so none inherits this.
            first_row_id: first_row_id.filter(|_| content == DATA),
            ..Manifest::default()
        };
        let mut entries = Vec::new();
        for file in files {
            let location = self.folder.store.location(&file.name);
            let (data_file, listing) = match &mut file.vector {
                Some(vector) if content == DELETES => {
                    (self.vector_entry(vector, location), &mut vector.listing)
                }
                _ => (self.data_entry(file, location), &mut file.listing),
            };
            let (status, snapshot, sequence) = match listing {
                Some(Listing { snapshot, sequence, .. }) => {
                    manifest.existing_files_count += 1;
                    manifest.existing_rows_count += data_file.record_count;
                    (EXISTING, *snapshot, *sequence)
                }
                None => {
                    manifest.added_files_count += 1;
                    manifest.added_rows_count += data_file.record_count;
                    (ADDED, snapshot_id, sequence_number)
                }
            };
            manifest.min_sequence_number = manifest.min_sequence_number.min(sequence);
            *listing = Some(Listing { snapshot, sequence, manifest: path.clone() });
            entries.push(Entry {
                status,
                snapshot_id: Some(snapshot),
                sequence_number: Some(sequence),
                file_sequence_number: Some(sequence),
                data_file,
            });
        }
        let header = [
            ("format-version", self.format_version()),
            ("content", if content == DATA { "data" } else { "deletes" }.into()),
            ("schema", serde_json::to_string(&self.schema).map_err(Error::internal)?),
            ("schema-id", self.schema.schema_id.to_string()),
            ("partition-spec", "[]".into()),
            ("partition-spec-id", "0".into()),
        ];
        let bytes = avro::encode(&header, &entries)?;
        Ok((Manifest { manifest_length: bytes.len() as u64, ..manifest }, bytes))
    }

    pub fn list(&self, manifests: &[Manifest]) -> Result<Bytes> {
        let Snapshot { snapshot_id, parent_snapshot_id, sequence_number, first_row_id, .. } = *self.snapshot;
        let mut header = Vec::from([
            ("format-version", self.format_version()),
            ("snapshot-id", snapshot_id.to_string()),
            ("parent-snapshot-id", parent_snapshot_id.map_or("null".into(), |id| id.to_string())),
            ("sequence-number", sequence_number.to_string()),
        ]);
        header.extend(first_row_id.map(|id| ("first-row-id", id.to_string())));
        avro::encode(&header, manifests)
    }

    fn format_version(&self) -> String {
        if self.snapshot.first_row_id.is_some() { "3" } else { "2" }.into()
    }

    fn data_entry(&self, file: &DataFile, location: String) -> File {
        let (mut values, mut nulls, mut lower, mut upper) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (key, ty) in self.schema.primitives() {
            let Some(summary) = file.columns.get(&FieldId(key)) else { continue };
            values.push(Pair { key, value: file.rows });
            nulls.push(Pair { key, value: summary.nulls });
            if let Some((low, high)) = &summary.bounds
                && let Some((low, high)) = low.encode(ty).zip(high.encode(ty))
            {
                lower.push(Pair { key, value: low.into() });
                upper.push(Pair { key, value: high.into() });
            }
        }
        File {
            content: DATA,
            file_path: location,
            file_format: PARQUET.into(),
            record_count: file.rows,
            file_size_in_bytes: file.bytes,
            value_counts: Some(values),
            null_value_counts: Some(nulls),
            lower_bounds: Some(lower),
            upper_bounds: Some(upper),
            first_row_id: file.first_row_id,
            ..File::default()
        }
    }

    fn vector_entry(&self, vector: &Vector, data_location: String) -> File {
        // Older readers know a delete file's data file only by these bounds.
        let path = || Pair { key: positions::PATH_FIELD, value: ByteBuf::from(data_location.as_bytes()) };
        let bounds = || Some(Vec::from_iter(vector.blob.is_none().then(path)));
        File {
            content: DELETES,
            file_path: self.folder.store.location(&vector.name),
            file_format: if vector.blob.is_some() { PUFFIN } else { PARQUET }.into(),
            record_count: vector.rows,
            file_size_in_bytes: vector.bytes,
            lower_bounds: bounds(),
            upper_bounds: bounds(),
            referenced_data_file: Some(data_location),
            content_offset: vector.blob.as_ref().map(|blob| blob.start),
            content_size_in_bytes: vector.blob.as_ref().map(|blob| blob.end - blob.start),
            ..File::default()
        }
    }
}
