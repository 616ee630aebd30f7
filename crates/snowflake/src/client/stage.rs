//! Files to and from an internal stage. `PUT` and `GET` only grant access: the client moves the bytes.
//! They come from memory and go to memory, whatever local path a statement or a reply names.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use reqwest::{Method, StatusCode};
use ring::digest::{Digest, SHA256, digest};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use wakelog_model::{Error, Result};

use super::cipher::Material;
use super::cloud::Location;
use super::errors::NOT_FOUND;
use super::http::{self, InDoubt, unexpected};
use super::quote::literal;
use super::session::Session;

/// A folder of a stage. One `PUT` serves all its uploads, unless Snowflake signs each address.
pub struct Folder {
    session: Session,
    /// Such as `@SCHEMA.STAGE/folder/`.
    pub path: String,
    access: Mutex<Option<Arc<Access>>>,
}

/// A file's bytes, and their SHA-256.
pub struct StagedFile {
    bytes: Bytes,
    digest: Digest,
}

struct Access {
    location: Location,
    /// `None` for a stage that only the server encrypts.
    material: Option<Material>,
}

impl StagedFile {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { digest: digest(&SHA256, &bytes), bytes }
    }

    pub fn digest(&self) -> &[u8] {
        self.digest.as_ref()
    }
}

impl Access {
    fn new(mut reply: Value) -> Result<Self> {
        let mut location: Location = serde_json::from_value(reply["stageInfo"].take()).map_err(unexpected)?;
        if let Some(url) = reply["presignedUrls"][0].as_str() {
            location.presigned_url = Some(url.into());
        }
        let material = match reply["encryptionMaterial"].take() {
            Value::Array(list) => list.into_iter().next().unwrap_or_default(),
            one => one,
        };
        Ok(Self { location, material: serde_json::from_value(material).map_err(unexpected)? })
    }
}

fn refused(status: StatusCode) -> Error {
    Error::retry("stage_refused", format_args!("the stage's storage answered {status}")).with_fix(
        "check that this machine's clock is right, and that it may reach the hosts of SYSTEM$ALLOWLIST()",
    )
}

impl Folder {
    pub fn new(session: &Session, path: String) -> Self {
        Self { session: session.clone(), path, access: Mutex::default() }
    }

    /// Replaces a file of that name, which must need no quoting in a URL.
    pub async fn put(&self, name: &str, file: StagedFile) -> Result<()> {
        let file = Arc::new(file);
        let mut expired = None;
        loop {
            let access = self.access(name, expired.as_ref()).await?;
            let (sealing, file) = (access.clone(), file.clone());
            let (body, metadata) = spawn_blocking(move || {
                let (body, encryption) = match &sealing.material {
                    Some(material) => {
                        let (sealed, wrapped) = material.encrypt(&file.bytes)?;
                        (sealed.into(), Some((material, wrapped)))
                    }
                    None => (file.bytes.clone(), None),
                };
                Ok::<_, Error>((body, sealing.location.metadata(STANDARD.encode(file.digest), encryption)))
            })
            .await??;
            let request = |_| {
                Ok(access
                    .location
                    .request(self.session.http(), Method::PUT, name, &metadata)?
                    .body(body.clone()))
            };
            let status = http::send(InDoubt::Repeat, request).await?.status;
            if status.is_success() {
                return Ok(());
            }
            // Each cloud has its own way to say that credentials have expired.
            if expired.replace(access).is_some() {
                return Err(refused(status));
            }
        }
    }

    async fn access(&self, name: &str, expired: Option<&Arc<Access>>) -> Result<Arc<Access>> {
        let mut shared = self.access.lock().await;
        let access = match shared.clone().filter(|access| expired.is_none_or(|old| !Arc::ptr_eq(old, access)))
        {
            Some(access) => access,
            None => shared.insert(self.ask_to_put(name).await?).clone(),
        };
        drop(shared);
        let is_for_another = |url: &str| !url.contains(name);
        match access.location.is_per_file()
            && access.location.presigned_url.as_deref().is_none_or(is_for_another)
        {
            true => self.ask_to_put(name).await,
            false => Ok(access),
        }
    }

    async fn ask_to_put(&self, name: &str) -> Result<Arc<Access>> {
        let (from, to) = (literal(&format!("file:///wakelog/{name}")), literal(&self.path));
        let sql = format!("PUT {from} {to} AUTO_COMPRESS = FALSE OVERWRITE = TRUE");
        Ok(Arc::new(Access::new(self.session.request(&sql, "application/json").await?)?))
    }

    /// `None` if there is no such file, or no such stage. No other file's name may start with `name`.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = format!("GET {} 'file:///wakelog/'", literal(&format!("{}{name}", self.path)));
        let reply = match self.session.request(&sql, "application/json").await {
            Err(error) if error.code == NOT_FOUND => return Ok(None),
            reply => reply?,
        };
        let Some(source) = reply["src_locations"][0].as_str().map(String::from) else { return Ok(None) };
        let Access { location, material } = Access::new(reply)?;
        let request =
            |_| location.request(self.session.http(), Method::GET, source.trim_start_matches('/'), &[]);
        let response = http::send(InDoubt::Repeat, request).await?;
        match (response.status, material.zip(location.wrapped(&response.headers))) {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, _) if !status.is_success() => Err(refused(status)),
            (_, None) => Ok(Some(response.body.into())),
            (_, Some((material, wrapped))) => {
                let plain = spawn_blocking(move || material.decrypt(&response.body, &wrapped)).await?;
                plain
                    .map(Some)
                    .ok_or_else(|| Error::blocked("stage_damaged", "a staged file cannot be decrypted"))
            }
        }
    }

    /// The names of its files, without their folders.
    pub async fn list(&self) -> Result<Vec<String>> {
        let files = self.session.rows(&format!("LIST {}", literal(&self.path))).await?;
        Ok(files.iter().filter_map(|file| file.text("name").rsplit('/').next().map(String::from)).collect())
    }

    /// Removes its files, and those of the folders in it.
    pub async fn empty(&self) -> Result<()> {
        self.session.run(&format!("REMOVE {}", literal(&self.path))).await.map(drop)
    }
}
