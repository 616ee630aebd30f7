//! The embedded destination: plain Apache Iceberg tables in a folder.

use std::sync::Arc;

use wakelog_model::connector::{Connector, Endpoint};
use wakelog_model::{Error, Result};
use wakelog_store::Store;

pub fn connector() -> Connector {
    let destination = Arc::new(|_: &Endpoint, _: &_| Err(Error::internal("the lake is not built yet")));
    Connector { name: "lake", schemes: &["file"], source: None, destination: Some(destination) }
}

/// The folder that a lake's URL names.
pub fn store(endpoint: &Endpoint) -> Result<Store> {
    Store::on_disk(endpoint.folder.join(endpoint.expose()))
}
