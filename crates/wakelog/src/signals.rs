use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use wakelog_model::{Error, Result};

use crate::terminal;

/// Cancelled by Ctrl-C or SIGTERM. A second signal ends the process at once, which loses nothing.
pub fn stop_token() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            let kind = tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
            };
            if stop.is_cancelled() {
                std::process::exit(128 + kind.as_raw_value());
            }
            stop.cancel();
            terminal::note("Stopping. A second Ctrl-C stops at once.");
        }
    });
    Ok(token)
}
