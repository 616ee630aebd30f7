//! Finds a lake's tables by name. Only those that a query names are opened.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::TableType;
use wakelog_lake::View;
use wakelog_model::{Result, TableName};

use crate::scan::LakeTable;
use crate::{external, mistake};

/// The schema of a name that is given without one.
pub(crate) const BARE: &str = "";
const NAMES_SHOWN: usize = 10;

#[derive(Clone)]
pub(crate) struct Catalog(Arc<View>);

#[derive(Debug)]
struct Schema {
    catalog: Catalog,
    name: String,
}

impl Catalog {
    pub fn new(view: View) -> Self {
        Self(Arc::new(view))
    }

    pub fn resolve(&self, schema: &str, table: &str) -> Result<&TableName> {
        let all: Vec<_> = self.0.names().collect();
        let matches = |name: &&TableName| name.name == table && (schema == BARE || name.schema == schema);
        let found: Vec<_> = all.iter().copied().filter(matches).collect();
        let given = if schema == BARE { quoted(table) } else { spelled(&TableName::new(schema, table)) };
        match found[..] {
            [name] => Ok(name),
            [] => {
                let alike: Vec<_> =
                    all.iter().copied().filter(|name| name.name.eq_ignore_ascii_case(table)).collect();
                let fix = match (alike.is_empty(), all.is_empty()) {
                    (_, true) => "it has no tables yet; `wakelog status` shows what is on its way".into(),
                    (false, _) => format!("write {}", list(alike, " or ")),
                    (true, _) => {
                        format!("SHOW TABLES lists them; it has {}", list(all, ", "))
                    }
                };
                Err(mistake("table_unknown", format_args!("the lake has no table {given}")).with_fix(fix))
            }
            _ => Err(mistake("table_ambiguous", format_args!("more than one schema has a table {given}"))
                .with_fix(format_args!("write {}", list(found, " or ")))),
        }
    }
}

fn list(names: Vec<&TableName>, separator: &str) -> String {
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(|name| spelled(name)).collect();
    shown.join(separator) + if names.len() > NAMES_SHOWN { ", ..." } else { "" }
}

fn spelled(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.schema), quoted(&name.name))
}

fn quoted(part: &str) -> String {
    datafusion::common::utils::quote_identifier(part).into()
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Catalog")
    }
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        self.0.names().map(|name| &name.schema).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Schema { catalog: self.clone(), name: name.into() }))
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        let names = self.catalog.0.names().filter(|name| name.schema == self.name);
        names.map(|name| name.name.clone()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        let Ok(name) = self.catalog.resolve(&self.name, name) else { return Ok(None) };
        let table = self.catalog.0.table(name).await.map_err(external)?;
        Ok(table.map(|table| Arc::new(LakeTable::new(table)) as _))
    }

    async fn table_type(&self, _: &str) -> Result<Option<TableType>, DataFusionError> {
        Ok(Some(TableType::Base))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.resolve(&self.name, name).is_ok()
    }
}
