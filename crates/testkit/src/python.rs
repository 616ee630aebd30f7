//! Python environments in the tool cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::tools::{installed, output};

/// Returns the folder of a virtual environment that holds exactly `requirements`, a pinned and complete
/// list. Another list gives another environment.
pub fn environment(name: &str, requirements: &str) -> Result<PathBuf> {
    installed(&format!("python-{name}-{:08x}", crc32fast::hash(requirements.as_bytes())), |dir| {
        output(Command::new("python3").args(["-m", "venv"]).arg(dir))
            .context("Python 3.11 or later is needed, with its venv module (Debian: python3-venv)")?;
        let mut pip = Command::new(dir.join("bin/pip"));
        pip.args(["install", "--quiet", "--no-deps", "--only-binary=:all:"]);
        output(pip.args(requirements.split_whitespace())).map(drop)
    })
}
