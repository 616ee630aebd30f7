//! What each step does in each mode.

use wakelog_model::layout::Mode;

use super::Change::{Clear, Delete, Insert, Upsert};
use super::{Change, Fixture, MODES, Table, deliver, deliver_load, int, open, row};

fn delete(ids: impl IntoIterator<Item = i64>) -> Change {
    Delete(ids.into_iter().map(|id| vec![int(id)]).collect())
}

pub async fn merge_takes_every_step(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Merge));
    for changes in [
        vec![Insert((1..=5).map(|id| row(id, "first")).collect())],
        vec![Upsert(vec![row(6, "new"), row(2, "changed")]), Upsert(vec![row(1, "changed")])],
        vec![delete([3, 99]), delete([4])],
        // The order within a load decides.
        vec![
            Insert(vec![row(3, "back")]),
            Upsert(vec![row(3, "twice")]),
            delete([1]),
            Insert(vec![row(1, "back")]),
        ],
        vec![Upsert(vec![row(7, "brief")]), delete([7, 2]), Upsert(vec![row(2, "back")])],
        vec![
            Insert(vec![row(8, "lost")]),
            Clear,
            Insert(vec![row(1, "rebuilt")]),
            Upsert(vec![row(1, "again")]),
        ],
        vec![Clear],
        vec![Upsert(vec![row(1, "after")])],
    ] {
        deliver(fixture, &mut *writer, &mut table, changes).await;
    }
    let mut writer = open(fixture).await;
    deliver(fixture, &mut *writer, &mut table, vec![Upsert(vec![row(1, "by the next writer")])]).await;

    let first = vec![Clear, Upsert(vec![row(1, "a"), row(2, "b")]), delete([1]), Upsert(vec![row(2, "c")])];
    deliver(fixture, &mut *writer, &mut Table::simple(2, Mode::Merge), first).await;

    // An empty step is enough to part two upserts of one key.
    let parted = vec![Upsert(vec![row(1, "a")]), delete([]), Upsert(vec![row(1, "b")])];
    deliver(fixture, &mut *writer, &mut Table::simple(3, Mode::Merge), parted).await;
}

pub async fn soft_deletes_keep_the_last_values(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::SoftDelete));
    for changes in [
        vec![Insert((1..=5).map(|id| row(id, "first")).collect()), delete([5])],
        vec![Upsert(vec![row(2, "last")]), delete([1, 2, 99])],
        // A marked row keeps its first stamp.
        vec![delete([1, 3])],
        vec![Upsert(vec![row(1, "revived")])],
        vec![Clear],
        vec![Upsert(vec![row(2, "revived"), row(6, "new")]), Clear, Upsert(vec![row(4, "rebuilt")])],
    ] {
        deliver(fixture, &mut *writer, &mut table, changes).await;
    }
    let mut writer = open(fixture).await;
    deliver(fixture, &mut *writer, &mut table, vec![Upsert(vec![row(3, "revived")]), delete([4, 6])]).await;
}

pub async fn append_keeps_every_row(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    let keyless = vec![super::Cell::Null; 2];
    for changes in [
        vec![Insert(vec![row(1, "a"), row(1, "a"), row(2, "b")])],
        // A truncate's row has no key.
        vec![Insert(vec![row(1, "c"), keyless]), Insert(vec![row(1, "c")])],
        vec![Clear, Insert(vec![row(1, "rebuilt")])],
    ] {
        deliver(fixture, &mut *writer, &mut table, changes).await;
    }
}

pub async fn replay_adds_only_missing_rows(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "a"), row(1, "b"), row(2, "c")])])
        .await;
    table.position = 1;
    let load =
        table.replay(vec![Upsert(vec![row(1, "b"), row(2, "c"), row(1, "d")]), Upsert(vec![row(1, "d")])]);
    assert_eq!(table.count(), 5);
    deliver_load(fixture, &mut *writer, &table, load).await;
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "e")])]).await;
    table.position = 5;
    let load = table.replay(vec![Upsert(vec![row(1, "e")])]);
    deliver_load(fixture, &mut *writer, &table, load).await;
}

pub async fn empty_steps_move_the_checkpoint(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    for (id, mode) in (1..).zip(MODES) {
        let mut table = Table::simple(id, mode);
        let mut empty = vec![Insert(vec![])];
        if mode != Mode::Append {
            empty.extend([Upsert(vec![]), delete([])]);
        }
        for changes in [vec![], vec![Insert(vec![row(1, "a")])], empty, vec![]] {
            deliver(fixture, &mut *writer, &mut table, changes).await;
        }
        writer.commit(vec![]).await.expect("a commit of no loads");
        writer.maintain().await.expect("maintain");
        table.assert_delivered(fixture, &mut *writer).await;
    }
}

pub async fn large_steps_arrive_whole(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Merge));
    let scattered = |count: i64| (0..count).map(|n| n * 7_919 % 30_011);
    let long = |id: i64| row(id, &format!("{id:0>400}"));
    let first = vec![Insert((0..15_000).map(long).collect()), Insert((15_000..20_000).map(long).collect())];
    deliver(fixture, &mut *writer, &mut table, first).await;
    let changes = vec![
        Upsert(scattered(15_000).map(|id| row(id, &format!("{id:x>400}"))).collect()),
        delete(scattered(20_000).step_by(3)),
        Insert(vec![row(-1, &"wide ".repeat(1 << 20))]),
    ];
    deliver(fixture, &mut *writer, &mut table, changes).await;
}

pub async fn several_tables_commit_together(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    let mut tables: Vec<_> = (0..6).map(|id| Table::simple(id, MODES[id as usize % 3])).collect();
    tables[5].layout.name.schema = "other".into();
    tables[5].layout.name.name = tables[0].layout.name.name.clone();
    for (round, range) in [(0, 0..4), (1, 2..6)] {
        let rows = |table: &Table| (0..=table.id.0).map(|n| row(round * 10 + i64::from(n), "a")).collect();
        let loads = tables[range.clone()].iter_mut().map(|table| table.load(vec![Insert(rows(table))]));
        let counts = writer.commit(loads.collect()).await.expect("commit");
        for table in &tables[range] {
            assert_eq!(counts.get(&table.id), Some(&table.count()));
        }
    }
    let mut writer = open(fixture).await;
    assert_eq!(writer.tables().await.expect("tables").len(), tables.len());
    for table in &tables {
        table.assert_delivered(fixture, &mut *writer).await;
    }
}
