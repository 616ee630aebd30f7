//! Changes that have to wait, in memory while they are few and then in a temporary file.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, UInt8Array, UInt64Array};
use arrow::datatypes::{Int64Type, UInt8Type, UInt32Type, UInt64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use wakelog_keyed::value_bytes;
use wakelog_model::source::{Cell, ChangeKind};
use wakelog_model::{Error, Result};

use super::incoming::Incoming;

const MEMORY_BYTES: usize = 1 << 20;
const KINDS: [ChangeKind; 4] =
    [ChangeKind::Insert, ChangeKind::Before, ChangeKind::Update, ChangeKind::Delete];

/// Forgets the source's own key values, which may be the originals of hashed ones.
#[derive(Default)]
pub struct Spool {
    file: Option<StreamWriter<BufWriter<File>>>,
    /// These come after the file's.
    recent: Vec<Incoming>,
    recent_bytes: usize,
}

impl Spool {
    pub fn push(&mut self, incoming: Incoming) -> Result<()> {
        if incoming.len() > 0 {
            self.recent_bytes +=
                incoming.columns.iter().map(|column| value_bytes(column) + 256).sum::<usize>();
            self.recent.push(Incoming { source_key: Vec::new(), ..incoming });
        }
        if self.recent_bytes > MEMORY_BYTES {
            self.recent_bytes = 0;
            for incoming in self.recent.drain(..) {
                let batch = pack(incoming)?;
                let file = match &mut self.file {
                    Some(file) => file,
                    None => {
                        let file = tempfile::tempfile().map_err(failed)?;
                        self.file
                            .insert(StreamWriter::try_new_buffered(file, batch.schema_ref()).map_err(failed)?)
                    }
                };
                file.write(&batch).map_err(failed)?;
            }
        }
        Ok(())
    }

    pub fn drain(self) -> Result<impl Iterator<Item = Result<Incoming>> + Send + use<>> {
        let reader = self.file.map(|writer| {
            let mut file = writer.into_inner().map_err(failed)?.into_inner().map_err(failed)?;
            file.rewind().map_err(failed)?;
            StreamReader::try_new_buffered(file, None).map_err(failed)
        });
        let stored = reader.transpose()?.into_iter().flatten().map(|batch| batch.map(unpack).map_err(failed));
        Ok(stored.chain(self.recent.into_iter().map(Ok)))
    }
}

fn pack(incoming: Incoming) -> Result<RecordBatch> {
    let cells = (0..incoming.len() as u32)
        .map(|row| Some(incoming.unchanged_in(row).iter().map(|cell| Some(cell.column))));
    let unchanged = ListArray::from_iter_primitive::<UInt32Type, _, _>(cells);
    let kinds = incoming.kinds.iter().filter_map(|kind| KINDS.iter().position(|known| known == kind));
    let about: [ArrayRef; 4] = [
        Arc::new(UInt8Array::from_iter_values(kinds.map(|kind| kind as u8))),
        Arc::new(UInt64Array::from(incoming.transactions)),
        Arc::new(Int64Array::from(incoming.times)),
        Arc::new(unchanged),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        about.into_iter().chain(incoming.columns).map(|column| ("", column, true)),
    )?)
}

fn unpack(batch: RecordBatch) -> Incoming {
    let cells = batch.column(3).as_list::<i32>();
    let rows = cells
        .value_offsets()
        .windows(2)
        .zip(0..)
        .flat_map(|(span, row)| (span[0]..span[1]).map(move |_| row));
    let columns = cells.values().as_primitive::<UInt32Type>().values();
    Incoming {
        kinds: batch
            .column(0)
            .as_primitive::<UInt8Type>()
            .values()
            .iter()
            .map(|kind| KINDS[usize::from(*kind)])
            .collect(),
        transactions: batch.column(1).as_primitive::<UInt64Type>().values().to_vec(),
        times: batch.column(2).as_primitive::<Int64Type>().values().to_vec(),
        unchanged: rows.zip(columns).map(|(row, column)| Cell { row, column: *column }).collect(),
        columns: batch.columns()[4..].to_vec(),
        source_key: Vec::new(),
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::retry(
        "temporary_file_failed",
        format_args!("cannot keep changes in {}: {error}", std::env::temp_dir().display()),
    )
    .with_fix("free some space there, or set TMPDIR to another folder")
}
