//! What a server's error means for a delivery, and which table it is about.

use wakelog_model::{Error, TableId};

use crate::connect;

/// The SQLSTATE with which the fence fails a transaction.
pub const FENCED: &str = "WL001";

/// What a statement works on.
#[derive(Clone, Copy)]
pub enum Subject {
    All,
    Table(TableId),
    /// It locks a table that should exist.
    Finding(TableId),
    /// It takes a name for a table, its view or its schema.
    Naming(TableId),
}

pub fn explain(error: tokio_postgres::Error, subject: Subject) -> Error {
    let Some(server) = error.as_db_error() else { return connect::error(error) };
    let state = server.code().code();
    // A user's trigger can give any state to a message that quotes a row.
    let raised = server.routine() == Some("exec_stmt_raise");
    let plain = connect::server_error(if raised { "P0001" } else { state }, server.message());
    let table = match subject {
        Subject::All if state == FENCED => return Error::fenced("this delivery"),
        // Every table and index that a transaction touches takes a place in one table of locks.
        _ if state == "53200"
            && server.hint().is_some_and(|hint| hint.contains("max_locks_per_transaction")) =>
        {
            return Error::blocked(
                "too_many_locks",
                "PostgreSQL cannot lock so many tables in one transaction",
            )
            .with_fix("raise max_locks_per_transaction in the destination, and restart it");
        }
        Subject::All => return plain,
        _ if ["connection_lost", "server_resources", "read_only"].contains(&&*plain.code) => return plain,
        Subject::Table(table) | Subject::Finding(table) | Subject::Naming(table) => table,
    };
    let error = match (subject, state) {
        _ if raised => plain,
        (Subject::Finding(_), "42P01" | "3F000") => Error::retry("checkpoint_moved", plain.message),
        // Another transaction made it at the same moment.
        (Subject::Naming(_), "23505" | "42P06") => Error::retry("conflict", plain.message),
        (Subject::Naming(_), "42P07" | "42710") => Error::blocked(
            "table_exists",
            format_args!("{}, and this delivery did not make it", server.message()),
        )
        .with_fix("drop or rename it, or give the delivered table another `schema`, or a name with `as`"),
        // These two name objects in their detail, never values.
        (_, "2BP01") => in_the_way(server.message(), server.detail()),
        (_, "0A000") if server.detail().is_some_and(|detail| detail.contains("depends on")) => {
            in_the_way(server.message(), server.detail())
        }
        (_, "22P02") if server.routine() == Some("enum_in") => plain
            .with_fix("add the source's new label to the destination's enum with ALTER TYPE ... ADD VALUE"),
        _ => plain,
    };
    error.in_table(table)
}

fn in_the_way(message: &str, detail: Option<&str>) -> Error {
    let detail = detail.unwrap_or_default().replace('\n', "; ");
    Error::blocked("dependent_object", format_args!("PostgreSQL: {message}: {detail}"))
        .with_fix("drop what depends on it, let the change through, and create that again")
}
