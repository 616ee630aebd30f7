//! `cargo xtask stand-in`.

use std::time::Duration;

use anyhow::{Result, bail};
use wakelog_testkit::snowflake::StandIn;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Service {
    Snowflake,
}

pub async fn serve(Service::Snowflake: Service) -> Result<()> {
    let stand_in = StandIn::start()?;
    eprintln!("The user `admin`, with the password `admin`, may do anything there. Ctrl-C stops it.");
    println!("{}", stand_in.account("stand-in").url());
    while tokio::time::timeout(Duration::from_secs(1), tokio::signal::ctrl_c()).await.is_err() {
        if !stand_in.process.is_running() {
            bail!("the stand-in has ended:\n{}", stand_in.process.stderr());
        }
    }
    Ok(())
}
