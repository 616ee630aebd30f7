//! The project's chores, run as `cargo xtask`.

mod bench;
mod cargo;
mod checks;
mod demo;
mod stand_in;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Parser;

/// Chores. Tools that they need are installed in WAKELOG_TOOLS, by default in your cache folder.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Replicate a small shop, under live writes, from a throwaway PostgreSQL to a lake
    Demo {
        /// Use this wakelog instead of building one
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
    /// Install what the tests need and run them all
    Test {
        /// Passed on to `cargo test`, such as a part of a test's name
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Check formatting and lints, of Rust and Python
    Lint,
    /// Measure wakelog beside its peers, in one run
    ///
    /// All data goes to TMPDIR, which should be on a real disk with 20 GB free.
    Bench(bench::Options),
    /// Serve a stand-in for a cloud service on loopback, until stopped
    ///
    /// Its URL is printed, alone on a line, when it is ready. It keeps everything in memory.
    StandIn { service: stand_in::Service },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Chore::parse() {
        Chore::Demo { binary } => until_interrupted(demo::run(binary)).await,
        Chore::Test { args } => checks::test(&args).await,
        Chore::StandIn { service } => stand_in::serve(service).await,
        Chore::Lint => checks::lint(),
        Chore::Bench(options) => until_interrupted(bench::run(options)).await,
    }
}

/// On Ctrl-C the chore is dropped, which removes its servers and folders.
async fn until_interrupted(chore: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        outcome = chore => outcome,
    }
}
