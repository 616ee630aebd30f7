//! A database, and what the official driver sees in it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use serde_json::{Value, json};
use wakelog_model::connector::Endpoint;
use wakelog_model::destination::Destination;
use wakelog_model::layout::Layout;
use wakelog_model::{Clock, Result, TableName, Type};
use wakelog_snowflake::client::{Client, Config};
use wakelog_testkit::Snowflake;
use wakelog_testkit::conformance::destination::Fixture;

pub struct Place {
    pub snowflake: Snowflake,
    /// More parameters for the URL, each after an `&`.
    pub parameters: String,
}

pub fn destination(url: &str) -> Result<Arc<dyn Destination>> {
    let factory = wakelog_snowflake::connector().destination.expect("a destination");
    factory(&Endpoint::new(url, "."), &Clock::system())
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn table(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.schema), quoted(&name.name))
}

impl Place {
    pub async fn anywhere(parameters: &str) -> Self {
        Self { snowflake: Snowflake::anywhere().await, parameters: parameters.into() }
    }

    pub async fn stand_in(parameters: &str) -> Self {
        Self { snowflake: Snowflake::stand_in().await, parameters: parameters.into() }
    }

    pub async fn set(&self, settings: Value) {
        self.snowflake.control(json!({"set": settings})).await;
    }

    pub async fn faults(&self, faults: Value) {
        self.snowflake.control(json!({"faults": faults})).await;
    }

    /// What the loader has sent since the last call.
    pub async fn statements(&self) -> Vec<String> {
        let state = self.snowflake.control(json!({"reset": true})).await;
        let statements = state["statements"].as_array().expect("a list");
        statements.iter().map(|statement| statement["sql"].as_str().expect("text").into()).collect()
    }

    pub async fn names_in(&self, schema: &str) -> Vec<String> {
        let found = self.snowflake.sql(&format!("SHOW OBJECTS IN SCHEMA {}", quoted(schema))).await;
        let at = found.columns.iter().position(|(name, _)| name == "name").expect("a name");
        found.rows.iter().map(|row| row[at].as_str().expect("text").into()).collect()
    }
}

fn array(values: &[&Value], ty: &Type) -> ArrayRef {
    let texts = || values.iter().map(|value| value.as_str());
    let plain: ArrayRef = match ty {
        Type::List(element) => {
            let lists = || values.iter().map(|value| value.as_array());
            let elements = array(&lists().flatten().flatten().collect::<Vec<_>>(), element);
            let offsets = OffsetBuffer::from_lengths(lists().map(|list| list.map_or(0, Vec::len)));
            let field = Arc::new(Field::new("element", elements.data_type().clone(), true));
            return Arc::new(ListArray::new(
                field,
                offsets,
                elements,
                Some(lists().map(|list| list.is_some()).collect()),
            ));
        }
        Type::Bytes | Type::Uuid => {
            let bytes = |text: &str| hex::decode(text.replace('-', "")).expect("hexadecimal digits");
            Arc::new(BinaryArray::from_iter(texts().map(|text| text.map(bytes))))
        }
        _ => Arc::new(StringArray::from_iter(texts())),
    };
    let to = if *ty == Type::Float32 { DataType::Float64 } else { ty.arrow() };
    cast_with_options(&plain, &to, &CastOptions { safe: false, ..Default::default() })
        .expect("a value of its type")
}

#[async_trait]
impl Fixture for Place {
    fn destination(&self) -> Arc<dyn Destination> {
        destination(&format!("{}{}", self.snowflake.url(), self.parameters)).expect("a valid URL")
    }

    async fn read(&self, layout: &Layout) -> Option<RecordBatch> {
        let found = match self.snowflake.try_sql(&format!("SELECT * FROM {}", table(&layout.name))).await {
            Err(error) if error.starts_with("002003") => return None,
            found => found.expect("a query"),
        };
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (at, (name, _)) in found.columns.iter().enumerate() {
            let ty = layout
                .columns
                .iter()
                .find(|column| column.name == *name)
                .map_or(&Type::Text, |column| &column.ty);
            let array = array(&found.rows.iter().map(|row| &row[at]).collect::<Vec<_>>(), ty);
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(found.rows.len()));
        Some(
            RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
                .expect("a batch"),
        )
    }

    /// As wakelog's own role, so that nothing but wakelog's care protects it.
    async fn create_foreign(&self, name: &TableName) {
        let (schema, name) = (quoted(&name.schema), table(name));
        let sql = format!(
            "CREATE SCHEMA IF NOT EXISTS {schema}; CREATE TABLE {name} (\"id\" INT, \"note\" TEXT); \
             INSERT INTO {name} VALUES (1, 'theirs')"
        );
        wakelog_testkit::snowflake::run(self.snowflake.url(), &sql).await.expect("a foreign table");
    }

    async fn foreign_is_intact(&self, name: &TableName) -> bool {
        let found = self.snowflake.try_sql(&format!("SELECT * FROM {}", table(name))).await;
        found.is_ok_and(|found| found.lines() == ["1|theirs"])
    }

    async fn drop_from_outside(&self, name: &TableName) {
        self.snowflake.sql(&format!("DROP TABLE {}", table(name))).await;
    }
}

pub fn client(url: &str) -> Arc<Client> {
    Client::new(Config::parse(&Endpoint::new(url, ".")).expect("a valid URL").0)
}

/// Waits until the stand-in's state has this value.
pub async fn wait_for(snowflake: &Snowflake, what: &str, value: u64) {
    wakelog_testkit::wait_until(&format!("{what} is {value}"), async || {
        let found = snowflake.state().await[what].clone();
        if found == value { Ok(()) } else { Err(found) }
    })
    .await;
}
