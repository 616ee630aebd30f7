//! From a PostgreSQL type to the model's.

use std::collections::HashMap;

use serde::Deserialize;
use tokio_postgres::types::Type as Pg;
use wakelog_model::{Error, NativeType, Result, Type};

use crate::connect::Wire;
use crate::source::link::{oids, select};
use crate::source::values::Codec;

const FIRST_USER_OID: u32 = 16_384;

/// Each type that the tables' columns use, at any depth, once for each modifier that it has there.
const TYPES: &str = "
    WITH RECURSIVE used (oid, modifier) AS (
        SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = ANY($tables) AND attnum > 0 AND NOT attisdropped
        UNION
        SELECT part.* FROM used JOIN pg_type t USING (oid), LATERAL (
            SELECT t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
            UNION ALL SELECT t.typelem, used.modifier WHERE t.typtype = 'b' AND t.typelem <> 0
            UNION ALL SELECT rngsubtype, -1 FROM pg_range WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT atttypid, -1 FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        ) part
    )
    SELECT t.oid::int8, modifier, format_type(t.oid, modifier) AS name, typtype AS kind, ascii(typdelim::text) AS delimiter,
        typnamespace::regnamespace::text AS schema,
        CASE WHEN typtype = 'd' THEN json_build_array(typbasetype::int8, typtypmod) END AS base,
        (SELECT oid::int8 FROM pg_type element WHERE element.oid = t.typelem AND element.typarray = t.oid) AS element,
        ARRAY(SELECT rngsubtype::int8 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
              UNION ALL SELECT atttypid::int8 FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
        ) AS parts,
        ARRAY(SELECT json_build_array(oid::int8, xmin::text::int8) FROM pg_enum WHERE enumtypid = t.oid
              UNION ALL SELECT json_build_array(t.oid::int8, sum(attnum * CASE WHEN attisdropped THEN 2000 ELSE 1 END))
              FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 HAVING count(*) > 0
        ) AS spelling,
        ARRAY(SELECT json_build_array(encode(sent, 'hex'), xmin::text::int8)
              FROM pg_enum, textsend(enumlabel::text) sent WHERE enumtypid = t.oid
        ) AS labels
    FROM used JOIN pg_type t USING (oid)";

#[derive(Deserialize)]
struct Entry {
    oid: u32,
    modifier: i32,
    name: String,
    schema: String,
    kind: char,
    delimiter: u8,
    base: Option<(u32, i32)>,
    element: Option<u32>,
    /// A range's subtype, or a composite's fields.
    parts: Vec<u32>,
    spelling: Vec<(u32, u64)>,
    /// In hexadecimal, since a label need not be valid text.
    labels: Vec<(String, u32)>,
}

/// An enum's labels as the server sends them, each with the `xmin` of its catalog row.
pub type Labels = HashMap<Vec<u8>, u32>;

pub struct Types {
    entries: HashMap<(u32, i32), Entry>,
    money_scale: u8,
}

pub struct Resolved {
    pub ty: Type,
    pub codec: Codec,
    pub native: NativeType,
    /// The schema that has its `=`, for a type that an extension defines.
    pub operators: Option<String>,
}

impl Types {
    pub async fn load(wire: &mut Wire, tables: &[u32], money_scale: u8) -> Result<Self> {
        let entries: Vec<Entry> =
            select(wire, &TYPES.replace("$tables", &oids(tables.iter().copied()))).await?;
        Ok(Self {
            entries: entries.into_iter().map(|entry| ((entry.oid, entry.modifier), entry)).collect(),
            money_scale,
        })
    }

    fn entry(&self, key: (u32, i32)) -> Result<&Entry> {
        self.entries
            .get(&key)
            .ok_or_else(|| Error::internal(format_args!("type {} is not in the catalog", key.0)))
    }

    /// `is_nested` says that the column was declared with several dimensions.
    pub fn resolve(&self, oid: u32, modifier: i32, is_nested: bool) -> Result<Resolved> {
        let entry = self.entry((oid, modifier))?;
        if let Some((oid, modifier)) = entry.base {
            return self.resolve(oid, modifier, is_nested);
        }
        if let Some(element) = entry.element {
            let Resolved { ty, codec, mut native, .. } = self.resolve(element, modifier, false)?;
            let (ty, codec) = match ty {
                // An array of a domain over an array: no built-in type reads its text.
                _ if native.name.ends_with("[]") => {
                    native = native_type(entry);
                    return Ok(Resolved { ty: Type::Text, codec: Codec::Printed, native, operators: None });
                }
                _ if is_nested => (Type::Text, Codec::Printed),
                _ => (
                    Type::List(ty.into()),
                    Codec::List(codec.into(), self.entry((element, modifier))?.delimiter),
                ),
            };
            native.name += "[]";
            native.family += "[]";
            return Ok(Resolved { ty, codec, native, operators: None });
        }
        let (ty, codec) = match built_in(oid, modifier) {
            Some(known) => known,
            None if oid == Pg::MONEY.oid() => {
                (Type::Decimal { precision: 19, scale: self.money_scale }, Codec::Money)
            }
            None if entry.kind == 'e' => (Type::Text, Codec::Text),
            None => (Type::Text, Codec::Printed),
        };
        let operators = (oid >= FIRST_USER_OID && entry.kind == 'b').then(|| entry.schema.clone());
        Ok(Resolved { ty, codec, native: native_type(entry), operators })
    }

