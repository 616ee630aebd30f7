//! Lakes as people treat them: oddly named, moved, shared with other things, and damaged.

use std::path::Path;

use wakelog_lake::{connector, folder_of, store};
use wakelog_model::connector::Endpoint;
use wakelog_model::layout::Mode;
use wakelog_model::{Clock, ErrorKind, TableName};
use wakelog_testkit::conformance::destination::Change::{Delete, Insert, Upsert};
use wakelog_testkit::conformance::destination::{Fixture, Table, deliver, int, open, row};

use crate::fixture::{TestLake, files_in};

async fn filled(lake: &TestLake, id: u32) -> Table {
    let mut table = Table::simple(id, Mode::Merge);
    let changes = vec![Insert((1..=4).map(|key| row(key, "a")).collect()), Delete(vec![vec![int(2)]])];
    deliver(lake, &mut *open(lake).await, &mut table, changes).await;
    table
}

fn file_ending(folder: &Path, end: &str) -> std::path::PathBuf {
    files_in(folder).into_iter().rfind(|file| file.to_string_lossy().ends_with(end)).unwrap()
}

#[tokio::test]
async fn odd_names_get_folders_of_their_own_inside_the_lake() {
    let mut lake = TestLake::new(None);
    let outer = lake.path.clone();
    lake.path = outer.join("my läke #1 100%41");
    let mut writer = open(&lake).await;
    let long = "é/".repeat(60);
    let names = [
        "..",
        ".",
        "",
        "../../x",
        "/",
        "a#1",
        "a%2F",
        "a?b",
        "*",
        "a=b",
        "~2E",
        "_wakelog.cuts",
        "a\n",
        &long,
    ];
    for (id, name) in (1..).zip(names) {
        let mut table = Table::simple(id, Mode::Merge);
        table.layout.name = TableName::new(name, name);
        deliver(
            &lake,
            &mut *writer,
            &mut table,
            vec![Insert(vec![row(1, "a"), row(2, "b")]), Upsert(vec![row(1, "c")])],
        )
        .await;
        lake.assert_all_read(&table).await;
    }
    let depth = |file: &Path| file.strip_prefix(&lake.path).unwrap().components().count();
    assert!(files_in(&outer).iter().all(|file| depth(file) == 4));
    assert_eq!(folder_of(&TableName::new("größe", "order items")), "größe/order~20items");
}

#[tokio::test]
async fn a_moved_lake_can_be_queried_and_is_mended_for_outside_readers() {
    let mut lake = TestLake::new(None);
    let (idle, mut busy) = (filled(&lake, 1).await, filled(&lake, 2).await);
    let moved = lake.path.with_file_name("moved");
    std::fs::rename(&lake.path, &moved).unwrap();
    lake.path = moved;
    idle.assert_read(&lake).await;

    let mut writer = open(&lake).await;
    deliver(&lake, &mut *writer, &mut busy, vec![Upsert(vec![row(1, "b")])]).await;
    writer.maintain().await.unwrap();
    lake.assert_all_read(&idle).await;
    lake.assert_all_read(&busy).await;
}

#[tokio::test]
async fn lost_cuts_are_made_again_from_the_tables() {
    let lake = TestLake::new(None);
    let mut table = filled(&lake, 1).await;
    std::fs::write(file_ending(&lake.path.join("_wakelog.cuts"), ".json"), "torn").unwrap();
    let error =
        lake.destination().open(&wakelog_testkit::conformance::destination::owner(1)).await.err().unwrap();
    assert!(error.code == "file_damaged" && error.fix.as_ref().unwrap().contains("_wakelog.cuts"), "{error}");
    std::fs::remove_dir_all(lake.path.join("_wakelog.cuts")).unwrap();
    deliver(&lake, &mut *open(&lake).await, &mut table, vec![Upsert(vec![row(1, "b")])]).await;
}

#[tokio::test]
async fn a_table_that_was_put_back_by_hand_is_not_replaced() {
    let lake = TestLake::restless(None);
    let mut table = filled(&lake, 1).await;
    deliver(&lake, &mut *open(&lake).await, &mut table, vec![Upsert(vec![row(1, "history")])]).await;
    let (folder, aside) = (lake.folder(&table.layout.name), lake.path.with_file_name("aside"));
    std::fs::rename(&folder, &aside).unwrap();
    open(&lake).await.commit(vec![]).await.unwrap();
    std::fs::rename(&aside, &folder).unwrap();

    let mut writer = open(&lake).await;
    writer.maintain().await.unwrap();
    let error = writer.commit(vec![Table::simple(1, Mode::Merge).load(vec![])]).await.unwrap_err();
    assert_eq!(error.code, "table_exists");
    table.assert_read(&lake.read_by(Some(wakelog_testkit::Reader::DuckDb))).await;
}

