//! Avro's container files. `serde_avro_fast` encodes all that is in them, but its own reader of them refuses the
//! bytes that pyiceberg leaves after each deflated block.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_avro_fast::de::DeserializerState;
use serde_avro_fast::object_container_file_encoding::WriterBuilder;
use serde_avro_fast::ser::SerializerConfig;
use serde_avro_fast::{Schema, from_datum_reader};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use wakelog_model::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";

pub(super) type Header = BTreeMap<String, String>;
/// What is wrong with a file.
type Flaw = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Record: Serialize + DeserializeOwned {
    fn schema() -> &'static Schema;
}

pub(super) fn parse(schema: &Value) -> Schema {
    schema.to_string().parse().expect("the schema is a constant")
}

pub(super) fn encode<T: Record>(header: &[(&str, String)], records: &[T]) -> Result<Bytes> {
    let (mut config, header) =
        (SerializerConfig::new(T::schema()), BTreeMap::from_iter(header.iter().cloned()));
    let writer = WriterBuilder::new(&mut config).build_with_user_metadata(Vec::new(), header);
    let written =
        writer.and_then(|mut writer| writer.serialize_all(records).and_then(|()| writer.into_inner()));
    Ok(written.map_err(Error::internal)?.into())
}

/// By the file's own schema, whose further fields are passed over.
pub(super) fn decode<T: Record>(file: &[u8]) -> Result<(Header, Vec<T>), Flaw> {
    #[derive(Deserialize)]
    struct Start {
        header: Header,
        sync: ByteBuf,
    }
    #[derive(Deserialize)]
    struct Block {
        count: u64,
        data: ByteBuf,
        sync: ByteBuf,
    }
    static FRAMES: LazyLock<[Schema; 2]> = LazyLock::new(|| {
        let sync = json!({"name": "sync", "type": {"type": "fixed", "name": "sync", "size": 16}});
        let start = json!([{"name": "header", "type": {"type": "map", "values": "string"}}, sync]);
        let block = json!([{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}, sync]);
        [start, block].map(|fields| parse(&json!({"type": "record", "name": "frame", "fields": fields})))
    });

    let mut rest = file.strip_prefix(MAGIC).ok_or("it is not an Avro file")?;
    let Start { header, sync } = from_datum_reader(&mut rest, &FRAMES[0])?;
    let text = header.get("avro.schema").ok_or("it has no schema")?;
    let foreign: Option<Schema> = (text != T::schema().json()).then(|| text.parse()).transpose()?;
    let mut records = Vec::new();
    while !rest.is_empty() {
        let block: Block = from_datum_reader(&mut rest, &FRAMES[1])?;
        if block.sync != sync {
            return Err("a block does not end with the file's marker".into());
        }
        let data =
            decompress(block.data.into_vec(), header.get("avro.codec").map_or("null", String::as_str))?;
        let mut state = DeserializerState::from_slice(&data, foreign.as_ref().unwrap_or(T::schema()));
        for _ in 0..block.count {
            records.push(T::deserialize(state.deserializer())?);
        }
    }
    Ok((header, records))
}

fn decompress(block: Vec<u8>, codec: &str) -> Result<Vec<u8>, Flaw> {
    Ok(match codec {
        "null" => block,
        "deflate" => {
            let mut data = Vec::new();
            flate2::read::DeflateDecoder::new(&block[..]).read_to_end(&mut data)?;
            data
        }
        // A checksum follows the data.
        "snappy" => snap::raw::Decoder::new().decompress_vec(&block[..block.len().saturating_sub(4)])?,
        "zstandard" => zstd::decode_all(&block[..])?,
        _ => return Err(format!("it is compressed with {codec}").into()),
    })
}
