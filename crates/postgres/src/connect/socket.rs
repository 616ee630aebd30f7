//! A byte stream to one host, encrypted if asked.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use wakelog_model::{Error, Result};

use super::config::{Config, Host, SslMode};
use super::errors::lost;
use super::tls;

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Socket {
    pub stream: Box<dyn Stream>,
    /// The server certificate's digest, for channel binding.
    pub end_point: Option<Vec<u8>>,
}

/// With `encrypt`, a server that has no TLS is an error only from `sslmode=require` up.
pub async fn open(config: &Config, host: &Host, encrypt: bool) -> Result<Socket> {
    let unreachable = |error: io::Error| {
        Error::retry("unreachable", format_args!("cannot reach PostgreSQL at {host}: {error}"))
            .with_fix("check the URL's host and port, that the server is running, and any firewall between")
    };
    if host.is_socket() {
        let path = format!("{}/.s.PGSQL.{}", host.name, host.port);
        let stream = UnixStream::connect(path).await.map_err(unreachable)?;
        return Ok(Socket { stream: Box::new(stream), end_point: None });
    }
    let address = host.address.as_deref().unwrap_or(&host.name);
    let mut tcp = TcpStream::connect((address, host.port)).await.map_err(unreachable)?;
    keep_alive(&tcp).map_err(unreachable)?;
    if !encrypt
        || (config.parameter("sslnegotiation") != Some("direct") && !offers_tls(&mut tcp, host).await?)
    {
        if config.ssl_mode >= SslMode::Require {
            return Err(Error::blocked("tls_unavailable", format_args!("{host} does not offer TLS"))
                .with_fix("set ssl = on in the server, or use sslmode=disable on a network that you trust"));
        }
        return Ok(Socket { stream: Box::new(tcp), end_point: None });
    }

    let connector = TlsConnector::from(Arc::new(tls::client_config(config)?));
    let name = ServerName::try_from(host.name.clone())
        .map_err(|_| Error::blocked("tls_failed", format_args!("{host} is not a name that TLS can use")))?;
    let stream = connector.connect(name, tcp).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            Error::blocked("tls_failed", format_args!("TLS with {host} failed: {error}")).with_fix(
                "give the certificate of the server's authority as sslrootcert=FILE, and use the host \
                 name that the server's certificate has",
            )
        }
        _ => lost(error),
    })?;
    let end_point = stream.get_ref().1.peer_certificates().and_then(|chain| tls::end_point(chain.first()?));
    Ok(Socket { stream: Box::new(stream), end_point })
}

async fn offers_tls(tcp: &mut TcpStream, host: &Host) -> Result<bool> {
    let mut request = bytes::BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    tcp.write_all(&request).await.map_err(lost)?;
    match tcp.read_u8().await.map_err(lost)? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        b'E' => Err(Error::retry("server_busy", format_args!("{host} cannot take a connection now"))),
        _ => Err(Error::blocked("not_postgres", format_args!("what answers at {host} is not PostgreSQL"))
            .with_fix("check the URL's port")),
    }
}

/// A peer that has vanished is noticed within a minute, however long its query may run.
fn keep_alive(tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    sockopt::set_socket_keepalive(tcp, true)?;
    sockopt::set_tcp_keepidle(tcp, Duration::from_secs(20))?;
    sockopt::set_tcp_keepintvl(tcp, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(tcp, 4)?;
    Ok(())
}
