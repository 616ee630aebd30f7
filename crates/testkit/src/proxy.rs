//! A faulty network in front of a test server.
//!
//! ```ignore
//! let proxy = Proxy::to(server.port()).await;
//! let url = db.via(proxy.port()).url();
//! ```

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::OrPanic;

const BUFFER: usize = 64 * 1024;

#[derive(Default)]
struct Faults {
    cuts: u64,
    black_hole: bool,
    /// In lower case.
    drop_reply_to: Option<Vec<u8>>,
    dropped_replies: usize,
}

/// Forwards a loopback port of its own to another. It runs on the test's runtime until it is dropped.
pub struct Proxy {
    port: u16,
    faults: Arc<watch::Sender<Faults>>,
    accepting: JoinHandle<()>,
}

impl Proxy {
    pub async fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.or_panic();
        let port = listener.local_addr().or_panic().port();
        let faults = Arc::new(watch::Sender::new(Faults::default()));
        let accepting = tokio::spawn(accept(listener, server_port, faults.clone()));
        Self { port, faults, accepting }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// Until [`heal`](Self::heal), passes nothing on in old or new connections, not even that one side closed.
    pub fn black_hole(&self) {
        self.faults.send_modify(|faults| faults.black_hole = true);
    }

    pub fn heal(&self) {
        self.faults.send_modify(|faults| faults.black_hole = false);
    }

    /// Once: passes on the next request that contains `text`, in any case, and closes its connection in place
    /// of the reply. The client must not use TLS.
    pub fn drop_reply_to(&self, text: &str) {
        assert!(!text.is_empty());
        self.faults.send_modify(|faults| faults.drop_reply_to = Some(text.to_ascii_lowercase().into_bytes()));
    }

    /// Lets a test prove that its fault happened.
    pub fn dropped_replies(&self) -> usize {
        self.faults.borrow().dropped_replies
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, server_port: u16, faults: Arc<watch::Sender<Faults>>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let faults = faults.clone();
        let cuts = faults.borrow().cuts;
        connections.spawn(async move {
            tokio::select! {
                biased;
                () = until(&faults, |now| now.cuts != cuts) => {}
                _ = forward(client, server_port, &faults) => {}
            }
        });
    }
}

async fn until(faults: &watch::Sender<Faults>, condition: impl Fn(&Faults) -> bool) {
    let _ = faults.subscribe().wait_for(condition).await;
}

async fn forward(mut client: TcpStream, server_port: u16, faults: &watch::Sender<Faults>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let muted = AtomicBool::new(false);
    let requests = async {
        let mut buffer = vec![0; BUFFER];
        let mut recent = Vec::new();
        loop {
            let read = from_client.read(&mut buffer).await;
            until(faults, |now| !now.black_hole).await;
            let request = &buffer[..read?];
            if request.is_empty() {
                to_server.shutdown().await?;
                return std::future::pending().await;
            }
            if take_trigger(faults, &mut recent, request) {
                muted.store(true, Ordering::Relaxed);
            }
            to_server.write_all(request).await?;
        }
    };
    let replies = async {
        let mut buffer = vec![0; BUFFER];
        loop {
            let read = from_server.read(&mut buffer).await;
            until(faults, |now| !now.black_hole).await;
            let reply = &buffer[..read?];
            if reply.is_empty() {
                return Ok(());
            }
            if muted.load(Ordering::Relaxed) {
                faults.send_modify(|faults| faults.dropped_replies += 1);
                return Ok(());
            }
            to_client.write_all(reply).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

/// `recent` keeps the end of earlier reads, because the text may straddle two.
fn take_trigger(faults: &watch::Sender<Faults>, recent: &mut Vec<u8>, request: &[u8]) -> bool {
    faults.send_if_modified(|faults| {
        let found = faults.drop_reply_to.take_if(|text| {
            recent.drain(..recent.len().saturating_sub(text.len() - 1));
            recent.extend(request.iter().map(u8::to_ascii_lowercase));
            recent.windows(text.len()).any(|window| window == text)
        });
        found.is_some()
    })
}
