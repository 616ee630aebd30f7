//! Throwaway servers, outside readers, fault injection and conformance suites.
//!
//! Helpers panic with the cause when they fail, so tests need no `unwrap`. What they need is installed on
//! first use, in the [tool cache](tools::cache).

#[cfg(feature = "conformance")]
pub mod conformance;
mod janitor;
mod lake;
pub mod postgres;
mod process;
mod proxy;
pub mod python;
pub mod tools;
mod wait;
mod wakelog;

pub use lake::{Lake, Reader};
pub use postgres::{Database, Postgres};
pub use process::{Outcome, Process};
pub use proxy::Proxy;
pub use wait::{PATIENCE, wait_until};
pub use wakelog::Wakelog;

trait OrPanic<T> {
    /// Like `unwrap`, but shows the chain of causes as plain text.
    fn or_panic(self) -> T;
}

impl<T, E: Into<anyhow::Error>> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{:#}", error.into()),
        }
    }
}

fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}
