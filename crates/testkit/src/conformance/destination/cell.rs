//! Single values, to write cases with and to compare exactly.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, ListArray, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Bool(bool),
    /// Also an unscaled decimal, a date or a time.
    Int(i128),
    /// The bits of an `f64`, so that NaN equals NaN and the two zeros differ.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Cell>),
}

pub fn int(value: impl Into<i128>) -> Cell {
    Cell::Int(value.into())
}

pub fn text(value: impl Into<String>) -> Cell {
    Cell::Text(value.into())
}

pub fn float(value: impl Into<f64>) -> Cell {
    let value = value.into();
    Cell::Float(if value.is_nan() { f64::NAN } else { value }.to_bits())
}

pub fn cast(array: &dyn Array, to: &DataType) -> ArrayRef {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        .unwrap_or_else(|error| panic!("{} as {to}: {error}", array.data_type()))
}

pub fn to_array(cells: &[&Cell], ty: &DataType) -> ArrayRef {
    macro_rules! each {
        ($variant:ident($value:ident) => $then:expr) => {
            cells.iter().map(|cell| match cell {
                Cell::Null => None,
                Cell::$variant($value) => Some($then),
                other => panic!("{other:?} is no {ty}"),
            })
        };
    }
    let plain: ArrayRef = match ty {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(each!(Bool(value) => *value))),
        DataType::Int32 | DataType::Date32 => Arc::new(Int32Array::from_iter(each!(Int(n) => *n as i32))),
        DataType::Float32 | DataType::Float64 => {
            Arc::new(Float64Array::from_iter(each!(Float(bits) => f64::from_bits(*bits))))
        }
        DataType::Decimal128(..) => {
            Arc::new(Decimal128Array::from_iter(each!(Int(n) => *n)).with_data_type(ty.clone()))
        }
        DataType::Utf8 => Arc::new(StringArray::from_iter(each!(Text(value) => value))),
        DataType::Binary | DataType::FixedSizeBinary(_) => {
            Arc::new(BinaryArray::from_iter(each!(Bytes(value) => value)))
        }
        DataType::List(element) => {
            let lists: Vec<_> = each!(List(items) => items).collect();
            let items: Vec<_> = lists.iter().flatten().copied().flatten().collect();
            Arc::new(ListArray::new(
                element.clone(),
                OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, Vec::len))),
                to_array(&items, element.data_type()),
                Some(lists.iter().map(Option::is_some).collect()),
            ))
        }
        _ => Arc::new(Int64Array::from_iter(each!(Int(n) => *n as i64))),
    };
    cast(&plain, ty)
}

pub fn from_array(array: &dyn Array) -> Vec<Cell> {
    fn each<T>(values: impl IntoIterator<Item = Option<T>>, cell: impl Fn(T) -> Cell) -> Vec<Cell> {
        values.into_iter().map(|value| value.map_or(Cell::Null, &cell)).collect()
    }
    match array.data_type() {
        DataType::Boolean => each(array.as_boolean(), Cell::Bool),
        DataType::Float32 | DataType::Float64 => {
            each(cast(array, &DataType::Float64).as_primitive::<Float64Type>(), float)
        }
        DataType::Decimal128(..) => each(array.as_primitive::<Decimal128Type>(), int),
        DataType::Utf8 => each(array.as_string::<i32>(), text),
        DataType::Binary | DataType::FixedSizeBinary(_) => {
            each(cast(array, &DataType::Binary).as_binary::<i32>(), |bytes| Cell::Bytes(bytes.to_vec()))
        }
        DataType::List(_) => each(array.as_list::<i32>().iter(), |items| Cell::List(from_array(&items))),
        _ => each(cast(array, &DataType::Int64).as_primitive::<Int64Type>(), int),
    }
}
