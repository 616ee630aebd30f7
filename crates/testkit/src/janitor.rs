//! Clean-up that happens even if this process is killed.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that waits for its stdin to close, which happens however this process ends, and then runs a script.
pub(crate) struct Janitor(Child);

impl Janitor {
    /// The script sees `argument` as `$1`.
    pub fn hire(script: &str, argument: impl AsRef<OsStr>) -> io::Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {script}"), "janitor"]).arg(argument);
        // In a group of its own, so that Ctrl-C does not reach it.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        shell.spawn().map(Self)
    }

    /// Ends it without running the script.
    pub fn dismiss(mut self) {
        let _ = self.0.kill();
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
