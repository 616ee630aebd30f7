//! What a manifest says of a data file.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use wakelog_model::layout::Layout;
use wakelog_model::{Error, FieldId, Result, Type, field_id, meta};

/// Beyond the key and the added columns. Iceberg's own writer stops at the same number.
const COLUMNS_WITH_BOUNDS: usize = 100;
const LONGEST_BOUND: usize = 128;

#[derive(Clone, Debug)]
pub struct DataFile {
    /// Within the table's folder.
    pub(crate) name: String,
    pub rows: u64,
    pub bytes: u64,
    pub(crate) columns: Arc<BTreeMap<FieldId, ColumnSummary>>,
    pub(crate) first_row_id: Option<i64>,
    pub(crate) listing: Option<Listing>,
    pub(crate) vector: Option<Vector>,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnSummary {
    pub nulls: u64,
    pub bounds: Option<(Bound, Bound)>,
}

/// A value in a form that stays the same when its column is promoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    /// Also a boolean, a date, a time or an unscaled decimal.
    Number(i128),
    Bytes(Vec<u8>),
}

/// A data file's deleted rows: a deletion vector alone in its Puffin file, or a position delete file.
#[derive(Clone, Debug)]
pub(crate) struct Vector {
    pub name: String,
    pub bytes: u64,
    /// Where the vector is. `None` for a position delete file.
    pub blob: Option<std::ops::Range<u64>>,
    pub rows: u64,
    pub listing: Option<Listing>,
}

/// The snapshot that added a file, and the manifest that has it now.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub snapshot: i64,
    pub sequence: i64,
    pub manifest: Arc<str>,
}

impl DataFile {
    /// From the file's footer. `None` unless Iceberg lets a reader take each of its columns as the
    /// layout's.
    pub(crate) fn describe(name: String, file: &Bytes, layout: &Layout) -> Result<Option<Self>> {
        let footer = ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).map_err(Error::internal)?;
        let groups = footer.metadata().row_groups();
        let mut columns = BTreeMap::new();
        // A list is the only nesting, so each column has one leaf.
        for (leaf, field) in footer.schema().fields().iter().enumerate() {
            let Some(id) = field_id(field) else { return Ok(None) };
            let Some(column) = layout.column(id) else { continue };
            if !is_promotion(field.data_type(), &column.ty.arrow()) {
                return Ok(None);
            }
            let wanted = leaf < COLUMNS_WITH_BOUNDS || meta::is_meta(id) || layout.key.contains(&id);
            if wanted && !matches!(column.ty, Type::List(_)) {
                let summary = summarize(groups.iter().map(|group| group.column(leaf)), &column.ty);
                columns.extend(summary.map(|summary| (id, summary)));
            }
        }
        let (rows, bytes) = (footer.metadata().file_metadata().num_rows() as u64, file.len() as u64);
        let columns = Arc::new(columns);
        Ok(Some(Self { name, rows, bytes, columns, first_row_id: None, listing: None, vector: None }))
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.vector.as_ref().map_or(0, |vector| vector.rows)
    }

    /// Deleted rows count, as they do for [`DataFile::bounds`].
    pub fn nulls(&self, column: FieldId) -> Option<u64> {
        self.columns.get(&column).map(|summary| summary.nulls)
    }

    /// No value is lower than the first or higher than the second.
    pub fn bounds(&self, column: FieldId) -> Option<&(Bound, Bound)> {
        self.columns.get(&column)?.bounds.as_ref()
    }
}

fn is_promotion(stored: &DataType, wanted: &DataType) -> bool {
    match (stored, wanted) {
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(precision, scale), DataType::Decimal128(wide, same)) => {
            precision <= wide && scale == same
        }
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(same, Some(_))) => unit == same,
        (DataType::List(stored), DataType::List(wanted)) => {
            is_promotion(stored.data_type(), wanted.data_type())
        }
        _ => stored == wanted,
    }
}

fn summarize<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>, ty: &Type) -> Option<ColumnSummary> {
    let (mut nulls, mut each) = (0, Vec::new());
    for chunk in chunks {
        let statistics = chunk.statistics()?;
        nulls += statistics.null_count_opt()?;
        if statistics.null_count_opt()? < chunk.num_values() as u64 {
            each.push(chunk_bounds(statistics, ty));
        }
    }
    let each: Option<Vec<_>> = each.into_iter().collect();
    let bounds = each.into_iter().flatten().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    Some(ColumnSummary { nulls, bounds })
}

/// A string that was cut short has been rounded outwards, so it is a bound still. UUIDs get none,
/// because readers disagree on their order.
fn chunk_bounds(statistics: &Statistics, ty: &Type) -> Option<(Bound, Bound)> {
    fn both<T>(
        low: Option<T>,
        high: Option<T>,
        bound: impl Fn(T) -> Option<Bound>,
    ) -> Option<(Bound, Bound)> {
        Some((bound(low?)?, bound(high?)?))
    }
    let (low, high) = (statistics.min_bytes_opt(), statistics.max_bytes_opt());
    match (statistics, ty) {
        (Statistics::Boolean(of), _) => {
            both(of.min_opt(), of.max_opt(), |n| Some(Bound::Number((*n).into())))
        }
        (Statistics::Int32(of), _) => both(of.min_opt(), of.max_opt(), |n| Some(Bound::Number((*n).into()))),
        (Statistics::Int64(of), _) => both(of.min_opt(), of.max_opt(), |n| Some(Bound::Number((*n).into()))),
        (Statistics::FixedLenByteArray(_), Type::Decimal { .. }) => {
            both(low, high, |bytes| Bound::signed(bytes.iter()))
        }
        (Statistics::ByteArray(_), _) => {
            both(low, high, |bytes| (bytes.len() <= LONGEST_BOUND).then(|| Bound::Bytes(bytes.to_vec())))
        }
        _ => None,
    }
}

/// Iceberg's binary form of single values. `ty` is its name for the column's type.
impl Bound {
    pub(super) fn encode(&self, ty: &str) -> Option<Vec<u8>> {
        Some(match self {
            // Parquet may have cut a string within a character.
            Self::Bytes(bytes) if ty == "string" => str::from_utf8(bytes).ok()?.into(),
            Self::Bytes(bytes) => bytes.clone(),
            Self::Number(n) if ty.starts_with("decimal") => {
                let spare_bits = if *n < 0 { n.leading_ones() } else { n.leading_zeros() } - 1;
                n.to_be_bytes()[spare_bits as usize / 8..].into()
            }
            Self::Number(n) => n.to_le_bytes()[..number_bytes(ty)?].into(),
        })
    }

    /// A number is shorter than its type if the column has been promoted since.
    pub(super) fn decode(bytes: &[u8], ty: &str) -> Option<Self> {
        match ty {
            "string" | "binary" => Some(Self::Bytes(bytes.into())),
            _ if ty.starts_with("decimal") => Self::signed(bytes.iter()),
            _ => number_bytes(ty).and_then(|_| Self::signed(bytes.iter().rev())),
        }
    }

    /// From two's complement, with the highest byte first.
    fn signed<'a>(mut bytes: impl Iterator<Item = &'a u8>) -> Option<Self> {
        let first = i128::from(*bytes.next()? as i8);
        Some(Self::Number(bytes.fold(first, |n, byte| n << 8 | i128::from(*byte))))
    }
}

fn number_bytes(ty: &str) -> Option<usize> {
    match ty {
        "boolean" => Some(1),
        "int" | "date" => Some(4),
        "long" | "time" | "timestamp" | "timestamptz" => Some(8),
        _ => None,
    }
}
