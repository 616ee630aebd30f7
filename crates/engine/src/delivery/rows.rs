//! A log's rows in the shape of a destination's table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;
use wakelog_keyed::decode;
use wakelog_log::File;
use wakelog_model::destination::{Batches, Encoded, Rows, Stamp};
use wakelog_model::layout::Layout;
use wakelog_model::meta::Op;
use wakelog_model::{Error, FieldId, Result, Type, arrow_schema, meta};

pub struct Projection {
    pub layout: Layout,
    schema: SchemaRef,
    /// What to read for it from the log's files.
    stored: SchemaRef,
    /// The key and the operation, for a fold.
    pub key_schema: SchemaRef,
    pub delete_schema: SchemaRef,
}

/// Some rows of one of the log's files.
pub struct FileRows {
    pub projection: Arc<Projection>,
    pub file: Encoded,
    pub count: u64,
    /// Whether the file may stand in the destination as it is.
    pub as_is: bool,
    /// Gives every row as read at this position, whatever the log says.
    pub restamp: Option<i64>,
}

impl Projection {
    pub fn new(layout: Layout) -> Arc<Self> {
        let op_code = meta::column(meta::OP_CODE);
        let stored =
            layout.columns.iter().map(|column| if column.id == meta::OP { &op_code } else { column });
        let stamp = [meta::POSITION, meta::CHANGED_AT].into_iter().filter_map(|id| layout.column(id));
        Arc::new(Self {
            schema: layout.arrow(),
            stored: arrow_schema(stored),
            key_schema: arrow_schema(layout.key_columns().chain([&op_code])),
            delete_schema: arrow_schema(layout.key_columns().chain(stamp)),
            layout,
        })
    }

    /// The row by which append mode says that the table was emptied.
    pub fn truncation(&self, stamp: Stamp) -> Result<RecordBatch> {
        let columns =
            self.layout.columns.iter().zip(self.schema.fields()).map(|(column, field)| -> ArrayRef {
                match column.id {
                    meta::OP => Arc::new(StringArray::from(vec![Op::WORDS[Op::Truncate as usize]])),
                    meta::POSITION => Arc::new(Int64Array::from(vec![stamp.position])),
                    meta::CHANGED_AT => Arc::new(
                        TimestampMicrosecondArray::from(vec![stamp.changed_at])
                            .with_data_type(Type::TimestampTz.arrow()),
                    ),
                    _ => new_null_array(field.data_type(), 1),
                }
            });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }

    fn apply(&self, stored: &RecordBatch, restamp: Option<i64>) -> Result<RecordBatch> {
        let rows = stored.num_rows();
        let columns =
            self.layout.columns.iter().zip(stored.columns()).map(|(column, values)| -> Result<ArrayRef> {
                Ok(match (column.id, restamp) {
                    (meta::OP, None) => take(&StringArray::from(Op::WORDS.to_vec()), values, None)?,
                    (meta::OP, Some(_)) => {
                        Arc::new(StringArray::from(vec![Op::WORDS[Op::Read as usize]; rows]))
                    }
                    (meta::POSITION, Some(position)) => Arc::new(Int64Array::from_value(position, rows)),
                    (meta::DELETED, _) => Arc::new(BooleanArray::from(vec![false; rows])),
                    (meta::ORIGINAL, _) if values.null_count() < rows => {
                        let named = values
                            .as_string::<i32>()
                            .iter()
                            .map(|text| text.map_or(Ok(None), |text| self.by_name(text)));
                        Arc::new(named.collect::<serde_json::Result<StringArray>>().map_err(Error::internal)?)
                    }
                    _ => values.clone(),
                })
            });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    fn by_name(&self, originals: &str) -> serde_json::Result<Option<String>> {
        let by_id: BTreeMap<FieldId, String> = serde_json::from_str(originals)?;
        let by_name: BTreeMap<_, _> =
            by_id.iter().filter_map(|(id, text)| Some((&self.layout.column(*id)?.name, text))).collect();
        (!by_name.is_empty()).then(|| serde_json::to_string(&by_name)).transpose()
    }
}

/// Those of a file's rows that are not among `rows`.
pub fn all_but(file: &File, rows: &RoaringBitmap) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..file.rows);
    all - rows
}

impl Rows for FileRows {
    fn count(&self) -> u64 {
        self.count
    }

    fn batches(&self) -> Result<Batches> {
        let (projection, restamp) = (self.projection.clone(), self.restamp);
        let stored = decode(self.file.bytes.clone(), &projection.stored, &self.file.skip)?;
        Ok(Box::new(stored.map(move |batch| projection.apply(&batch?, restamp))))
    }

    fn encoded(&self) -> Option<Encoded> {
        self.as_is.then(|| self.file.clone())
    }
}
