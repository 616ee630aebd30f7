//! An empty database, read back as the server's own text.

use std::ops::Deref;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use async_trait::async_trait;
use tokio_postgres::Client;
use wakelog_model::connector::Endpoint;
use wakelog_model::destination::{Destination, Load};
use wakelog_model::layout::Layout;
use wakelog_model::{Clock, Error, NativeType, TableName, Type};
use wakelog_postgres::connect::{Config, identifier, qualified};
use wakelog_testkit::conformance::destination::{Fixture, Table, open};
use wakelog_testkit::postgres::NEWEST;
use wakelog_testkit::{Database, Postgres};

/// A server of one's own for the conformance suite. Its role must be able to create databases.
const OUTSIDE_URL: &str = "WAKELOG_TEST_POSTGRES_URL";

pub struct Place {
    url: String,
    host: Host,
}

enum Host {
    Throwaway { server: Box<Postgres>, as_loader: Database },
    Outside { url: String, database: String },
}

pub fn destination(url: &str) -> Arc<dyn Destination> {
    wakelog_postgres::destination::factory(&Endpoint::new(url, "."), &Clock::system()).unwrap()
}

async fn connect(url: &str) -> Client {
    Config::parse(&Endpoint::new(url, ".")).unwrap().client().await.unwrap()
}

/// Marks a column as one of a PostgreSQL source.
pub fn set_native(table: &mut Table, column: &str, name: &str) {
    let native =
        NativeType { system: "postgres".into(), name: name.into(), family: name.into(), width: None };
    table.column(column).native = Some(native);
}

impl Place {
    pub async fn new() -> Self {
        let Ok(outside) = std::env::var(OUTSIDE_URL) else { return Self::throwaway(NEWEST).await };
        let database = format!("wakelog_test_{}", uuid::Uuid::new_v4().simple());
        connect(&outside).await.batch_execute(&format!("create database {database}")).await.unwrap();
        let url = format!("{outside}{}dbname={database}", if outside.contains('?') { '&' } else { '?' });
        Self { url, host: Host::Outside { url: outside, database } }
    }

    pub async fn start() -> Self {
        Self::throwaway(NEWEST).await
    }

    pub async fn throwaway(version: u32) -> Self {
        let server = Box::new(Postgres::builder().version(version).start().await);
        let as_loader = server.db().create_role("loader", "").await;
        server.db().execute("grant create on database postgres to loader").await;
        Self { url: as_loader.url(), host: Host::Throwaway { server, as_loader } }
    }

    pub fn server(&self) -> &Postgres {
        self.parts().0
    }

    fn parts(&self) -> (&Postgres, &Database) {
        match &self.host {
            Host::Throwaway { server, as_loader } => (server, as_loader),
            Host::Outside { .. } => panic!("this test needs a throwaway server"),
        }
    }

    pub async fn commit(&self, load: Load) -> u64 {
        let table = load.table;
        open(self).await.commit(vec![load]).await.unwrap()[&table]
    }

    /// The error of a load that must fail by its own table's fault.
    pub async fn refusal(&self, load: Load) -> Error {
        let table = load.table;
        let error = open(self).await.commit(vec![load]).await.unwrap_err();
        assert_eq!(error.table, Some(table), "{error}");
        error
    }
}

/// SQL as the destination's role.
impl Deref for Place {
    type Target = Database;

    fn deref(&self) -> &Database {
        self.parts().1
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Host::Outside { url, database } = &self.host {
            let sql = format!("drop database {database} with (force)");
            let drop_it = async { connect(url).await.batch_execute(&sql).await.unwrap() };
            std::thread::scope(|scope| {
                scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(drop_it));
            });
        }
    }
}

fn values(ty: &Type, texts: Vec<Option<String>>) -> ArrayRef {
    let bytes = |text: String| hex::decode(text.replace("\\x", "").replace('-', "")).unwrap();
    match ty {
        Type::Bytes | Type::Uuid => {
            Arc::new(BinaryArray::from_iter(texts.into_iter().map(|text| text.map(bytes))))
        }
        _ => Arc::new(StringArray::from(texts)),
    }
}

#[async_trait]
impl Fixture for Place {
    fn destination(&self) -> Arc<dyn Destination> {
        destination(&self.url)
    }

    async fn read(&self, layout: &Layout) -> Option<RecordBatch> {
        let (client, table) = (connect(&self.url).await, qualified(&layout.name));
        let sql = "select attname::text from pg_attribute
                   where attrelid = to_regclass($1) and attnum > 0 and not attisdropped";
        let names: Vec<String> =
            client.query(sql, &[&table]).await.unwrap().iter().map(|row| row.get(0)).collect();
        if names.is_empty() {
            return None;
        }
        let type_of = |name: &str| {
            layout.columns.iter().find(|column| column.name == name).map_or(&Type::Text, |column| &column.ty)
        };
        let select = names.iter().map(|name| match type_of(name) {
            Type::List(_) => format!("{}::text[]", identifier(name)),
            _ => format!("{}::text", identifier(name)),
        });
        let sql = format!("select {} from {table}", select.collect::<Vec<_>>().join(", "));
        let rows = client.query(&sql, &[]).await.unwrap();
        let column = |(at, name): (usize, &String)| {
            let array = match type_of(name) {
                Type::List(element) => {
                    let lists: Vec<Option<Vec<Option<String>>>> =
                        rows.iter().map(|row| row.get(at)).collect();
                    let items = values(element, lists.iter().flatten().flatten().cloned().collect());
                    Arc::new(ListArray::new(
                        Field::new_list_field(items.data_type().clone(), true).into(),
                        OffsetBuffer::from_lengths(
                            lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
                        ),
                        items,
                        Some(lists.iter().map(Option::is_some).collect()),
                    ))
                }
                ty => values(ty, rows.iter().map(|row| row.get(at)).collect()),
            };
            (name.clone(), array)
        };
        Some(RecordBatch::try_from_iter(names.iter().enumerate().map(column)).unwrap())
    }

    /// With the columns and the role of a delivered table, so that nothing but its identity protects it.
    async fn create_foreign(&self, name: &TableName) {
        let (schema, table) = (identifier(&name.schema), qualified(name));
        let sql = format!(
            "create schema if not exists {schema};
             create table {table} (id bigint primary key, note text, _wakelog_position bigint,
                                   _wakelog_changed_at timestamptz, _wakelog_original json);
             insert into {table} values (1, 'theirs')"
        );
        connect(&self.url).await.batch_execute(&sql).await.unwrap();
    }

    async fn foreign_is_intact(&self, name: &TableName) -> bool {
        let sql = format!("select string_agg(t::text, '') from {} t", qualified(name));
        let found = connect(&self.url).await.query_one(&sql, &[]).await;
        found.is_ok_and(|row| row.get::<_, Option<&str>>(0) == Some("(1,theirs,,,)"))
    }

    async fn drop_from_outside(&self, name: &TableName) {
        connect(&self.url)
            .await
            .batch_execute(&format!("drop table {} cascade", qualified(name)))
            .await
            .unwrap();
    }
}
