//! Whose tables are whose, and what takes them away.

use wakelog_model::destination::{Load, Owner, Writer};
use wakelog_model::layout::Mode;
use wakelog_model::{Severity, TableName};

use super::Change::{Clear, Insert};
use super::{Fixture, MODES, Table, deliver, open, owner, row};

async fn assert_exists_already(writer: &mut dyn Writer, load: Load) {
    let table = load.table;
    let error = writer.commit(vec![load]).await.expect_err("the name is taken");
    assert_eq!((&*error.code, error.table), ("table_exists", Some(table)), "{error}");
    assert!(!error.is_passing(), "{error}");
}

async fn remove(fixture: &dyn Fixture, owners: Option<&[Owner]>, purge: bool) {
    let removal = fixture.destination().remove(owners, purge).await;
    assert!(removal.left.is_empty() && removal.cause.is_none(), "{removal:?}");
}

/// A table for each of two owners, under one ID.
async fn two_owners(fixture: &dyn Fixture) -> [(Box<dyn Writer>, Table); 2] {
    let mut first = (open(fixture).await, Table::simple(1, Mode::Append));
    let mut second =
        (fixture.destination().open(&owner(2)).await.expect("open"), Table::simple(1, Mode::Merge));
    second.1.layout.name.name = "second".into();
    for (writer, table) in [&mut first, &mut second] {
        deliver(fixture, &mut **writer, table, vec![Insert(vec![row(1, "a")])]).await;
    }
    [first, second]
}

pub async fn a_new_place_is_empty_and_passes_its_check(fixture: &dyn Fixture) {
    let destination = fixture.destination();
    assert_eq!(destination.place(), fixture.destination().place());
    let findings = destination.check().await;
    assert!(findings.iter().all(|finding| finding.severity != Severity::Problem), "{findings:?}");
    assert!(!destination.setup().await.expect("setup").trim().is_empty());
    // Had the check left something, this would drop it.
    assert_eq!(destination.remove(None, true).await, Default::default());

    let mut writer = open(fixture).await;
    assert!(writer.tables().await.expect("tables").is_empty());
    assert!(writer.commit(vec![]).await.expect("a commit of no loads").is_empty());
    writer.maintain().await.expect("maintain");
}

pub async fn a_foreign_table_is_never_touched(fixture: &dyn Fixture) {
    let name = TableName::new("shop", "theirs");
    fixture.create_foreign(&name).await;
    let mut table = Table::simple(1, Mode::Merge);
    let onto_it = |table: &Table| {
        let mut table = table.clone();
        table.layout.name = name.clone();
        table.load(vec![Clear, Insert(vec![row(2, "b")])])
    };
    assert_exists_already(&mut *open(fixture).await, onto_it(&table)).await;
    let error = open(fixture).await.rehearse(onto_it(&table)).await.expect_err("the name is taken");
    assert_eq!(error.code, "table_exists");

    let mut writer = open(fixture).await;
    assert!(writer.tables().await.expect("tables").is_empty());
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "a")])]).await;
    assert_exists_already(&mut *writer, onto_it(&table)).await;
    table.assert_delivered(fixture, &mut *open(fixture).await).await;
    remove(fixture, None, true).await;
    assert!(fixture.foreign_is_intact(&name).await);
}

pub async fn a_table_dropped_from_outside_is_made_again(fixture: &dyn Fixture) {
    for (id, mode) in (1..).zip(MODES) {
        let mut table = Table::simple(id, mode);
        deliver(fixture, &mut *open(fixture).await, &mut table, vec![Insert(vec![row(1, "a")])]).await;
        fixture.drop_from_outside(&table.layout.name).await;
        let load = table.load(vec![Insert(vec![row(2, "b")])]);
        open(fixture).await.commit(vec![load]).await.expect_err("the table is gone");

        let (mut writer, mut table) = (open(fixture).await, Table::simple(id, mode));
        table.assert_delivered(fixture, &mut *writer).await;
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(3, "c")])]).await;
    }
}

