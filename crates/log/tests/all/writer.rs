use wakelog_log::{Log, Writer};
use wakelog_model::source::Cursor;
use wakelog_model::{Clock, ErrorKind, Result, TableId};
use wakelog_store::{Chain, Naming};
use wakelog_testkit::Disk;

use crate::fixture::{INSERT, commit, logged, segment, take_over, temporary};

async fn insert(writer: &mut Writer, table: u32, key: i64) -> Result<()> {
    writer.commit(commit(writer, table, key, vec![segment(&[(key, 0, INSERT)])])).await
}

#[tokio::test]
async fn a_takeover_fences_the_old_writer_and_deletes_its_loose_packs() {
    let (_folder, store) = temporary();
    let mut old = take_over(&store).await;
    let mut loose = segment(&[(9, 0, INSERT)]);
    old.packer().place([&mut loose]).await.unwrap();
    let used = old.positions().take(10);
    insert(&mut old, 1, 1).await.unwrap();

    let mut new = take_over(&store).await;
    assert_eq!(new.state().head.cursor, Some(Cursor(1.into())));
    assert!(new.positions().take(1).start >= used.end);
    assert_eq!(new.log().fetch(loose.file().unwrap()).await.unwrap_err().code, "file_missing");

    insert(&mut old, 1, 2).await.unwrap_err();
    assert_eq!(old.confirm().await.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(insert(&mut old, 1, 2).await.unwrap_err().kind, ErrorKind::Fenced);
    insert(&mut new, 1, 3).await.unwrap();
    assert_eq!(logged(&store, 1).await, [(1, 0, INSERT), (3, 0, INSERT)]);
}

#[tokio::test]
async fn confirming_settles_whether_a_failed_commit_landed() {
    for lands in [true, false] {
        let ((_folder, store), disk) = (temporary(), Disk::new(0));
        let mut writer = take_over(&store.clone().layered(|inner| disk.over(inner))).await;
        // A commit writes a pack and then the record, just before or after which every request fails.
        let failing = disk.clone();
        match lands {
            true => disk.trap(4, move || failing.fail(10.0)),
            false => disk.trap(3, move || failing.set_full(true)),
        }
        assert_eq!(insert(&mut writer, 1, 1).await.unwrap_err().kind, ErrorKind::Unknown);
        disk.fail(0.0);
        disk.set_full(false);

        writer.confirm().await.unwrap();
        assert_eq!(writer.state().head.cursor, lands.then(|| Cursor(1.into())));
        insert(&mut writer, 1, 2).await.unwrap();
        writer.delete_loose().await.unwrap();
        let keys: Vec<_> = logged(&store, 1).await.iter().map(|row| row.0).collect();
        assert_eq!(keys, if lands { vec![1, 2] } else { vec![2] });
        assert_eq!(store.list("data/000000000001-000000000").await.unwrap().len(), keys.len());
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let (_folder, store) = temporary();
    let mut seen = take_over(&store).await.state().clone();
    let (log, chain) = (Log::new(&store), Chain::new(store.child("log"), Naming::Sharded));
    let newer = chain.append(Some(seen.link), "{\"format\":1000}\nanything".into()).await.unwrap().unwrap();

    assert_eq!(log.state().await.unwrap_err().code, "format_too_new");
    assert_eq!(log.follow(&mut seen).await.err().unwrap().code, "format_too_new");
    assert_eq!(Writer::take_over(log, Clock::system()).await.err().unwrap().code, "format_too_new");
    assert_eq!(chain.latest().await.unwrap().unwrap().link, newer);
}

#[tokio::test]
async fn start_up_needs_only_the_last_summary_and_what_follows() {
    let (_folder, store) = temporary();
    let mut writer = take_over(&store).await;
    for key in 0..70 {
        insert(&mut writer, u32::from(key > 0), key).await.unwrap();
    }
    let (written, chain) = (writer.state(), Chain::new(store.child("log"), Naming::Sharded));
    assert!((3..written.link.number).contains(&written.head.summary_at));
    chain.trim(written.head.summary_at).await.unwrap();

    let read = Log::new(&store).state().await.unwrap().unwrap();
    assert_eq!((read.link, &read.head), (written.link, &written.head));
    for (id, rows) in [(TableId(0), 1), (TableId(1), 69)] {
        let (read, written) = (&read.tables[&id], &written.tables[&id]);
        assert_eq!((&read.table, read.tally, read.tally.logged), (&written.table, written.tally, rows));
    }
    chain.trim(written.head.summary_at + 1).await.unwrap();
    assert_eq!(Log::new(&store).state().await.unwrap_err().code, "file_missing");
}
