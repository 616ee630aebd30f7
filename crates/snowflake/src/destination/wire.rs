//! Rows as the Parquet files that are staged. They do not depend on a table's settings.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, RecordBatch, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use uuid::Uuid;
use wakelog_model::layout::Layout;
use wakelog_model::{Error, Result, field_id};

use super::dialect::LARGEST_SCALE;

/// Columns that a file of changes has besides the table's: the order of its step, and whether that is a delete.
pub const STEP: &str = "_wakelog_step";
pub const REMOVES: &str = "_wakelog_removes";

/// Plain encodings only, which every one of Snowflake's Parquet readers takes.
pub fn encode(layout: &Layout, batches: Vec<RecordBatch>, change: Option<(i32, bool)>) -> Result<Vec<u8>> {
    let mut writer = None;
    for batch in batches {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let column = field_id(field).and_then(|id| layout.column(id));
            let column =
                column.ok_or_else(|| Error::internal(format_args!("{} is not a column", field.name())))?;
            columns.push((column.name.as_str(), convert(array)?, true));
        }
        if let Some((step, removes)) = change {
            columns.push((STEP, Arc::new(Int32Array::from_value(step, batch.num_rows())), false));
            columns.push((REMOVES, Arc::new(BooleanArray::from(vec![removes; batch.num_rows()])), false));
        }
        let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => writer.insert(start(&batch)?),
        };
        writer.write(&batch).map_err(Error::internal)?;
    }
    writer.ok_or_else(|| Error::internal("a file was given no rows"))?.into_inner().map_err(Error::internal)
}

fn start(batch: &RecordBatch) -> Result<ArrowWriter<Vec<u8>>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).map_err(Error::internal)
}

/// In a type that Snowflake has.
pub fn convert(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float32 => cast(array, &DataType::Float64)?,
        DataType::Decimal128(_, scale) if *scale > LARGEST_SCALE as i8 => cast(array, &DataType::Utf8)?,
        DataType::FixedSizeBinary(_) => {
            let (mut texts, mut buffer) =
                (StringBuilder::with_capacity(array.len(), array.len() * 36), [0; 36]);
            for value in array.as_fixed_size_binary() {
                let uuid = value.map(Uuid::from_slice).transpose().map_err(Error::internal)?;
                texts.append_option(uuid.map(|uuid| &*uuid.hyphenated().encode_lower(&mut buffer)));
            }
            Arc::new(texts.finish())
        }
        DataType::List(_) => lists_as_json(array.as_list())?,
        _ => array.clone(),
    })
}

/// Numbers and booleans stay so, and all else becomes strings.
fn lists_as_json(lists: &ListArray) -> Result<ArrayRef> {
    let elements = convert(lists.values())?;
    let formatter = ArrayFormatter::try_new(&elements, &FormatOptions::new())?;
    let (mut documents, mut text, mut quoted) = (StringBuilder::new(), String::new(), Vec::new());
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        if lists.is_null(row) {
            documents.append_null();
            continue;
        }
        let mut separator = "";
        documents.write_char('[').map_err(Error::internal)?;
        for at in ends[0] as usize..ends[1] as usize {
            let float = elements.as_primitive_opt::<Float64Type>().map(|floats| floats.value(at));
            let ty = elements.data_type();
            let written = match float {
                _ if elements.is_null(at) => write!(documents, "{separator}null"),
                // Only an exponent makes Snowflake take a number for a float.
                Some(float) if float.is_finite() => write!(documents, "{separator}{float:e}"),
                None if ty.is_numeric() || *ty == DataType::Boolean => {
                    write!(documents, "{separator}{}", formatter.value(at))
                }
                _ => {
                    text.clear();
                    quoted.clear();
                    formatter.value(at).write(&mut text)?;
                    serde_json::to_writer(&mut quoted, &text).map_err(Error::internal)?;
                    write!(documents, "{separator}{}", String::from_utf8_lossy(&quoted))
                }
            };
            written.map_err(Error::internal)?;
            separator = ",";
        }
        documents.append_value("]");
    }
    Ok(Arc::new(documents.finish()))
}

/// Snowflake documents that a `COPY` which matches columns by name fails on an empty string.
pub fn has_empty_text(batch: &RecordBatch) -> bool {
    let mut texts = batch.columns().iter().filter_map(|array| array.as_string_opt::<i32>());
    texts.any(|texts| texts.iter().any(|text| text == Some("")))
}
