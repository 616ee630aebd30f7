//! Running cargo from a program that cargo runs.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wakelog_testkit::tools::forget_variables;

pub const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts watch these, so inheriting xtask's would rebuild all that depends on them.
    forget_variables(&mut cargo, &["CARGO_PKG_", "CARGO_MANIFEST_"]);
    cargo.args(args).current_dir(WORKSPACE);
    cargo
}

/// Runs a command on this terminal.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    ensure!(status.success(), "{} {} failed", command.get_program().display(), args.join(" "));
    Ok(())
}

/// Builds the binary with these arguments of `cargo build`, and returns where it is.
pub fn build_wakelog(args: &[&str]) -> Result<PathBuf> {
    eprintln!("Building wakelog, which takes some minutes the first time");
    let mut build =
        cargo(&["build", "--locked", "--bin=wakelog", "--message-format=json-render-diagnostics"]);
    let output = build.args(args).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "wakelog did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo did not say where the binary is")
}
