//! Hands a session over to `tokio-postgres`, so that there is only one way to log in.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, NoTls};
use wakelog_model::Result;

use super::socket::Stream;
use super::{Config, Purpose, error};

/// AuthenticationOk, then ReadyForQuery.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

impl Config {
    /// The connection closes when the client is dropped. Its cancel token does not work.
    pub async fn client(&self) -> Result<Client> {
        let stream = self.wire(Purpose::Queries).await?.into_stream();
        let (client, connection) = tokio_postgres::Config::new()
            .user(&self.user)
            .ssl_mode(SslMode::Disable)
            .connect_raw(LoggedIn { stream, welcome: WELCOME }, NoTls)
            .await
            .map_err(error)?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// Answers the client's start-up message itself, then steps aside.
struct LoggedIn {
    stream: Box<dyn Stream>,
    welcome: &'static [u8],
}

impl AsyncRead for LoggedIn {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.welcome.is_empty() {
            true => Pin::new(&mut self.stream).poll_read(cx, out),
            false => Pin::new(&mut self.welcome).poll_read(cx, out),
        }
    }
}

impl AsyncWrite for LoggedIn {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        match self.welcome.is_empty() {
            true => Pin::new(&mut self.stream).poll_write(cx, data),
            false => Poll::Ready(Ok(data.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
