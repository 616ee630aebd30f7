//! Manifests and manifest lists. The `iceberg` crate encodes them in memory; the store does the rest.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, Manifest, ManifestContentType,
    ManifestEntry, ManifestFile, ManifestList, ManifestListWriter, ManifestWriterBuilder, PartitionSpec,
    Schema,
};
use tokio::task::spawn_blocking;
use wakelog_model::layout::Layout;
use wakelog_model::{Error, FieldId, Result};
use wakelog_store::envelope::damaged;

use super::file::ColumnSummary;
use super::{Bound, DataFile, Listing, Snapshot, Vector};
use crate::folder::Folder;

const PARALLEL_READS: usize = 8;
const IN_MEMORY: &str = "memory:///manifest";

/// All that a snapshot holds.
#[derive(Default)]
pub(crate) struct Inventory {
    pub manifests: Vec<ManifestFile>,
    pub files: Vec<DataFile>,
}

pub(crate) async fn read(folder: &Folder, snapshot: &Snapshot) -> Result<Inventory> {
    let name = Folder::relative(&snapshot.manifest_list);
    let list = ManifestList::parse_with_version(&folder.fetch(name).await?, FormatVersion::V3);
    let list = list.map_err(|error| damaged(&folder.store.location(name), error))?;
    let manifests: Vec<_> = list.consume_entries().into_iter().collect();
    let reads: Vec<_> = manifests.iter().map(|manifest| entries(folder, manifest)).collect();
    let entries: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_concat().await?;

    let (mut files, mut vectors) = (Vec::new(), HashMap::new());
    for (entry, listing) in entries {
        let file = entry.data_file();
        let (name, listing) = (Folder::relative(file.file_path()).to_owned(), Some(listing));
        let (rows, bytes) = (file.record_count(), file.file_size_in_bytes());
        if let Some(data) = file.referenced_data_file() {
            let start = file.content_offset().unwrap_or(0) as u64;
            let blob = start..start + file.content_size_in_bytes().unwrap_or(0) as u64;
            vectors.insert(Folder::relative(&data).to_owned(), Vector { name, bytes, blob, rows, listing });
            continue;
        }
        let columns = file.null_value_counts().iter().map(|(id, nulls)| {
            let [low, high] =
                [file.lower_bounds(), file.upper_bounds()].map(|all| Bound::from_datum(all.get(id)?));
            (FieldId(*id), ColumnSummary { nulls: *nulls, bounds: low.zip(high) })
        });
        let (columns, first_row_id) = (Arc::new(columns.collect()), file.first_row_id());
        files.push(DataFile { name, rows, bytes, columns, first_row_id, listing, vector: None });
    }
    files.iter_mut().for_each(|file| file.vector = vectors.remove(&file.name));
    files.sort_by_key(|file| file.first_row_id);
    Ok(Inventory { manifests, files })
}

async fn entries(folder: &Folder, manifest: &ManifestFile) -> Result<Vec<(Arc<ManifestEntry>, Listing)>> {
    let name = Folder::relative(&manifest.manifest_path);
    let (bytes, location) = (folder.fetch(name).await?, folder.store.location(name));
    let parsed = spawn_blocking(move || Manifest::parse_avro(&bytes)).await?;
    let entries = parsed.map_err(|error| damaged(&location, error))?.into_parts().0;
    // A file that is cut short between two blocks still parses.
    if entries.len() != count(manifest) {
        return Err(damaged(&location, "it has been cut short"));
    }
    let path: Arc<str> = manifest.manifest_path.as_str().into();
    let listed = entries.into_iter().map(|entry| {
        let snapshot = entry.snapshot_id().unwrap_or(manifest.added_snapshot_id);
        let sequence = entry.sequence_number().unwrap_or(manifest.sequence_number);
        (entry, Listing { snapshot, sequence, manifest: path.clone() })
    });
    Ok(listed.collect())
}

pub(crate) fn count(manifest: &ManifestFile) -> usize {
    (manifest.added_files_count.unwrap_or(0) + manifest.existing_files_count.unwrap_or(0)) as usize
}

/// Encodes the manifests of one new snapshot. Its methods take CPU time, and never wait.
pub(crate) struct Author<'a> {
    pub folder: &'a Folder,
    pub layout: &'a Layout,
    pub schema: Arc<Schema>,
    pub snapshot: &'a Snapshot,
}

