use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TableId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// It did not happen, and may work later.
    Retry,
    /// It may have happened: look before repeating it.
    Unknown,
    /// Another process has taken the task over: stop.
    Fenced,
    /// The source no longer has changes that the log lacks: only a resync goes on from here.
    Gap,
    /// A person has to change something.
    Blocked,
    /// The command line or the configuration is wrong.
    Usage,
}

/// An error with a stable name. Its text never holds a secret or, from a source, a row's values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// In snake case, such as `slot_missing`. Scripts may rely on it.
    pub code: Cow<'static, str>,
    pub message: String,
    /// What to do about it: a sentence, a command or SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The one table at fault, so that the others can go on.
    #[serde(skip)]
    pub table: Option<TableId>,
}

impl Error {
    pub fn new(kind: ErrorKind, code: &'static str, message: impl fmt::Display) -> Self {
        Self { kind, code: code.into(), message: message.to_string(), fix: None, table: None }
    }

    pub fn retry(code: &'static str, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Retry, code, message)
    }

    pub fn unknown(code: &'static str, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unknown, code, message)
    }

    pub fn fenced(task: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fenced, "fenced", format_args!("another process has taken over {task}"))
    }

    pub fn gap(code: &'static str, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Gap, code, message)
    }

    pub fn blocked(code: &'static str, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Blocked, code, message)
    }

    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, "usage", message)
    }

    /// A fault in wakelog itself.
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::blocked("internal", message)
    }

    pub fn with_fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = Some(fix.to_string());
        self
    }

    pub fn in_table(mut self, table: TableId) -> Self {
        self.table = Some(table);
        self
    }

    /// Puts what was being done in front of the message.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Whether it is the disk that failed, and so no one table's fault.
    pub fn is_storage(&self) -> bool {
        matches!(&*self.code, "disk_full" | "storage_failed")
    }

    /// Whether waiting and trying again can help.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::Retry | ErrorKind::Unknown)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message, self.code)?;
        match &self.fix {
            Some(fix) => write!(f, "\n  fix: {}", fix.replace('\n', "\n       ")),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::internal(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}
