//! Rows in, segments out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimestampMicrosecondType};
use roaring::RoaringBitmap;
use tokio_util::task::AbortOnDropHandle;
use wakelog_keyed::{Encoder, value_bytes};
use wakelog_model::destination::Stamp;
use wakelog_model::{FieldId, Result, arrow_schema, meta};

use crate::{Body, File, Novelty, Packer, Place, Segment, Table};

/// A file is closed once its rows take this much when decoded.
const FILE_BYTES: usize = 48 << 20;
/// A smaller file waits for others to share an object with.
pub(crate) const SMALL_FILE_BYTES: usize = 256 << 10;

/// The columns of one version of a table's files.
#[derive(Debug)]
pub struct Shape {
    pub generation: u32,
    pub version: u32,
    pub key: Vec<FieldId>,
    /// The table's columns, then [`Shape::ADDED`].
    pub schema: SchemaRef,
    /// The key's columns, then the operation.
    pub key_schema: SchemaRef,
}

impl Shape {
    pub const ADDED: [FieldId; 4] = [meta::ORIGINAL, meta::POSITION, meta::CHANGED_AT, meta::OP_CODE];

    pub fn of(table: &Table) -> Arc<Self> {
        let key = table.key.iter().filter_map(|id| table.columns.iter().find(|column| column.id == *id));
        Arc::new(Self {
            generation: table.generation,
            version: table.version,
            key: table.key.clone(),
            schema: arrow_schema(table.columns.iter().chain(&Self::ADDED.map(meta::column))),
            key_schema: arrow_schema(key.chain([&meta::column(meta::OP_CODE)])),
        })
    }

    /// One of [`Shape::ADDED`], from a batch with [`Shape::schema`].
    pub fn added(batch: &RecordBatch, id: FieldId) -> &ArrayRef {
        let from_end =
            Self::ADDED.iter().rev().position(|added| *added == id).expect("one of the added columns");
        batch.column(batch.num_columns() - 1 - from_end)
    }

    /// A bound on the decoded size of any one row.
    pub fn widest_row(columns: &[ArrayRef]) -> u64 {
        let longest =
            |offsets: &[i32]| offsets.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0) as usize;
        let widths = columns.iter().map(|column| match column.data_type() {
            DataType::Utf8 => longest(column.as_string::<i32>().value_offsets()),
            DataType::Binary => longest(column.as_binary::<i32>().value_offsets()),
            DataType::List(_) => {
                column.as_list::<i32>().iter().flatten().map(|list| value_bytes(&list)).max().unwrap_or(0)
            }
            _ => 0,
        });
        widths.map(|width| width as u64 + 16).sum()
    }

    /// Encodes one file, which stays in memory until a [`Packer`] places it. It needs some rows.
    pub fn encode(
        &self,
        batches: impl IntoIterator<Item = RecordBatch>,
        novelty: Novelty,
    ) -> Result<Option<Segment>> {
        let mut draft = Draft::new(self);
        batches.into_iter().try_for_each(|batch| draft.write(&batch))?;
        draft.finish(self, novelty)
    }
}

struct Draft {
    encoder: Encoder,
    stamp: Option<Stamp>,
    widest_row: u64,
    originals: usize,
}

impl Draft {
    fn new(shape: &Shape) -> Self {
        Self { encoder: Encoder::new(&shape.key), stamp: None, widest_row: 0, originals: 0 }
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.stamp.get_or_insert_with(|| Stamp {
            position: Shape::added(batch, meta::POSITION).as_primitive::<Int64Type>().value(0),
            changed_at: Shape::added(batch, meta::CHANGED_AT)
                .as_primitive::<TimestampMicrosecondType>()
                .value(0),
        });
        self.widest_row = self.widest_row.max(Shape::widest_row(batch.columns()));
        self.originals += batch.num_rows() - Shape::added(batch, meta::ORIGINAL).null_count();
        self.encoder.write(batch)
    }

    fn finish(self, shape: &Shape, novelty: Novelty) -> Result<Option<Segment>> {
        let Some(stamp) = self.stamp else { return Ok(None) };
        let (rows, decoded_bytes) = (self.encoder.rows() as u32, self.encoder.input_bytes() as u64);
        let bytes = self.encoder.finish()?;
        let file = File {
            place: Place { len: bytes.len() as u64, ..Place::default() },
            unplaced: Some(bytes),
            rows,
            skip: RoaringBitmap::new(),
            decoded_bytes,
            widest_row: self.widest_row,
            originals: self.originals as u32,
            novelty,
        };
        Ok(Some(Segment {
            generation: shape.generation,
            version: shape.version,
            stamp,
            body: Body::Rows(file),
        }))
    }
}

/// Writes any number of rows as files of a bounded size. A small last one is left unplaced.
pub struct Output {
    shape: Arc<Shape>,
    packer: Packer,
    novelty: Novelty,
    draft: Option<Draft>,
    /// The last file, on its way to the store while the next is made.
    closing: Option<AbortOnDropHandle<Result<Option<Segment>>>>,
    segments: Vec<Segment>,
}

impl Output {
    pub fn new(shape: Arc<Shape>, packer: Packer, novelty: Novelty) -> Self {
        Self { shape, packer, novelty, draft: None, closing: None, segments: Vec::new() }
    }

    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let mut draft = self.draft.take().unwrap_or_else(|| Draft::new(&self.shape));
        let draft = tokio::task::spawn_blocking(move || draft.write(&batch).map(|()| draft)).await??;
        let bytes = self.draft.insert(draft).encoder.input_bytes();
        if bytes >= FILE_BYTES {
            self.close_file(0).await?;
        }
        // There is no room for two huge rows at once.
        if bytes >= 2 * FILE_BYTES {
            self.await_closing().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Segment>> {
        self.close_file(SMALL_FILE_BYTES).await?;
        self.await_closing().await?;
        Ok(self.segments)
    }

    async fn close_file(&mut self, place_from: usize) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        self.await_closing().await?;
        let (shape, novelty, packer) = (self.shape.clone(), self.novelty, self.packer.clone());
        self.closing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut segment = tokio::task::spawn_blocking(move || draft.finish(&shape, novelty)).await??;
            if let Some(large) = segment.as_mut().filter(|segment| segment.unplaced_bytes() >= place_from) {
                packer.place([large]).await?;
            }
            Ok(segment)
        })));
        Ok(())
    }

    async fn await_closing(&mut self) -> Result<()> {
        if let Some(closing) = self.closing.take() {
            self.segments.extend(closing.await??);
        }
        Ok(())
    }
}
