//! A writer that has been replaced can do no harm.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use wakelog_model::destination::Load;
use wakelog_model::layout::Mode;

use super::Change::{Clear, Insert, Upsert};
use super::{Fixture, Table, deliver, open, row};

const PATIENCE: Duration = Duration::from_secs(60);

/// A load whose steps, at their end, report that and then wait to be let go.
fn stalling(mut load: Load) -> (Load, oneshot::Receiver<()>, oneshot::Sender<()>) {
    let ((arrive, arrived), (release, released)) = (oneshot::channel(), oneshot::channel());
    let stall = stream::once(async move {
        arrive.send(()).ok();
        released.await.ok();
    });
    load.steps = load.steps.chain(stall.filter_map(|()| async { None })).boxed();
    (load, arrived, release)
}

pub async fn an_earlier_writer_is_fenced(fixture: &dyn Fixture) {
    let (mut earlier, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    deliver(fixture, &mut *earlier, &mut table, vec![Insert(vec![row(1, "a")])]).await;
    let stale = table.clone().load(vec![Insert(vec![row(2, "stale")])]);
    let mut later = open(fixture).await;
    deliver(fixture, &mut *later, &mut table, vec![Insert(vec![row(2, "b")])]).await;

    let error = earlier.commit(vec![stale]).await.expect_err("the writer is fenced");
    assert!(error.is_passing() || error.code == "fenced", "{error}");
    table.assert_delivered(fixture, &mut *later).await;
    deliver(fixture, &mut *later, &mut table, vec![Insert(vec![row(3, "c")])]).await;
}

pub async fn an_earlier_writer_never_commits_unnoticed(fixture: &dyn Fixture) {
    let (mut earlier, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    deliver(fixture, &mut *earlier, &mut table, vec![Insert(vec![row(1, "a")])]).await;
    let mut later = open(fixture).await;
    table.assert_delivered(fixture, &mut *later).await;

    // Both expect what is stored, so only one may win.
    let mut stale = table.clone();
    let stale_won = earlier.commit(vec![stale.load(vec![Insert(vec![row(2, "stale")])])]).await.is_ok();
    let outcome = later.commit(vec![table.load(vec![Insert(vec![row(2, "b"), row(3, "c")])])]).await;
    assert_eq!(outcome.is_ok(), !stale_won, "{outcome:?}");
    if stale_won { stale } else { table }.assert_delivered(fixture, &mut *open(fixture).await).await;
}

pub async fn a_writer_dropped_in_mid_commit_leaves_nothing(fixture: &dyn Fixture) {
    let mut table = Table::simple(1, Mode::Merge);
    // First while the table is being created, then with it there.
    for key in [1, 2] {
        let mut writer = open(fixture).await;
        let (load, arrived, _release) =
            stalling(table.clone().load(vec![Clear, Insert(vec![row(9, "lost")])]));
        tokio::select! {
            outcome = writer.commit(vec![load]) => panic!("the commit ended before its steps: {outcome:?}"),
            _ = arrived => {}
        }
        drop(writer);
        let mut writer = open(fixture).await;
        table.assert_delivered(fixture, &mut *writer).await;
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(key, "kept")])]).await;
    }
}

pub async fn a_frozen_writer_holds_nobody_up(fixture: &dyn Fixture) {
    let mut table = Table::simple(1, Mode::Merge);
    for key in [1, 2] {
        let mut frozen = open(fixture).await;
        let changes = vec![Upsert(vec![row(1, "stale")]), Clear, Insert(vec![row(key, "stale")])];
        let (load, arrived, release) = stalling(table.clone().load(changes));
        let mut commit = frozen.commit(vec![load]);
        tokio::select! {
            outcome = &mut commit => panic!("the commit ended before its steps: {outcome:?}"),
            _ = arrived => {}
        }
        table.assert_read(fixture).await;

        let take_over = async {
            let mut later = open(fixture).await;
            deliver(fixture, &mut *later, &mut table, vec![Upsert(vec![row(key, "kept")])]).await;
            later
        };
        let mut later =
            tokio::time::timeout(PATIENCE, take_over).await.expect("the frozen writer is in the way");
        release.send(()).ok();
        let woken = tokio::time::timeout(PATIENCE, commit).await.expect("the woken writer hangs");
        woken.expect_err("the woken writer is fenced");
        table.assert_delivered(fixture, &mut *later).await;
        deliver(fixture, &mut *later, &mut table, vec![Upsert(vec![row(5, "goes on")])]).await;
    }
}
