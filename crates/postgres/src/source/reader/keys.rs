//! Conditions that find rows by key. Only the server compares values.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Decimal128Type, DecimalType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use wakelog_model::source::SourceColumn;
use wakelog_model::{Result, Type};

use crate::connect::literal;
use crate::source::catalog::Attribute;
use crate::source::values::Codec;

pub struct Key<'a> {
    /// The column in the query.
    pub sql: String,
    pub column: &'a SourceColumn,
    pub attribute: &'a Attribute,
    pub values: &'a ArrayRef,
}

/// One condition for each way in which the keys have NULLs, so that every one can use an index.
pub fn conditions(keys: &[Key]) -> Result<Vec<String>> {
    let texts = keys.iter().map(|key| texts(key.values, &key.attribute.codec)).collect::<Result<Vec<_>>>()?;
    let mut by_nulls = BTreeMap::<Vec<bool>, Vec<usize>>::new();
    for row in 0..texts.first().map_or(0, Vec::len) {
        by_nulls.entry(texts.iter().map(|texts| texts[row].is_none()).collect()).or_default().push(row);
    }
    let condition = |(nulls, rows): (Vec<bool>, Vec<usize>)| {
        let (mut lists, mut names, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        for (index, key) in keys.iter().enumerate() {
            lists.push(format!(
                "{}::text[]",
                literal(&array(rows.iter().map(|row| &texts[index][*row]), b','))
            ));
            names.push(format!("k{index}"));
            tests.push(if nulls[index] {
                format!("{} IS NULL", key.sql)
            } else {
                equals(key, &names[index])
            });
        }
        format!(
            "EXISTS (SELECT FROM unnest({}) k ({}) WHERE {})",
            lists.join(", "),
            names.join(", "),
            tests.join(" AND ")
        )
    };
    let conditions: Vec<_> = by_nulls.into_iter().map(condition).collect();
    Ok(if conditions.is_empty() { vec!["false".into()] } else { conditions })
}

fn equals(Key { sql, column, attribute, .. }: &Key, name: &str) -> String {
    // `json` has no `=`. The cast of the column only takes a domain to its base type.
    let ty = if (&column.ty, &attribute.codec) == (&Type::Json, &Codec::Text) {
        "text"
    } else {
        &column.native.name
    };
    let schema = attribute.operators.as_deref().unwrap_or("pg_catalog");
    format!("{sql}::{ty} OPERATOR({schema}.=) k.{name}::{ty}")
}

/// Each value as its type's input function reads it.
fn texts(values: &ArrayRef, codec: &Codec) -> Result<Vec<Option<String>>> {
    let formatter = ArrayFormatter::try_new(values, &FormatOptions::new())?;
    let text = |row: usize| {
        Ok(match codec {
            Codec::Bytes => format!("\\x{}", formatter.value(row)),
            // The session's locale has two decimals, whatever the column's currency has.
            Codec::Money => {
                Decimal128Type::format_decimal(values.as_primitive::<Decimal128Type>().value(row), 38, 2)
            }
            Codec::List(element, delimiter) => {
                array(texts(&values.as_list::<i32>().value(row), element)?.iter(), *delimiter)
            }
            _ => formatter.value(row).try_to_string()?,
        })
    };
    (0..values.len()).map(|row| values.is_valid(row).then(|| text(row)).transpose()).collect()
}

fn array<'a>(elements: impl Iterator<Item = &'a Option<String>>, delimiter: u8) -> String {
    let quote = |text: &String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let elements: Vec<_> = elements.map(|element| element.as_ref().map_or("NULL".into(), quote)).collect();
    format!("{{{}}}", elements.join(&char::from(delimiter).to_string()))
}
