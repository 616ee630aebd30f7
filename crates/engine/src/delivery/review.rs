//! Which changes of shape need a person's word.

use twox_hash::XxHash3_64;
use wakelog_log::{Presence, Table};
use wakelog_model::destination::{Checkpoint, Progress};
use wakelog_model::layout::{ColumnChange, Layout, Mode};
use wakelog_model::{Column, meta};

use super::naming::outgrown_by;
use crate::status::Review;

/// `None` if nothing would be lost, and no query would break.
pub fn review(table: &Table, delivered: &Checkpoint, new: &Layout) -> Option<Review> {
    let old = &delivered.layout;
    let changes = match table.presence {
        Presence::Dropped if old.mode == Mode::Merge => vec!["drop the table, as the source has".to_owned()],
        _ => differences(table, old, new),
    };
    let Progress { generation, version, .. } = delivered.progress;
    // With these in it, a word for one change does not cover the like of it later.
    let token = XxHash3_64::oneshot(format!("{generation} {version} {changes:?}").as_bytes());
    (!changes.is_empty()).then(|| Review { changes, token: format!("{token:016x}") })
}

fn differences(table: &Table, old: &Layout, new: &Layout) -> Vec<String> {
    let mut changes = Vec::new();
    if old.name != new.name {
        changes.push(format!("rename the table to {}", new.name));
    }
    let is_live =
        |layout: &Layout, column: &Column| !meta::is_meta(column.id) && !layout.retired.contains(&column.id);
    let kind = |column: &Column| {
        column.native.as_ref().map_or_else(|| column.ty.to_string(), |native| native.name.clone())
    };
    for column in old.columns.iter().filter(|column| !meta::is_meta(column.id)) {
        let (name, stays) = (&column.name, new.column(column.id));
        if let Some(wider) = outgrown_by(table, column.id)
            .and_then(|id| new.column(id))
            .filter(|_| is_live(old, column) && stays.is_none())
        {
            changes.extend((wider.name != *name).then(|| format!("rename column {name} to {}", wider.name)));
            continue;
        }
        let successor =
            new.columns.iter().find(|other| other.name == *name && old.column(other.id).is_none());
        changes.extend(match (stays, successor) {
            (Some(stays), _) if is_live(new, stays) || !is_live(old, column) => None,
            (Some(stays), Some(successor)) => Some(format!(
                "start column {name} afresh, as {}; history keeps its earlier values in {}",
                kind(successor),
                stays.name
            )),
            (Some(stays), None) => {
                Some(format!("stop filling column {name}; its history stays, as {}", stays.name))
            }
            (None, Some(successor)) => {
                Some(format!("replace column {name} with a new one, of type {}", kind(successor)))
            }
            (None, None) => Some(format!("drop column {name} with its values")),
        });
    }
    for change in new.changes_from(old) {
        if let ColumnChange::Renamed { from, to } = change
            && is_live(new, to)
        {
            changes.push(format!("rename column {} to {}", from.name, to.name));
        }
    }
    let mut old_key: Vec<_> = old
        .key
        .iter()
        .map(|id| outgrown_by(table, *id).filter(|_| old.mode == Mode::Merge).unwrap_or(*id))
        .collect();
    old_key.sort_unstable();
    if old_key != new.key {
        let key: Vec<_> = new.key_columns().map(|column| column.name.as_str()).collect();
        let then = if table.changes_only { "start the table empty" } else { "fill the table again" };
        changes.push(format!("identify rows by {}, and {then}", key.join(", ")));
        if old.mode == Mode::SoftDelete && new.key.iter().any(|id| old.column(*id).is_none()) {
            changes.push("keep every present row as a tombstone under its old key".into());
        }
    }
    changes
}
