//! From a socket to a session: choice of host, authentication and pinned settings.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ChannelBinding, ScramSha256};
use postgres_protocol::message::frontend;
use wakelog_model::{Error, Result};

use super::config::{Config, Host, SslMode};
use super::socket;
use super::wire::{Wire, unexpected};

/// Set by a statement, since poolers refuse start-up parameters. Older servers lack some of them.
/// The first statement notes how many decimals `money` has before `lc_monetary` is pinned.
const SETTINGS: &str = "
    SET statement_timeout = 0; SET search_path = pg_catalog, pg_temp;
    SELECT set_config('wakelog.money_scale', scale(0::money::numeric)::text, false);
    SELECT set_config(name, value, false) FROM (VALUES
        ('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'iso_8601'), ('TimeZone', 'UTC'), ('bytea_output', 'hex'),
        ('extra_float_digits', '3'), ('lc_monetary', 'C'), ('standard_conforming_strings', 'on'),
        ('array_nulls', 'on'), ('xmloption', 'content'), ('quote_all_identifiers', 'off'),
        ('row_security', 'off'), ('jit', 'off'), ('default_transaction_isolation', 'read committed'),
        ('lock_timeout', '0'), ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
        ('transaction_timeout', '0'), ('client_min_messages', 'error'),
        ('tcp_keepalives_idle', '20'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '4')
    ) AS pinned (name, value) WHERE current_setting(name, true) IS NOT NULL";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Queries,
    /// A logical walsender.
    Replication,
}

impl Config {
    /// Logs in to the first host that answers, preferring a primary.
    pub async fn wire(&self, purpose: Purpose) -> Result<Wire> {
        let mut outcome = Err(Error::internal("the URL has no host"));
        for host in &self.hosts {
            let late = || {
                let seconds = self.connect_timeout.as_secs();
                Error::retry("unreachable", format_args!("{host} did not answer within {seconds} s"))
                    .with_fix("check the URL's host and port, and any firewall between")
            };
            let attempt = tokio::time::timeout(self.connect_timeout, self.reach(host, purpose)).await;
            match attempt.unwrap_or_else(|_| Err(late())) {
                Ok(wire) if wire.parameter("in_hot_standby") != Some("on") => return Ok(wire),
                Err(error) if !error.is_passing() => return Err(error),
                attempt => outcome = outcome.or(attempt),
            }
        }
        outcome
    }

    async fn reach(&self, host: &Host, purpose: Purpose) -> Result<Wire> {
        let encrypt = self.ssl_mode >= SslMode::Prefer;
        let either_way = matches!(self.ssl_mode, SslMode::Allow | SslMode::Prefer) && !host.is_socket();
        match self.log_in(host, purpose, encrypt).await {
            Err(first) if either_way && ["login_refused", "tls_failed"].contains(&&*first.code) => {
                let second = self.log_in(host, purpose, !encrypt).await;
                second.map_err(|second| if second.code == "login_refused" { first } else { second })
            }
            outcome => outcome,
        }
    }

    async fn log_in(&self, host: &Host, purpose: Purpose, encrypt: bool) -> Result<Wire> {
        let socket = socket::open(self, host, encrypt).await?;
        let mut wire = Wire::new(socket.stream);
        let mut parameters = vec![
            ("user", self.user.as_str()),
            ("database", &self.database),
            ("client_encoding", "UTF8"),
            ("application_name", self.parameter("application_name").unwrap_or("wakelog")),
        ];
        parameters.extend(self.parameter("options").map(|options| ("options", options)));
        parameters.extend((purpose == Purpose::Replication).then_some(("replication", "database")));
        send(&mut wire, |out| frontend::startup_message(parameters, out)).await?;
        let binding = socket.end_point.filter(|_| self.parameter("channel_binding") != Some("disable"));
        self.authenticate(&mut wire, host, binding).await?;
        wire.results().await?;
        wire.query(SETTINGS).await?;
        Ok(wire)
    }

    async fn authenticate(&self, wire: &mut Wire, host: &Host, end_point: Option<Vec<u8>>) -> Result<()> {
        let password = || {
            self.password(host).ok_or_else(|| {
                Error::blocked("password_missing", format_args!("{host} asks for {}'s password", self.user))
                    .with_fix("put it in the URL, in PGPASSWORD or in ~/.pgpass")
            })
        };
        let (method, data) = request(wire).await?;
        let offers =
            |name: &str| method == 10 && data.split(|&c| c == 0).any(|offer| offer == name.as_bytes());
        let (mechanism, binding) = match end_point {
            Some(digest) if offers(sasl::SCRAM_SHA_256_PLUS) => {
                (sasl::SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(digest))
            }
            _ if self.parameter("channel_binding") == Some("require") => {
                return Err(Error::blocked(
                    "channel_binding",
                    format_args!("{host} did not offer channel binding"),
                )
                .with_fix("it needs TLS and scram-sha-256 in pg_hba.conf; or drop channel_binding=require"));
            }
            Some(_) => (sasl::SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (sasl::SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        match (method, <[u8; 4]>::try_from(data.as_slice())) {
            (0, _) => return Ok(()),
            (3, _) => {
                let password = password()?;
                send(wire, |out| frontend::password_message(password.as_bytes(), out)).await?;
            }
            (5, Ok(salt)) => {
                let hash = md5_hash(self.user.as_bytes(), password()?.as_bytes(), salt);
                send(wire, |out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            _ if offers(mechanism) => {
                let unproven = |error| {
                    Error::blocked(
                        "login_refused",
                        format_args!("{host} failed SCRAM authentication: {error}"),
                    )
                };
                let mut scram = ScramSha256::new(password()?.as_bytes(), binding);
                send(wire, |out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
                scram.update(&request(wire).await?.1).map_err(unproven)?;
                send(wire, |out| frontend::sasl_response(scram.message(), out)).await?;
                scram.finish(&request(wire).await?.1).map_err(unproven)?;
            }
            _ => {
                return Err(Error::blocked(
                    "login_method",
                    format_args!("{host} asks for GSSAPI, SSPI or OAuth"),
                )
                .with_fix("let this role log in by scram-sha-256 or by certificate in pg_hba.conf"));
            }
        }
        match request(wire).await?.0 {
            0 => Ok(()),
            _ => Err(unexpected()),
        }
    }
}

async fn send(wire: &mut Wire, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
    let mut message = BytesMut::new();
    write(&mut message).map_err(Error::usage)?;
    wire.send(&message).await
}

/// The server's next authentication message: its code and its data.
async fn request(wire: &mut Wire) -> Result<(u32, Vec<u8>)> {
    let (tag, body) = wire.receive().await?;
    match body.split_first_chunk() {
        Some((code, data)) if tag == b'R' => Ok((u32::from_be_bytes(*code), data.to_vec())),
        _ => Err(unexpected()),
    }
}
