//! Requests, and when they are repeated.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use wakelog_model::{Error, ErrorKind, Result};

use super::config::is_private;

const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// Snowflake answers within 45 seconds, if only to say that a statement is still running.
pub const REPLY_TIME: Duration = Duration::from_secs(120);
pub const TRANSFER_TIME: Duration = Duration::from_secs(900);

/// What to do when a request may have arrived but its reply has not.
#[derive(Clone, Copy, PartialEq)]
pub enum InDoubt {
    Repeat,
    Fail,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// What Snowflake says to every request. A statement's failure comes with HTTP status 200.
#[derive(Deserialize)]
pub struct Reply {
    pub success: bool,
    pub code: Option<String>,
    pub message: Option<String>,
    #[serde(default)]
    pub data: Value,
}

pub fn client() -> Result<reqwest::Client> {
    // This fails if the program has chosen a provider already.
    #[allow(deprecated, reason = "ring is the provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .user_agent(concat!("wakelog/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        .timeout(REPLY_TIME)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|error| Error::blocked("tls", format_args!("HTTPS cannot be used: {}", causes(error))))
}

/// `request` makes each attempt from its number, which starts at zero.
pub async fn send(in_doubt: InDoubt, request: impl Fn(u32) -> Result<RequestBuilder>) -> Result<Response> {
    let mut attempt = 0;
    loop {
        let error = match send_once(request(attempt)?).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        attempt += 1;
        let may_repeat =
            error.is_passing() && (error.kind == ErrorKind::Retry || in_doubt == InDoubt::Repeat);
        if !may_repeat || attempt == ATTEMPTS {
            return Err(error);
        }
        tracing::debug!("trying again: {error}");
        tokio::time::sleep(FIRST_WAIT * (1 << (attempt - 1))).await;
    }
}

async fn send_once(request: RequestBuilder) -> Result<Response> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| unexpected(causes(error)))?;
    let host = request.url().host_str().unwrap_or_default().to_owned();
    if !is_private(request.url()) {
        return Err(unexpected(format_args!("it names {host} without HTTPS")));
    }
    let lost = |error: reqwest::Error| match error.is_connect() {
        true => Error::retry("unreachable", format_args!("cannot reach {host}: {}", causes(error)))
            .with_fix("check the account in the URL, and that this machine may connect to it"),
        false => Error::unknown("connection_lost", format_args!("no reply from {host}: {}", causes(error))),
    };
    let response = client.execute(request).await.map_err(lost)?;
    let (status, headers) = (response.status(), response.headers().clone());
    let unavailable = |kind| Error::new(kind, "unavailable", format_args!("{host} answered {status}"));
    match status.as_u16() {
        429 => Err(unavailable(ErrorKind::Retry)),
        408 | 500.. => Err(unavailable(ErrorKind::Unknown)),
        _ => Ok(Response { status, headers, body: response.bytes().await.map_err(lost)? }),
    }
}

/// Without the URL, which may be signed.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

pub fn unexpected(why: impl std::fmt::Display) -> Error {
    Error::unknown("unexpected_reply", format_args!("Snowflake's reply cannot be used: {why}"))
}

impl Response {
    pub fn reply(&self) -> Result<Reply> {
        serde_json::from_slice(&self.body).map_err(|_| match self.status.is_success() {
            true => unexpected("it is not the expected JSON"),
            false => Error::blocked("account_unknown", format_args!("Snowflake answered {}", self.status))
                .with_fix("check the account in the URL: it is ORG-ACCOUNT, or a locator with its region"),
        })
    }
}

impl Reply {
    pub fn number(&self) -> u32 {
        self.code.as_deref().and_then(|code| code.parse().ok()).unwrap_or_default()
    }

    pub fn text(&self, key: &str) -> Result<String> {
        self.data[key].as_str().map(String::from).ok_or_else(|| unexpected(format_args!("it lacks {key}")))
    }
}
