//! Keeps a table visible to older snapshots when a widening rewrites it.
//!
//! A rewrite stamps every row with the altering transaction, so a `REPEATABLE READ` reader that began
//! earlier would find the table empty. Rows that `COPY FREEZE` loads are visible to every snapshot, so
//! they are taken out and put back that way. Such a reader then sees the table as of the last commit.

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use wakelog_model::limits::BATCH_BYTES;
use wakelog_model::{Error, Result, TableId, TableName};

use super::session::{Effect, Session};
use crate::connect::{literal, qualified};

/// Call it before the transaction writes any row of the table.
pub async fn freeze_if_rewritten(session: &mut Session, table: TableId, name: &TableName) -> Result<()> {
    let name = qualified(name);
    // A user's triggers and foreign keys would take this for real changes.
    let rewritten = format!(
        "SELECT 1 FROM (SELECT xmin FROM {name} LIMIT 1) AS one, pg_class c
         WHERE one.xmin = pg_current_xact_id()::xid AND c.oid = {}::regclass AND NOT c.relhastriggers",
        literal(&name)
    );
    if session.script(&rewritten).await?.is_none() {
        return Ok(());
    }
    let local = |error: std::io::Error| {
        Error::retry("temporary_file", format_args!("cannot keep {name} in a temporary file: {error}"))
            .with_fix("set TMPDIR to a folder with room for the table")
            .in_table(table)
    };
    let file = tokio::fs::File::from_std(tempfile::tempfile().map_err(local)?);
    let mut file = tokio::io::BufWriter::with_capacity(BATCH_BYTES, file);
    let mut rows = session.copy_out(table, &format!("COPY {name} TO STDOUT")).await?;
    while let Some(row) = rows.next().await? {
        file.write_all(&row).await.map_err(local)?;
    }
    file.flush().await.map_err(local)?;
    file.rewind().await.map_err(local)?;

    session.send_long(table, format!("TRUNCATE ONLY {name}"), Effect::Empties).await?;
    let mut copy = session.start_copy(table, &format!("COPY {name} FROM STDIN (FREEZE)")).await?;
    loop {
        let mut piece = Vec::with_capacity(BATCH_BYTES);
        if file.read_buf(&mut piece).await.map_err(local)? == 0 {
            return session.end_copy(copy).await;
        }
        copy.send(piece.into()).await?;
    }
}