#[tokio::test]
async fn a_damaged_table_is_named_and_stops_alone() {
    for end in [".metadata.json", ".avro", ".puffin", ".parquet"] {
        let lake = TestLake::new(None);
        let (mut damaged, mut healthy) = (filled(&lake, 1).await, filled(&lake, 2).await);
        let file = file_ending(&lake.folder(&damaged.layout.name), end);
        std::fs::write(&file, vec![7; file.metadata().unwrap().len() as usize]).unwrap();
        let error =
            open(&lake).await.commit(vec![damaged.load(vec![Upsert(vec![row(1, "b")])])]).await.unwrap_err();
        assert_eq!((&*error.code, error.table), ("file_damaged", Some(damaged.id)), "{error}");
        assert!(error.message.contains(&*file.to_string_lossy()), "{error}");

        let mut writer = open(&lake).await;
        deliver(&lake, &mut *writer, &mut healthy, vec![Upsert(vec![row(1, "b")])]).await;
        lake.pass(lake.settings.grace);
        writer.maintain().await.unwrap();
    }
}

#[tokio::test]
async fn another_programs_commit_stops_the_table_and_is_left_alone() {
    let lake = TestLake::new(None);
    let mut table = filled(&lake, 1).await;
    let folder = lake.folder(&table.layout.name);
    std::fs::copy(folder.join("metadata/v1.metadata.json"), folder.join("metadata/v2.metadata.json"))
        .unwrap();
    let before = files_in(&folder);
    let error = open(&lake).await.commit(vec![table.load(vec![])]).await.unwrap_err();
    assert_eq!((&*error.code, error.table), ("table_changed_outside", Some(table.id)));
    assert_eq!(lake.destination().remove(None, true).await.left.len(), 1);
    assert_eq!(files_in(&folder), before);
}

#[tokio::test]
async fn files_that_are_not_wakelogs_are_never_written_among_or_deleted() {
    let lake = TestLake::restless(None);
    let table = filled(&lake, 1).await;
    let theirs = [
        "notes.txt",
        "shop/table_1/data/mine.parquet",
        "shop/table_2/_delta_log/0.json",
        "shop/table_3/a.csv",
    ];
    let mut theirs = theirs.map(|file| lake.path.join(file));
    for file in &theirs {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "theirs").unwrap();
    }
    for id in [2, 3] {
        let error =
            open(&lake).await.commit(vec![Table::simple(id, Mode::Merge).load(vec![])]).await.unwrap_err();
        assert_eq!(error.code, "table_exists");
    }
    let mut writer = open(&lake).await;
    writer.commit(vec![table.clone().load(vec![Upsert(vec![row(1, "b")])])]).await.unwrap();
    writer.maintain().await.unwrap();
    assert_eq!(lake.destination().remove(None, true).await.dropped.len(), 1);
    theirs.sort();
    assert_eq!(files_in(&lake.path), theirs);
}

#[tokio::test]
async fn a_check_leaves_no_folder_and_names_one_that_cannot_be_used() {
    let mut lake = TestLake::new(None);
    let outer = lake.path.clone();
    lake.path = outer.join("a/b");
    assert_eq!(lake.destination().check().await, []);
    assert!(!outer.exists());

    std::fs::write(&outer, "a file").unwrap();
    lake.path = outer;
    assert_eq!(lake.destination().check().await[0].error.code, "folder_unusable");
}

#[test]
fn urls_name_folders() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().canonicalize().unwrap();
    let place = |url: &str| store(&Endpoint::new(url, &folder)).map(|store| store.to_string());
    let root = folder.display();
    for (url, name) in [
        ("./lake", "lake"),
        ("lake/", "lake"),
        ("a%20b?c", "a%20b?c"),
        ("file://./a%20b?grace=1h", "a b"),
        (&format!("file://{root}/lake"), "lake"),
        (&format!("FILE://localhost{root}/lake"), "lake"),
    ] {
        assert_eq!(place(url).unwrap(), format!("{root}/{name}"));
    }
    for url in
        ["", "file://", "file://./lake?grace=soon", "file://./lake?other=1", "postgres://app:hunter2@db/shop"]
    {
        let error =
            connector().destination.unwrap()(&Endpoint::new(url, &folder), &Clock::system()).err().unwrap();
        assert!(error.kind == ErrorKind::Usage && !error.to_string().contains("hunter2"), "{error}");
    }
}
