//! Rows and their checkpoint move together or not at all.

use std::sync::Arc;

use futures::{StreamExt, stream};
use wakelog_model::destination::{Batches, Load, Rows, Step};
use wakelog_model::layout::Mode;
use wakelog_model::{Error, Result, Type};

use super::Change::{Clear, Insert, Upsert};
use super::{Fixture, MODES, Table, deliver, int, open, row, text};

fn damage() -> Error {
    Error::blocked("log_damaged", "a file is damaged")
}

struct Unreadable;

impl Rows for Unreadable {
    fn count(&self) -> u64 {
        1
    }

    fn batches(&self) -> Result<Batches> {
        Ok(Box::new(std::iter::once(Err(damage()))))
    }
}

fn ending_in(mut load: Load, last: Result<Step>) -> Load {
    load.steps = load.steps.chain(stream::iter([last])).boxed();
    load
}

pub async fn an_unexpected_checkpoint_fails_the_commit(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "a")])]).await;
    let mut behind = table.clone();
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(2, "b")])]).await;

    let repeated = behind.load(vec![Insert(vec![row(2, "b")])]);
    let mut other_log = table.clone().load(vec![Clear]);
    other_log.expected.as_mut().expect("a checkpoint").progress.checksum ^= 1;
    let mut unborn = Table::simple(2, Mode::Merge);
    drop(unborn.load(vec![]));
    for load in [repeated, other_log, unborn.load(vec![Insert(vec![row(1, "a")])])] {
        let error = writer.commit(vec![load]).await.expect_err("the checkpoint is not the expected one");
        assert!(error.is_passing(), "{error}");
        writer = open(fixture).await;
        table.assert_delivered(fixture, &mut *writer).await;
    }
    Table::simple(2, Mode::Merge).assert_delivered(fixture, &mut *writer).await;

    let created_again = Table::simple(1, Mode::Append).load(vec![Insert(vec![row(1, "a")])]);
    writer.commit(vec![created_again]).await.expect_err("the table has a checkpoint");
    table.assert_delivered(fixture, &mut *open(fixture).await).await;
}

pub async fn an_error_in_the_steps_changes_nothing(fixture: &dyn Fixture) {
    for (id, mode) in (1..).zip(MODES) {
        let (mut writer, mut table) = (open(fixture).await, Table::simple(id, mode));
        // First while the table is being created, then with it there.
        for (key, last) in
            [(1, Err(damage())), (2, Err(damage())), (3, Ok(Step::Insert(Arc::new(Unreadable))))]
        {
            let mut failing = table.clone();
            failing.add_column("extra", Type::Int32);
            let load = failing.load(vec![Clear, Insert(vec![vec![int(9), text("lost"), int(1)]])]);
            let error = writer.commit(vec![ending_in(load, last)]).await.expect_err("a step failed");
            assert_eq!((&*error.code, error.table), ("log_damaged", Some(table.id)), "{error}");
            writer = open(fixture).await;
            table.assert_delivered(fixture, &mut *writer).await;
            deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(key, "kept")])]).await;
        }
    }
}

/// A destination without transactions may have taken the healthy table's load, but then all of it.
pub async fn a_failed_commit_never_parts_rows_from_their_checkpoint(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    let mut before: Vec<_> = (1..=3).map(|id| Table::simple(id, Mode::Append)).collect();
    let loads = before.iter_mut().map(|table| table.load(vec![Insert(vec![row(1, "a")])]));
    writer.commit(loads.collect()).await.expect("commit");

    let mut after = before.clone();
    let mut loads: Vec<_> =
        after.iter_mut().map(|table| table.load(vec![Insert(vec![row(2, "b")])])).collect();
    let failing = ending_in(loads.remove(1), Err(damage()));
    loads.insert(1, failing);
    let error = writer.commit(loads).await.expect_err("a step failed");
    assert_eq!(error.table, Some(before[1].id), "{error}");

    let mut writer = open(fixture).await;
    writer.commit(vec![]).await.expect("a commit of no loads");
    let mut stored = writer.tables().await.expect("tables");
    for (before, after) in before.iter().zip(&after) {
        let taken = Some(before.id) != error.table && stored.remove(&before.id) == after.delivered();
        if taken { after } else { before }.assert_delivered(fixture, &mut *writer).await;
    }
}

pub async fn a_rehearsal_changes_nothing(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Merge));
    for key in [1, 2] {
        let mut rehearsed = table.clone();
        rehearsed.add_column("extra", Type::Int32);
        let changes = vec![Upsert(vec![vec![int(1), text("rehearsed"), int(1)]])];
        writer.rehearse(rehearsed.load(changes)).await.expect("rehearse");
        table.assert_delivered(fixture, &mut *writer).await;
        deliver(fixture, &mut *writer, &mut table, vec![Upsert(vec![row(key, "real")])]).await;
    }
    let load = ending_in(table.clone().load(vec![Clear]), Ok(Step::Upsert(Arc::new(Unreadable))));
    assert_eq!(writer.rehearse(load).await.expect_err("a step failed").code, "log_damaged");
    table.assert_delivered(fixture, &mut *open(fixture).await).await;
}
