//! A server's errors, sorted by what to do next. They never carry a row's values.

use std::fmt::Display;

use wakelog_model::{Error, ErrorKind::*};

/// For an error from a [`tokio_postgres::Client`]. A lost connection is `Retry`, so a caller that
/// had sent `COMMIT` must turn that into `Unknown`.
pub fn error(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(server), _) => server_error(server.code().code(), server.message()),
        (None, Some(cause)) if cause.is::<std::io::Error>() => lost(cause),
        _ if error.is_closed() => lost(error),
        _ => Error::internal(error),
    }
}

pub(super) fn lost(cause: impl Display) -> Error {
    Error::retry("connection_lost", format_args!("the connection to PostgreSQL was lost: {cause}"))
}

/// From the SQLSTATE and the primary message. DETAIL and CONTEXT quote rows, so they are never used.
pub fn server_error(state: &str, message: &str) -> Error {
    let says = |words: &str| message.contains(words);
    let (kind, code, fix) = match state {
        "28P01" => {
            (Blocked, "wrong_password", "check the user and the password in the URL, PGPASSWORD or ~/.pgpass")
        }
        "28000" if says("pg_hba.conf") => (
            Blocked,
            "login_refused",
            "let this address, user and database in (pg_hba.conf or the provider's network rules), and check sslmode",
        ),
        "28000" => {
            (Blocked, "login_refused", "check the user in the URL, and that the role exists and has LOGIN")
        }
        "3D000" => (Blocked, "database_missing", "check the database name at the end of the URL"),
        "08P01" if says("password authentication") || says("SASL authentication") => {
            (Blocked, "wrong_password", "check the user and the password in the URL")
        }
        "08P01" if says("startup parameter") => {
            (Blocked, "pooler", "use the database's direct URL in place of the connection pooler's")
        }
        "25006" => (Blocked, "read_only", "connect to the primary, with a role that may write"),
        "42501" => (Blocked, "permission_denied", "`wakelog setup` prints the grants that are needed"),
        "42P01" | "3F000" => (Blocked, "table_missing", ""),
        "42703" => (Blocked, "column_missing", ""),
        "42704" => (Blocked, "object_missing", ""),
        "42710" | "42P06" | "42P07" => (Blocked, "object_exists", ""),
        "53300" => {
            (Retry, "too_many_connections", "raise max_connections, max_wal_senders or the role's limit")
        }
        "53400" => (Blocked, "server_limit", ""),
        "55000" => (Blocked, "object_not_ready", ""),
        "55006" => (Retry, "object_in_use", ""),
        "55P03" => (Retry, "lock_timeout", ""),
        "57014" => (Retry, "cancelled", ""),
        "58P01" => (Blocked, "file_missing", ""),
        _ => match state.get(..2).unwrap_or_default() {
            "08" | "57" => (Retry, "connection_lost", ""),
            "40" => (Retry, "conflict", ""),
            "53" | "58" => (Retry, "server_resources", ""),
            "22" => (Blocked, "value_refused", ""),
            "23" => (Blocked, "constraint_violated", ""),
            "54" => (Blocked, "server_limit", ""),
            _ => (Blocked, "postgres", ""),
        },
    };
    // Input functions quote the value that they refuse, and a user's function may say anything.
    let message = match state.get(..2) {
        Some("22") => {
            message.split(|c: char| c == '"' || c == ':' || c.is_ascii_digit()).next().unwrap_or("")
        }
        Some("P0") => "a function or trigger raised an error; the server's log has its text",
        _ => message,
    };
    let error = Error::new(kind, code, format_args!("PostgreSQL: {} (SQLSTATE {state})", message.trim_end()));
    if fix.is_empty() { error } else { error.with_fix(fix) }
}
