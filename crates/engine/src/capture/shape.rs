//! Applies the rules to a source's values. Nothing before this step may reach a disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use ring::hmac;
use wakelog_log::{Positions, Shape, Table, Treatment};
use wakelog_model::meta::Op;
use wakelog_model::source::{Cell, Changes, Values};
use wakelog_model::{Error, FieldId, Micros, Result, Type};

use super::convert::{self, Originals};
use super::copy::Tools;
use super::incoming::Incoming;

/// One row's `_wakelog_original`.
pub type RowOriginals = BTreeMap<FieldId, String>;

pub struct Shaper {
    pub shape: Arc<Shape>,
    /// For each logged column but the row ID: its index in the source, its ID and its treatment.
    columns: Vec<(usize, FieldId, Treatment)>,
    /// Indices of the key's columns among the logged ones. Empty if the key is synthetic.
    pub key: Vec<usize>,
    hash_key: Option<hmac::Key>,
}

impl Shaper {
    pub fn new(table: &Table, hash_key: Option<hmac::Key>) -> Self {
        let bindings = table.bindings.iter().enumerate();
        let columns: Vec<_> = bindings
            .filter_map(|(index, binding)| Some((index, binding.id?, binding.treatment.clone())))
            .collect();
        let key =
            table.key.iter().filter_map(|id| columns.iter().position(|column| column.1 == *id)).collect();
        Self { shape: Shape::of(table), columns, key, hash_key }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn id(&self, column: usize) -> FieldId {
        self.columns[column].1
    }

    /// The source's indices for these logged columns.
    pub fn in_source(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        columns.into_iter().map(|column| self.columns[column].0).collect()
    }

    pub fn key_of(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.key.iter().map(|index| columns[*index].clone()).collect()
    }

    /// The logged columns, then `_wakelog_original`.
    pub fn values(&self, values: Values) -> Result<Vec<ArrayRef>> {
        let mut by_column: BTreeMap<usize, Originals> = BTreeMap::new();
        let mut originals = values.originals;
        originals.sort_unstable_by_key(|(cell, _)| *cell);
        for (cell, text) in originals {
            by_column.entry(cell.column as usize).or_default().push((cell.row, text));
        }
        let (mut columns, mut by_row) = (Vec::new(), BTreeMap::<u32, RowOriginals>::new());
        for ((index, id, treatment), field) in self.columns.iter().zip(self.shape.schema.fields()) {
            let (array, originals) = (&values.columns[*index], by_column.remove(index).unwrap_or_default());
            let (array, originals) = match (treatment, &self.hash_key) {
                (Treatment::Keep, _) => (cast(array, field.data_type())?, originals),
                (Treatment::Convert(ty), _) => convert::convert(array, originals, ty)?,
                (Treatment::Hash, Some(key)) => (convert::hash(array, originals, key)?, Vec::new()),
                (Treatment::Hash | Treatment::Exclude, _) => {
                    return Err(Error::internal("a column has no treatment"));
                }
            };
            if !originals.is_empty() && self.shape.key.contains(id) {
                let message =
                    format!("key column {} has a value that its type cannot hold exactly", field.name());
                return Err(Error::blocked("key_unfit", message)
                    .with_fix(format_args!("give the table `types: {{{:?}: text}}`", field.name())));
            }
            for (row, text) in originals {
                by_row.entry(row).or_default().insert(*id, text);
            }
            columns.push(array);
        }
        columns.push(originals_column(values.rows, by_row)?);
        Ok(columns)
    }

    pub fn changes(&self, changes: Changes) -> Result<Incoming> {
        let Changes { values, kinds, transactions, times, unchanged, .. } = changes;
        let logged = |cell: &Cell| {
            let column =
                self.columns.binary_search_by_key(&(cell.column as usize), |column| column.0).ok()?;
            Some(Cell { row: cell.row, column: column as u32 })
        };
        let unchanged = unchanged.iter().filter_map(logged).collect();
        let source_key = self
            .in_source(self.key.iter().copied())
            .into_iter()
            .map(|index| values.columns[index].clone())
            .collect();
        Ok(Incoming { columns: self.values(values)?, kinds, transactions, times, unchanged, source_key })
    }

    /// A batch for the log. `columns` end with `_wakelog_original`.
    pub fn batch(
        &self,
        mut columns: Vec<ArrayRef>,
        positions: &Positions,
        times: Vec<Micros>,
        ops: Vec<i32>,
    ) -> Result<RecordBatch> {
        columns.extend([
            Arc::new(Int64Array::from_iter_values(positions.take(ops.len()))) as ArrayRef,
            Arc::new(TimestampMicrosecondArray::from(times).with_data_type(Type::TimestampTz.arrow())),
            Arc::new(Int32Array::from(ops)),
        ]);
        Ok(RecordBatch::try_new(self.shape.schema.clone(), columns)?)
    }

    /// The same for rows that the capture found by itself, just now.
    pub fn stamped(&self, columns: Vec<ArrayRef>, tools: &Tools, op: Op) -> Result<RecordBatch> {
        let rows = columns.first().map_or(0, |column| column.len());
        self.batch(columns, &tools.positions, vec![tools.clock.now(); rows], vec![op as i32; rows])
    }
}

pub fn originals_column(rows: usize, by_row: BTreeMap<u32, RowOriginals>) -> Result<ArrayRef> {
    if by_row.is_empty() {
        return Ok(Arc::new(StringArray::new_null(rows)));
    }
    let texts = (0..rows as u32).map(|row| by_row.get(&row).map(serde_json::to_string).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray, _>>().map_err(Error::internal)?))
}