impl Author<'_> {
    /// Lists the files, or else their vectors, and notes that in them.
    pub fn manifest(
        &self,
        name: &str,
        content: ManifestContentType,
        files: &mut [&mut DataFile],
    ) -> Result<(ManifestFile, Bytes)> {
        let Snapshot { snapshot_id, sequence_number, first_row_id, .. } = *self.snapshot;
        let path: Arc<str> = self.folder.store.location(name).into();
        let is_data = content == ManifestContentType::Data;
        let (mut manifest, bytes) = in_memory(async |output| {
            let spec = PartitionSpec::unpartition_spec();
            let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), self.schema.clone(), spec);
            let mut writer = if is_data { builder.build_v3_data() } else { builder.build_v3_deletes() };
            for file in files {
                let location = self.folder.store.location(&file.name);
                let (entry, listing) = match &mut file.vector {
                    Some(vector) if !is_data => (self.vector_entry(vector, location), &mut vector.listing),
                    _ => (self.data_entry(file, location), &mut file.listing),
                };
                let (snapshot, sequence) = match listing {
                    Some(Listing { snapshot, sequence, .. }) => {
                        writer.add_existing_file(entry, *snapshot, *sequence, Some(*sequence))?;
                        (*snapshot, *sequence)
                    }
                    None => {
                        writer.add_file(entry, sequence_number)?;
                        (snapshot_id, sequence_number)
                    }
                };
                *listing = Some(Listing { snapshot, sequence, manifest: path.clone() });
            }
            writer.write_manifest_file().await
        })?;
        manifest.manifest_path = path.to_string();
        manifest.sequence_number = sequence_number;
        // Every file states its own, so none inherits this.
        manifest.first_row_id = is_data.then_some(first_row_id);
        Ok((manifest, bytes))
    }

    pub fn list(&self, manifests: &[ManifestFile]) -> Result<Bytes> {
        let Snapshot { snapshot_id, parent_snapshot_id, sequence_number, first_row_id, .. } = *self.snapshot;
        let written = in_memory(async |output| {
            let output = output.writer().await?;
            let mut writer = ManifestListWriter::v3(
                output,
                snapshot_id,
                parent_snapshot_id,
                sequence_number,
                Some(first_row_id),
            );
            writer.add_manifests(manifests.iter().cloned())?;
            writer.close().await
        });
        Ok(written?.1)
    }

    fn data_entry(&self, file: &DataFile, location: String) -> iceberg::spec::DataFile {
        let (mut values, mut nulls, mut lower, mut upper) = Default::default();
        for column in &self.layout.columns {
            let Some(summary) = file.columns.get(&column.id) else { continue };
            HashMap::insert(&mut values, column.id.0, file.rows);
            HashMap::insert(&mut nulls, column.id.0, summary.nulls);
            if let Some((low, high)) = &summary.bounds
                && let Some((low, high)) = low.to_datum(&column.ty).zip(high.to_datum(&column.ty))
            {
                HashMap::insert(&mut lower, column.id.0, low);
                HashMap::insert(&mut upper, column.id.0, high);
            }
        }
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(location)
            .file_format(DataFileFormat::Parquet)
            .record_count(file.rows)
            .file_size_in_bytes(file.bytes)
            .value_counts(values)
            .null_value_counts(nulls)
            .lower_bounds(lower)
            .upper_bounds(upper)
            .first_row_id(file.first_row_id)
            .build()
            .expect("every required field is set")
    }

    fn vector_entry(&self, vector: &Vector, data_location: String) -> iceberg::spec::DataFile {
        DataFileBuilder::default()
            .content(DataContentType::PositionDeletes)
            .file_path(self.folder.store.location(&vector.name))
            .file_format(DataFileFormat::Puffin)
            .record_count(vector.rows)
            .file_size_in_bytes(vector.bytes)
            .referenced_data_file(Some(data_location))
            .content_offset(Some(vector.blob.start as i64))
            .content_size_in_bytes(Some((vector.blob.end - vector.blob.start) as i64))
            .build()
            .expect("every required field is set")
    }
}

fn in_memory<T>(
    write: impl AsyncFnOnce(iceberg::io::OutputFile) -> iceberg::Result<T>,
) -> Result<(T, Bytes)> {
    let memory = FileIO::new_with_memory();
    let written = futures::executor::block_on(async {
        let outcome = write(memory.new_output(IN_MEMORY)?).await?;
        iceberg::Result::Ok((outcome, memory.new_input(IN_MEMORY)?.read().await?))
    });
    written.map_err(Error::internal)
}
