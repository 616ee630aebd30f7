//! A statement's result: the rows that came with the reply, and the chunks that hold the rest.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::util::display::array_value_to_string;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;
use wakelog_model::Result;

use super::decode::{self, JsonRows, ResultColumn};
use super::http::{self, InDoubt, TRANSFER_TIME, unexpected};

const CHUNKS_AT_ONCE: usize = 3;

pub struct Answer {
    pub query_id: String,
    pub columns: Arc<[ResultColumn]>,
    http: reqwest::Client,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Data {
    query_id: String,
    query_result_format: Option<String>,
    rowtype: Vec<ResultColumn>,
    rowset: Option<JsonRows>,
    rowset_base64: Option<String>,
    total: Option<usize>,
    chunks: Option<Vec<Chunk>>,
    chunk_headers: Option<BTreeMap<String, String>>,
    qrmk: Option<String>,
}

#[derive(Deserialize)]
struct Chunk {
    url: String,
}

/// A row as text, by column name in lower case. NULL is left out.
#[derive(Debug)]
pub struct Row(BTreeMap<String, String>);

impl Row {
    /// Empty for NULL.
    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    /// Zero for a column that is missing, as a count is for what a statement could not have done.
    pub fn count(&self, column: &str) -> u64 {
        self.text(column).parse().unwrap_or_default()
    }
}

impl Answer {
    pub(super) fn new(http: reqwest::Client, data: Value) -> Result<Self> {
        let mut data: Data = serde_json::from_value(data).map_err(unexpected)?;
        let (query_id, columns) = (std::mem::take(&mut data.query_id), std::mem::take(&mut data.rowtype));
        Ok(Self { query_id, columns: columns.into(), http, data })
    }

    /// All rows in order, in the types that [`ResultColumn::data_type`] gives, whichever format they came
    /// in. It ends in an error if some are missing.
    pub fn batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        let Self { http, columns, data, .. } = self;
        let is_arrow = data.query_result_format.as_deref() == Some("arrow");
        let headers = data.chunk_headers.unwrap_or_else(|| {
            let key = "x-amz-server-side-encryption-customer";
            let pair = |qrmk| [(format!("{key}-algorithm"), "AES256".into()), (format!("{key}-key"), qrmk)];
            data.qrmk.map(pair).into_iter().flatten().collect()
        });
        let first = match (is_arrow, data.rowset_base64) {
            (true, Some(text)) => {
                STANDARD.decode(text).map_err(unexpected).and_then(|ipc| decode::arrow(&columns, &ipc))
            }
            _ => decode::json(&columns, &data.rowset.unwrap_or_default()).map(|batch| vec![batch]),
        };
        let chunks = data.chunks.unwrap_or_default();
        // For a statement that changes rows, the total counts those.
        let total = data.total.filter(|_| !chunks.is_empty());
        let fetch = move |chunk: Chunk| {
            let (http, headers, columns) = (http.clone(), headers.clone(), columns.clone());
            async move {
                let body = download(&http, &chunk.url, &headers).await?;
                spawn_blocking(move || decode_chunk(&columns, is_arrow, body)).await?
            }
        };
        let parts = stream::iter([first]).chain(stream::iter(chunks).map(fetch).buffered(CHUNKS_AT_ONCE));
        let batches =
            parts.map_ok(|batches| stream::iter(batches).map(Result::<_>::Ok)).try_flatten().boxed();
        stream::try_unfold((batches, 0), move |(mut batches, seen)| async move {
            match batches.try_next().await? {
                Some(batch) => {
                    let seen = seen + batch.num_rows();
                    Ok(Some((batch, (batches, seen))))
                }
                None if total.is_none_or(|total| total == seen) => Ok(None),
                None => Err(unexpected(format_args!("it has {seen} rows of {}", total.unwrap_or_default()))),
            }
        })
        .boxed()
    }

    pub async fn rows(self) -> Result<Vec<Row>> {
        let names: Vec<_> = self.columns.iter().map(|column| column.name.to_lowercase()).collect();
        let (mut rows, mut batches) = (Vec::new(), self.batches());
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                let cells = names.iter().zip(batch.columns()).filter(|(_, array)| array.is_valid(row));
                let cells = cells.map(|(name, array)| Ok((name.clone(), array_value_to_string(array, row)?)));
                rows.push(Row(cells.collect::<Result<_>>()?));
            }
        }
        Ok(rows)
    }
}

async fn download(http: &reqwest::Client, url: &str, headers: &BTreeMap<String, String>) -> Result<Bytes> {
    let request = |_| {
        let request = http.get(url).timeout(TRANSFER_TIME);
        Ok(headers.iter().fold(request, |request, (name, value)| request.header(name, value)))
    };
    let response = http::send(InDoubt::Repeat, request).await?;
    match response.status.is_success() {
        true => Ok(response.body),
        false => Err(unexpected(format_args!("a chunk of the result gave {}", response.status))),
    }
}

fn decode_chunk(columns: &[ResultColumn], is_arrow: bool, mut body: Bytes) -> Result<Vec<RecordBatch>> {
    if body.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(&body[..]).read_to_end(&mut plain).map_err(unexpected)?;
        body = plain.into();
    }
    if is_arrow {
        return decode::arrow(columns, &body);
    }
    // The rows come without the brackets around them.
    let rows = serde_json::from_slice(&[b"[", &body[..], b"]"].concat()).map_err(unexpected)?;
    Ok(vec![decode::json(columns, &rows)?])
}