pub async fn a_table_replaced_from_outside_is_foreign(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    let mut tables = [Table::simple(1, Mode::Merge), Table::simple(2, Mode::Merge)];
    for table in &mut tables {
        deliver(fixture, &mut *writer, table, vec![Insert(vec![row(1, "a")])]).await;
        fixture.drop_from_outside(&table.layout.name).await;
        fixture.create_foreign(&table.layout.name).await;
    }
    writer.commit(vec![tables[0].load(vec![Clear])]).await.expect_err("the table is someone else's now");
    let mut writer = open(fixture).await;
    assert!(writer.tables().await.expect("tables").is_empty());
    assert_exists_already(&mut *writer, Table::simple(1, Mode::Merge).load(vec![Clear])).await;
    open(fixture).await.drop_table(tables[0].id).await.expect("drop_table");
    remove(fixture, Some(&[owner(1)]), true).await;
    for table in &tables {
        assert!(fixture.foreign_is_intact(&table.layout.name).await);
    }
}

pub async fn owners_are_kept_apart(fixture: &dyn Fixture) {
    let [(mut first, mut mine), (mut second, theirs)] = two_owners(fixture).await;
    deliver(fixture, &mut *first, &mut mine, vec![Insert(vec![row(2, "not fenced")])]).await;
    theirs.assert_delivered(fixture, &mut *second).await;

    let mut intruder = Table::simple(2, Mode::Append);
    intruder.layout.name = mine.layout.name.clone();
    assert_exists_already(&mut *second, intruder.load(vec![Clear])).await;
    let mut second = fixture.destination().open(&owner(2)).await.expect("open");
    second.drop_table(theirs.id).await.expect("drop_table");
    mine.assert_delivered(fixture, &mut *first).await;
}

pub async fn drop_table_takes_the_checkpoint_too(fixture: &dyn Fixture) {
    let (mut writer, mut kept) = (open(fixture).await, Table::simple(9, Mode::Merge));
    deliver(fixture, &mut *writer, &mut kept, vec![Insert(vec![row(1, "a")])]).await;
    for (id, mode) in (1..).zip(MODES) {
        deliver(fixture, &mut *writer, &mut Table::simple(id, mode), vec![Insert(vec![row(1, "a")])]).await;
        let mut anew = Table::simple(id, mode);
        // The second time is the retry after a lost reply.
        for _ in 0..2 {
            writer.drop_table(anew.id).await.expect("drop_table");
        }
        anew.assert_delivered(fixture, &mut *writer).await;
        deliver(fixture, &mut *writer, &mut anew, vec![Insert(vec![row(2, "b")])]).await;
    }
    kept.assert_delivered(fixture, &mut *open(fixture).await).await;
}

pub async fn remove_leaves_the_tables(fixture: &dyn Fixture) {
    let [(_, mine), (mut second, mut theirs)] = two_owners(fixture).await;
    remove(fixture, Some(&[owner(1)]), false).await;
    deliver(fixture, &mut *second, &mut theirs, vec![Insert(vec![row(2, "goes on")])]).await;
    for _ in 0..2 {
        remove(fixture, None, false).await;
    }
    mine.assert_read(fixture).await;
    theirs.assert_read(fixture).await;
}

pub async fn purge_drops_only_the_owners_tables(fixture: &dyn Fixture) {
    let [(_, mine), (mut second, mut theirs)] = two_owners(fixture).await;
    remove(fixture, Some(&[]), true).await;
    mine.assert_read(fixture).await;
    let removal = fixture.destination().remove(Some(&[owner(1), owner(3)]), true).await;
    assert!(!removal.dropped.is_empty() && removal.left.is_empty(), "{removal:?}");
    assert!(fixture.read(&mine.layout).await.is_none());
    deliver(fixture, &mut *second, &mut theirs, vec![Insert(vec![row(2, "goes on")])]).await;

    remove(fixture, None, true).await;
    assert!(fixture.read(&theirs.layout).await.is_none());
    let mut anew = Table::simple(1, Mode::Merge);
    deliver(fixture, &mut *open(fixture).await, &mut anew, vec![Insert(vec![row(3, "c")])]).await;
}
