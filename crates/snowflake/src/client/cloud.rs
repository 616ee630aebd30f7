//! How S3, Google Cloud Storage and Azure are asked to store and return one file of a stage.

use std::collections::BTreeMap;

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use wakelog_model::Result;

use super::cipher::{Material, Wrapped};
use super::http::{TRANSFER_TIME, unexpected};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Cloud {
    S3,
    Gcs,
    Azure,
}

/// Where a stage's folder is, with credentials that last a while.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    location_type: Cloud,
    /// The bucket or container, then the prefix.
    location: String,
    region: Option<String>,
    end_point: Option<String>,
    storage_account: Option<String>,
    /// For the one file that the statement named.
    pub presigned_url: Option<String>,
    use_regional_url: Option<bool>,
    use_virtual_url: Option<bool>,
    creds: Option<BTreeMap<String, Value>>,
}

impl Location {
    fn credential(&self, name: &str) -> Option<&str> {
        self.creds.as_ref()?.get(name)?.as_str().filter(|value| !value.is_empty())
    }

    fn region(&self) -> &str {
        self.region.as_deref().unwrap_or_default()
    }

    /// Whether each file needs a statement of its own.
    pub fn is_per_file(&self) -> bool {
        self.location_type == Cloud::Gcs && self.credential("GCS_ACCESS_TOKEN").is_none()
    }

    fn url(&self, name: &str) -> String {
        let (bucket, prefix) = self.location.split_once('/').unwrap_or((&self.location, ""));
        let (region, host) =
            (self.region().to_lowercase(), self.end_point.as_deref().filter(|host| !host.is_empty()));
        let base = match (self.location_type, host) {
            (_, Some(origin)) if origin.contains("://") => {
                format!("{}/{bucket}", origin.trim_end_matches('/'))
            }
            (Cloud::S3, Some(host)) => format!("https://{bucket}.{host}"),
            (Cloud::S3, None) if region.starts_with("cn-") => {
                format!("https://{bucket}.s3.{region}.amazonaws.com.cn")
            }
            (Cloud::S3, None) => format!("https://{bucket}.s3.{region}.amazonaws.com"),
            (Cloud::Gcs, Some(host)) => format!("https://{host}/{bucket}"),
            (Cloud::Gcs, None) if self.use_virtual_url == Some(true) => {
                format!("https://{bucket}.storage.googleapis.com")
            }
            (Cloud::Gcs, None) if self.use_regional_url == Some(true) || region == "me-central2" => {
                format!("https://storage.{region}.rep.googleapis.com/{bucket}")
            }
            (Cloud::Gcs, None) => format!("https://storage.googleapis.com/{bucket}"),
            (Cloud::Azure, host) => {
                let account = self.storage_account.as_deref().unwrap_or_default();
                format!(
                    "https://{account}.blob.{}/{bucket}",
                    host.unwrap_or("core.windows.net").trim_start_matches("blob.")
                )
            }
        };
        let slash = if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" };
        format!("{base}/{prefix}{slash}{name}")
    }

    fn header(&self, name: &str) -> String {
        match self.location_type {
            Cloud::S3 => format!("x-amz-meta-{name}"),
            Cloud::Gcs => format!("x-goog-meta-{name}"),
            Cloud::Azure => format!("x-ms-meta-{}", name.replace('-', "")),
        }
    }

    /// What is stored beside a file. `digest` is that of its plain bytes.
    pub fn metadata(
        &self,
        digest: String,
        encryption: Option<(&Material, Wrapped)>,
    ) -> Vec<(String, String)> {
        let mut metadata = vec![("sfc-digest", digest)];
        match encryption {
            Some((material, Wrapped { key, iv })) if self.location_type == Cloud::S3 => {
                metadata.extend([
                    ("x-amz-key", key),
                    ("x-amz-iv", iv),
                    ("x-amz-matdesc", material.description()),
                ]);
            }
            Some((material, Wrapped { key, iv })) => {
                // These labels are fixed, whatever the key's real size.
                let label = if self.location_type == Cloud::Azure { "AES_CBC_128" } else { "AES_CBC_256" };
                let envelope = json!({
                    "EncryptionMode": "FullBlob",
                    "WrappedContentKey": {"KeyId": "symmKey1", "EncryptedKey": key, "Algorithm": "AES_CBC_256"},
                    "EncryptionAgent": {"Protocol": "1.0", "EncryptionAlgorithm": label},
                    "ContentEncryptionIV": iv,
                    "KeyWrappingMetadata": {"EncryptionLibrary": "Java 5.3.0"},
                });
                metadata
                    .extend([("encryptiondata", envelope.to_string()), ("matdesc", material.description())]);
            }
            None => {}
        }
        let kind =
            (self.location_type == Cloud::Azure).then(|| ("x-ms-blob-type".into(), "BlockBlob".into()));
        metadata.into_iter().map(|(name, value)| (self.header(name), value)).chain(kind).collect()
    }

    /// The file's key, from the headers that came with it.
    pub fn wrapped(&self, headers: &HeaderMap) -> Option<Wrapped> {
        let header = |name| headers.get(self.header(name))?.to_str().ok();
        if self.location_type == Cloud::S3 {
            return Some(Wrapped { key: header("x-amz-key")?.into(), iv: header("x-amz-iv")?.into() });
        }
        let envelope: Value = serde_json::from_str(header("encryptiondata")?).ok()?;
        let key = envelope["WrappedContentKey"]["EncryptedKey"].as_str()?.into();
        Some(Wrapped { key, iv: envelope["ContentEncryptionIV"].as_str()?.into() })
    }

    pub fn request(
        &self,
        http: &reqwest::Client,
        method: Method,
        name: &str,
        metadata: &[(String, String)],
    ) -> Result<RequestBuilder> {
        let needed = |name| self.credential(name).ok_or_else(|| unexpected(format_args!("it lacks {name}")));
        let mut headers = HeaderMap::new();
        for (name, value) in metadata {
            let name: reqwest::header::HeaderName = name.parse().map_err(unexpected)?;
            headers.insert(name, HeaderValue::from_str(value).map_err(unexpected)?);
        }
        let url = self.url(name);
        let request = match self.location_type {
            Cloud::Gcs if self.is_per_file() => http.request(
                method,
                self.presigned_url.as_deref().ok_or_else(|| unexpected("it lacks an address"))?,
            ),
            Cloud::Gcs => http.request(method, url).bearer_auth(needed("GCS_ACCESS_TOKEN")?),
            Cloud::Azure => {
                http.request(method, format!("{url}?{}", needed("AZURE_SAS_TOKEN")?.trim_start_matches('?')))
            }
            Cloud::S3 => {
                let credential = AwsCredential {
                    key_id: needed("AWS_KEY_ID")?.into(),
                    secret_key: needed("AWS_SECRET_KEY")?.into(),
                    token: self.credential("AWS_TOKEN").map(String::from),
                };
                let mut signed = HttpRequest::new(HttpRequestBody::empty());
                *signed.method_mut() = method.clone();
                *signed.uri_mut() = url.parse().map_err(unexpected)?;
                *signed.headers_mut() = headers;
                let signer = AwsAuthorizer::new(&credential, "s3", self.region()).with_sign_payload(false);
                signer.try_authorize(&mut signed, None).map_err(unexpected)?;
                headers = std::mem::take(signed.headers_mut());
                http.request(method, url)
            }
        };
        Ok(request.headers(headers).timeout(TRANSFER_TIME))
    }
}
