//! A program in the background, with its output, time and memory recorded.

use std::fmt;
use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::janitor::Janitor;
use crate::{OrPanic, PATIENCE, tail};

/// How a program ended.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    /// The kernel's high-water mark in bytes, last read at most 10 ms before the end. Zero except on Linux.
    pub peak_rss: u64,
}

impl Outcome {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, got {self}");
        self
    }

    /// Asserts that stdout or stderr has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}, got {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stdout, stderr) = (tail(&self.stdout, 40), tail(&self.stderr, 40));
        write!(f, "{}\n--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}", self.status)
    }
}

/// A running program. It is killed when this is dropped or this process dies.
pub struct Process {
    name: String,
    watched: Arc<Mutex<Watched>>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

struct Watched {
    child: Child,
    janitor: Option<Janitor>,
    started: Instant,
    peak_rss: u64,
    end: Option<(ExitStatus, Duration)>,
}

impl Watched {
    /// Takes a reading, and tells whether the program still runs.
    fn poll(&mut self) -> bool {
        if self.end.is_none() {
            self.peak_rss = self.peak_rss.max(high_water_mark(self.child.id()).unwrap_or(0));
            self.end = self.child.try_wait().or_panic().map(|status| (status, self.started.elapsed()));
        }
        if let Some(janitor) = self.janitor.take_if(|_| self.end.is_some()) {
            janitor.dismiss();
        }
        self.end.is_none()
    }
}

fn high_water_mark(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}

fn lock(watched: &Mutex<Watched>) -> MutexGuard<'_, Watched> {
    watched.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    pub fn spawn(command: Command) -> Self {
        Self::try_spawn(command).or_panic()
    }

    pub fn try_spawn(mut command: Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let janitor = Some(Janitor::hire(r#"kill -KILL "$1""#, child.id().to_string())?);
        let watched = Arc::new(Mutex::new(Watched { child, janitor, started, peak_rss: 0, end: None }));
        let polled = watched.clone();
        std::thread::spawn(move || {
            while lock(&polled).poll() {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        Ok(Self { name, watched, stdout, stderr })
    }

    pub fn is_running(&self) -> bool {
        lock(&self.watched).poll()
    }

    pub fn pid(&self) -> u32 {
        lock(&self.watched).child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).or_panic()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).or_panic()).into_owned()
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// SIGKILL. The outcome's status shows if it had already ended by itself.
    pub async fn kill(self) -> Outcome {
        self.signal(Signal::KILL);
        self.wait().await
    }

    /// SIGINT, as from Ctrl-C, and then waits for its end.
    pub async fn interrupt(self) -> Outcome {
        self.signal(Signal::INT);
        self.wait().await
    }

    /// Does nothing once the program has ended.
    pub fn signal(&self, signal: Signal) {
        let mut watched = lock(&self.watched);
        if watched.poll() {
            kill_process(Pid::from_child(&watched.child), signal).or_panic();
        }
    }

    /// Waits for its end, for at most [`PATIENCE`].
    pub async fn wait(self) -> Outcome {
        self.wait_for(PATIENCE).await
    }

    pub async fn wait_for(self, limit: Duration) -> Outcome {
        let started = Instant::now();
        loop {
            let (end, peak_rss) = {
                let watched = lock(&self.watched);
                (watched.end, watched.peak_rss)
            };
            if let Some((status, elapsed)) = end {
                return Outcome { status, stdout: self.stdout(), stderr: self.stderr(), elapsed, peak_rss };
            }
            assert!(started.elapsed() < limit, "{} still runs after {limit:?}", self.name);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state =
                lock(&self.watched).end.map_or("running".to_owned(), |(status, _)| status.to_string());
            eprintln!("--- stderr of {} ({state}) ---\n{}", self.name, tail(&self.stderr(), 40));
        }
        let mut watched = lock(&self.watched);
        let _ = watched.child.kill();
        let _ = watched.child.wait();
        watched.poll();
    }
}
