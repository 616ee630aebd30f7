//! Changes that the source or the store no longer has.

use crate::site::{LAKE, Site};

const TABLE: &str = "create table t (id int primary key); insert into t values (1), (2)";
const DROP_SLOT: &str = "select pg_drop_replication_slot(slot_name) from pg_replication_slots";

async fn lose_changes(site: &Site, how: &str) {
    site.db
        .execute("delete from t where id = (select min(id) from t); insert into t select max(id) + 1 from t")
        .await;
    site.db.wait_for("select count(*) from pg_replication_slots where active", "0").await;
    site.db.execute(how).await;
}

#[tokio::test]
async fn a_lost_slot_stops_the_capture_until_a_resync() {
    let site = Site::new(TABLE).await;
    site.once().await.exits(0);
    for how in [
        DROP_SLOT,
        "select pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) from pg_replication_slots",
    ] {
        let before = site.ask("select id from t order by id").await;
        lose_changes(&site, how).await;
        site.once().await.exits(1).says("[slot_").says("wakelog resync shop");
        assert_eq!(site.ask("select id from t order by id").await, before);
        site.run("resync shop").await.exits(0);
        site.once().await.exits(0);
        site.converge("select id from t order by id").await;
    }
}

#[tokio::test]
async fn on_gap_resyncs_by_itself_and_keeps_tombstones() {
    let site = Site::new(TABLE).await;
    site.configure("on_gap: resync", &["lake: {url: ./lake, deletes: soft}"]);
    site.once().await.exits(0);
    lose_changes(&site, DROP_SLOT).await;
    site.once().await.exits(0);
    assert_eq!(
        site.ask("select id, _wakelog_deleted from t order by id").await,
        ["1,true", "2,false", "3,false"]
    );
}

#[tokio::test]
async fn a_store_restored_from_a_backup_is_noticed() {
    let site = Site::new(TABLE).await;
    site.configure("on_gap: resync", &[LAKE]);
    site.once().await.exits(0);
    let dir = site.wakelog.dir();
    assert!(
        std::process::Command::new("cp")
            .args(["-a", ".wakelog", "backup"])
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    site.sync("insert into t values (3)").await;
    std::fs::remove_dir_all(dir.join(".wakelog")).unwrap();
    std::fs::rename(dir.join("backup"), dir.join(".wakelog")).unwrap();
    site.db.execute("insert into t values (4)").await;
    site.once().await.exits(1).says("store_restored");
    site.run("resync lake").await.exits(0);
    site.once().await.exits(0);
    assert_eq!(site.ask("select id from t order by id").await, ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_damaged_or_missing_log_file_is_named_and_never_delivered() {
    let site = Site::new(TABLE).await;
    site.once().await.exits(0);
    let old = site.files(".wakelog/sources");
    site.db.execute("insert into t values (3)").await;
    site.run("run --once --only shop").await.exits(0);
    site.db.execute("insert into t values (4)").await;
    site.run("run --once --only shop").await.exits(0);
    let mut new: Vec<_> =
        site.files(".wakelog/sources").into_iter().filter(|file| !old.contains(file)).collect();
    new.sort();
    let first =
        |end: &str| new.iter().find(|file| file.extension().is_some_and(|found| found == end)).unwrap();
    for file in [first("pack"), first("json")] {
        let (name, sound) = (file.file_name().unwrap().to_str().unwrap(), std::fs::read(file).unwrap());
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for content in [Some(&flipped[..]), Some(&sound[..sound.len() / 2]), None] {
            content.map_or_else(|| std::fs::remove_file(file), |bytes| std::fs::write(file, bytes)).unwrap();
            site.run("run --once --only lake").await.exits(1).says(name).says(if content.is_some() {
                "damaged"
            } else {
                "missing"
            });
            assert_eq!(site.ask("select id from t order by id").await, ["1", "2"]);
        }
        std::fs::write(file, sound).unwrap();
    }
    site.once().await.exits(0);
    assert_eq!(site.ask("select id from t order by id").await, ["1", "2", "3", "4"]);
}
