//! Waiting for something to come true.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long any one wait may take. Generous, because tests share a machine and only a failure pays it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Repeats `check`, ever less often, until it succeeds. Its error says what it saw instead, and the last one
/// goes into the panic after [`PATIENCE`].
pub async fn wait_until<T, E: Display>(what: &str, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(20);
    loop {
        match check().await {
            Ok(value) => return value,
            Err(seen) => {
                assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}. Last seen: {seen}")
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(500));
    }
}
