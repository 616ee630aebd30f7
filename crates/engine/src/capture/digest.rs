//! A 128-bit hash of each row. Row IDs are made from it and stored, so it must never change.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use twox_hash::XxHash3_128;

type Feed<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub fn digests(columns: &[ArrayRef]) -> Vec<u128> {
    let feeds: Vec<_> = columns.iter().map(feed).collect();
    let mut bytes = Vec::new();
    let digest = |row| {
        bytes.clear();
        feeds.iter().for_each(|feed| feed(row, &mut bytes));
        XxHash3_128::oneshot(&bytes)
    };
    (0..columns.first().map_or(0, Array::len)).map(digest).collect()
}

fn feed(array: &ArrayRef) -> Feed<'_> {
    // A long value stands in by its own hash, so that it is not copied.
    fn sized(value: &[u8], bytes: &mut Vec<u8>) {
        bytes.extend((value.len() as u32).to_le_bytes());
        match value.len() {
            ..=256 => bytes.extend_from_slice(value),
            _ => bytes.extend(XxHash3_128::oneshot(value).to_le_bytes()),
        }
    }
    let value: Feed = match array.data_type() {
        DataType::Boolean => Box::new(|row, bytes| bytes.push(array.as_boolean().value(row).into())),
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            Box::new(|row, bytes| sized(texts.value(row).as_bytes(), bytes))
        }
        DataType::Binary => Box::new(|row, bytes| sized(array.as_binary::<i32>().value(row), bytes)),
        DataType::FixedSizeBinary(_) => {
            Box::new(|row, bytes| bytes.extend_from_slice(array.as_fixed_size_binary().value(row)))
        }
        DataType::List(_) => {
            let (offsets, element) =
                (array.as_list::<i32>().value_offsets(), feed(array.as_list::<i32>().values()));
            Box::new(move |row, bytes| {
                bytes.extend((offsets[row + 1] - offsets[row]).to_le_bytes());
                (offsets[row]..offsets[row + 1]).for_each(|index| element(index as usize, bytes));
            })
        }
        fixed => {
            let (data, width) =
                (array.to_data(), fixed.primitive_width().expect("every other type has a fixed width"));
            Box::new(move |row, bytes| {
                bytes.extend_from_slice(&data.buffers()[0][(data.offset() + row) * width..][..width])
            })
        }
    };
    let nulls = array.nulls();
    Box::new(move |row, bytes| {
        let is_valid = nulls.is_none_or(|nulls| nulls.is_valid(row));
        bytes.push(is_valid.into());
        if is_valid {
            value(row, bytes);
        }
    })
}
