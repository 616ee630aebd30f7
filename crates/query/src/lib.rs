//! Read-only SQL on a lake, and the formats in which an answer is printed.

mod format;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use wakelog_model::{Error, Result};
use wakelog_store::Store;

pub use format::{Format, write};

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

/// Runs one statement on the lake in `lake`, which [`wakelog_lake::store`] makes from a URL.
pub async fn query(_lake: &Store, _sql: &str) -> Result<Answer> {
    Err(Error::internal("query is not built yet"))
}
