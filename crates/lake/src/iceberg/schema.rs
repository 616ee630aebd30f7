//! A table's columns, as Iceberg's JSON has them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakelog_model::layout::Layout;
use wakelog_model::{Error, Result, Type};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub(crate) struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    fields: Vec<Field>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Field {
    id: i32,
    name: String,
    required: bool,
    #[serde(rename = "type")]
    ty: Value,
    /// Only another program sets one. It changes what older files are read as.
    #[serde(skip_serializing_if = "Option::is_none")]
    initial_default: Option<Value>,
}

impl Schema {
    pub fn of(layout: &Layout, schema_id: i32) -> Result<Self> {
        let lists = layout.columns.iter().filter(|column| matches!(column.ty, Type::List(_)));
        let mut names: HashSet<_> = lists.map(|list| format!("{}.element", list.name)).collect();
        if let Some(twin) = layout.columns.iter().find(|column| !names.insert(column.name.clone())) {
            let message = format!(
                "Iceberg cannot hold the columns of {}: two fields are named {}",
                layout.name, twin.name
            );
            return Err(Error::blocked("columns_refused", message).with_fix("rename or exclude the column"));
        }
        let fields = layout.columns.iter().map(|column| Field {
            id: column.id.0,
            name: column.name.clone(),
            required: false,
            ty: type_of(&column.ty, column.id.0),
            initial_default: None,
        });
        Ok(Self { schema_id, fields: fields.collect() })
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.fields == other.fields
    }

    pub fn highest_field_id(&self) -> i32 {
        let element = |field: &Field| field.ty["element-id"].as_i64().map_or(field.id, |id| id as i32);
        self.fields.iter().map(element).max().unwrap_or(0)
    }

    /// The IDs and type names of the columns that are not nested.
    pub fn primitives(&self) -> impl Iterator<Item = (i32, &str)> {
        self.fields.iter().filter_map(|field| Some((field.id, field.ty.as_str()?)))
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        // Writers differ in the space in `decimal(12, 2)`.
        let tight = |field: &Self| field.ty.to_string().replace(' ', "");
        (self.id, &self.name, self.required, &self.initial_default)
            == (other.id, &other.name, other.required, &other.initial_default)
            && (self.ty == other.ty || tight(self) == tight(other))
    }
}

fn type_of(ty: &Type, id: i32) -> Value {
    Value::from(match ty {
        Type::Bool => "boolean",
        Type::Int16 | Type::Int32 => "int",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Decimal { precision, scale } => return format!("decimal({precision}, {scale})").into(),
        Type::Numeric | Type::Text | Type::Json | Type::Fine(_) => "string",
        Type::Bytes => "binary",
        Type::Uuid => "uuid",
        Type::Date => "date",
        Type::Time => "time",
        Type::Timestamp => "timestamp",
        Type::TimestampTz => "timestamptz",
        Type::List(element) => {
            let element = type_of(element, id + 1);
            return json!({"type": "list", "element-id": id + 1, "element": element, "element-required": false});
        }
    })
}
