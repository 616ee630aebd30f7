//! Turns a batch into what is sent for it.
//!
//! Many new rows go by `COPY`. All else travels as a statement's parameters, one array a column. That
//! needs no staging table, can be pipelined, and lets the server cast each value to its column's type.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use bytes::Bytes;
use wakelog_model::layout::Layout;
use wakelog_model::{Column, Error, Result, Type, meta};
use wakelog_sql::list;

use super::catalog::{ColumnFacts, Facts};
use super::encode::{self, Encoder, Wire};
use super::originals;
use super::session::Binary;
use crate::connect::identifier;

pub enum Parcel {
    Copy(Bytes),
    Arrays(Arrays),
}

pub struct Arrays {
    /// Gives the rows, with their columns' names and types.
    pub query: String,
    pub parameters: Vec<Binary>,
}

/// A table as it is stored.
pub struct Target {
    pub layout: Layout,
    pub facts: Facts,
}

impl Target {
    /// Sends only `columns`, and by `COPY` if that is allowed and needs no cast.
    pub fn pack(&self, batch: &RecordBatch, columns: &[&Column], may_copy: bool) -> Result<Parcel> {
        let mut arrays: Vec<_> = columns.iter().map(|column| array(batch, column)).collect::<Result<_>>()?;
        let restored = originals::to_restore(columns, &arrays)?;
        originals::set_nul_aside(columns, |column| self.layout.key.contains(&column.id), &mut arrays)?;
        let facts: Vec<_> = columns.iter().map(|column| self.column_facts(column)).collect::<Result<_>>()?;
        let wires: Vec<_> =
            columns.iter().zip(&facts).map(|(column, facts)| Wire::of(&column.ty, facts.type_oid)).collect();
        let encoders = (0..columns.len()).map(|at| Encoder::new(&arrays[at], &columns[at].ty, &wires[at]));
        let encoders: Vec<_> = encoders.collect::<Result<_>>()?;

        let needs_no_cast = wires.iter().zip(&facts).all(|(wire, facts)| wire.scalar.oid() == facts.type_oid);
        if may_copy && needs_no_cast && restored.is_empty() {
            return Ok(Parcel::Copy(encode::copy_rows(&encoders, batch.num_rows())?));
        }
        let mut parameters: Vec<_> = encoders.iter().map(Encoder::array).collect::<Result<_>>()?;
        let mut values = Vec::new();
        for (at, (column, ColumnFacts { cast, .. })) in columns.iter().zip(facts).enumerate() {
            let via = if matches!(column.ty, Type::List(_)) { "::text[]" } else { "" };
            let mut value = format!("p{}{via}::{cast}", at + 1);
            if let Some(texts) = restored.get(&at) {
                parameters.push(Encoder::new(texts, &Type::Text, &Wire::of(&Type::Text, 0))?.array()?);
                value = format!("coalesce(p{}::{cast}, {value})", parameters.len());
            }
            values.push(format!("{value} AS {}", identifier(&column.name)));
        }
        // In a select list the arrays are walked side by side; in FROM they would be stored first.
        let sent = list((1..=parameters.len()).map(|number| format!("unnest(${number}) AS p{number}")));
        Ok(Parcel::Arrays(Arrays {
            query: format!("SELECT {} FROM (SELECT {sent}) AS sent", list(values)),
            parameters,
        }))
    }

    fn column_facts(&self, column: &Column) -> Result<&ColumnFacts> {
        self.facts.columns.get(&column.name).ok_or_else(|| {
            let message =
                format!("someone has dropped or renamed the column {} of {}", column.name, self.layout.name);
            Error::blocked("column_missing", message)
                .with_fix("put it back, or drop the table to have it delivered afresh")
        })
    }
}

fn array(batch: &RecordBatch, column: &Column) -> Result<ArrayRef> {
    match batch.column_by_name(&column.name) {
        Some(array) => Ok(array.clone()),
        None if column.id == meta::ORIGINAL => Ok(new_null_array(&column.ty.arrow(), batch.num_rows())),
        None => Err(Error::internal(format_args!("a step lacks the column {}", column.name))),
    }
}