    /// `None` unless the type is an enum, or a domain over one.
    pub fn labels(&self, oid: u32, modifier: i32) -> Result<Option<Labels>> {
        let entry = self.entry((oid, modifier))?;
        if let Some((oid, modifier)) = entry.base {
            return self.labels(oid, modifier);
        }
        let decode =
            |(label, version): &(String, u32)| Ok((hex::decode(label).map_err(Error::internal)?, *version));
        (entry.kind == 'e').then(|| entry.labels.iter().map(decode).collect()).transpose()
    }

    /// What else decides how a value is printed: each enum label and each composite inside the type, by
    /// its OID and with a number that changes when it does.
    pub fn spelling(&self, oid: u32, modifier: i32, found: &mut Vec<(u32, u64)>) -> Result<()> {
        let entry = self.entry((oid, modifier))?;
        found.extend(&entry.spelling);
        let inner = entry.base.into_iter().chain(entry.element.map(|element| (element, modifier)));
        inner
            .chain(entry.parts.iter().map(|part| (*part, -1)))
            .try_for_each(|(oid, modifier)| self.spelling(oid, modifier, found))
    }
}

/// The scalar types that have a form of their own in the model.
pub fn built_in(oid: u32, modifier: i32) -> Option<(Type, Codec)> {
    Some(match Pg::from_oid(oid)? {
        Pg::BOOL => (Type::Bool, Codec::Bool),
        Pg::INT2 => (Type::Int16, Codec::Int32),
        Pg::INT4 => (Type::Int32, Codec::Int32),
        Pg::INT8 | Pg::OID => (Type::Int64, Codec::Int64),
        Pg::FLOAT4 => (Type::Float32, Codec::Float32),
        Pg::FLOAT8 => (Type::Float64, Codec::Float64),
        Pg::NUMERIC => {
            // From version 15 the scale may be negative, or above the precision.
            let size = numeric_size(modifier)
                .map(|(precision, scale)| ((precision - scale.min(0)).max(scale), scale.max(0)));
            match size {
                Some((precision @ ..=38, scale)) => {
                    let (precision, scale) = (precision as u8, scale as u8);
                    (Type::Decimal { precision, scale }, Codec::Decimal(precision, scale))
                }
                _ => (Type::Numeric, Codec::Numeric),
            }
        }
        Pg::TEXT | Pg::VARCHAR | Pg::BPCHAR | Pg::NAME => (Type::Text, Codec::Text),
        Pg::JSON => (Type::Json, Codec::Text),
        Pg::JSONB => (Type::Json, Codec::Jsonb),
        Pg::BYTEA => (Type::Bytes, Codec::Bytes),
        Pg::UUID => (Type::Uuid, Codec::Uuid),
        Pg::DATE => (Type::Date, Codec::Date),
        Pg::TIME => (Type::Time, Codec::Time),
        Pg::TIMESTAMP => (Type::Timestamp, Codec::Timestamp),
        Pg::TIMESTAMPTZ => (Type::TimestampTz, Codec::TimestampTz),
        _ => return None,
    })
}

fn numeric_size(modifier: i32) -> Option<(i32, i32)> {
    let packed = (modifier >= 4).then(|| modifier - 4)?;
    Some((packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024))
}

fn native_type(entry: &Entry) -> NativeType {
    let modifier = u32::try_from(entry.modifier).ok();
    let (family, width) = match (Pg::from_oid(entry.oid), numeric_size(entry.modifier)) {
        (Some(Pg::INT2), _) => ("integer".into(), Some(2)),
        (Some(Pg::INT4), _) => ("integer".into(), Some(4)),
        (Some(Pg::INT8), _) => ("integer".into(), None),
        (Some(Pg::FLOAT4), _) => ("float".into(), Some(4)),
        (Some(Pg::FLOAT8), _) => ("float".into(), None),
        (Some(Pg::TEXT | Pg::VARCHAR), _) => ("text".into(), modifier.map(|length| length - 4)),
        (Some(Pg::BPCHAR), _) => ("character".into(), modifier.map(|length| length - 4)),
        (Some(Pg::VARBIT), _) => ("varbit".into(), modifier),
        (Some(Pg::NUMERIC), Some((precision, scale))) => {
            (format!("numeric scale {scale}"), Some(precision as u32))
        }
        (Some(ty @ (Pg::TIME | Pg::TIMETZ | Pg::TIMESTAMP | Pg::TIMESTAMPTZ)), _) => {
            (ty.name().into(), modifier.filter(|digits| *digits < 6))
        }
        // By number, so that renaming a type changes nothing else.
        _ if entry.oid >= FIRST_USER_OID => (format!("type {} {}", entry.oid, entry.modifier), None),
        _ => (entry.name.clone(), None),
    };
    NativeType { system: "postgres".into(), name: entry.name.clone(), family, width }
}
