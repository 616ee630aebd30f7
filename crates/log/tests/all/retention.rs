use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wakelog_log::{Body, Commit, Expiry, Log, Segment, Step, Writer};
use wakelog_model::TableId;

use crate::fixture::{INSERT, apply, change, commit, logged, segment, take_over, temporary};

fn expired(held_after: Option<u64>) -> Expiry {
    Expiry { retention: Duration::ZERO, held_after, max_history_bytes: None, purged: BTreeSet::new() }
}

/// Returns the last record in the base.
async fn expire(writer: &mut Writer, expiry: Expiry) -> u64 {
    if let Some(folded) = writer.fold(expiry).await.unwrap() {
        writer.adopt(folded).await.unwrap();
    }
    writer.state().head.base_record()
}

#[tokio::test]
async fn the_base_and_the_records_after_it_agree_with_a_map() {
    for seed in 0..6 {
        let ((_folder, store), mut random) = (temporary(), fastrand::Rng::with_seed(seed));
        let (mut writer, mut maps) = (take_over(&store).await, [BTreeMap::new(), BTreeMap::new()]);
        let mut folded = None;
        for step in 0..40 {
            let id = random.u32(..2);
            let map = &mut maps[id as usize];
            let mut segments = Vec::new();
            if random.u8(..10) == 0 {
                map.clear();
                segments.push(Segment { body: Body::Truncate, ..segment(&[(0, 0, INSERT)]) });
            }
            let rows: Vec<_> = (0..random.u8(1..20)).map(|_| change(map, 30, &mut random)).collect();
            segments.extend(rows.chunks(8).map(segment));
            writer.commit(commit(&writer, id, step, segments)).await.unwrap();

            // A new base waits through other commits, and may be lost to a takeover.
            match (random.u8(..8), folded.take()) {
                (0, _) => writer = take_over(&store).await,
                (1..4, Some(folded)) => writer.adopt(folded).await.unwrap(),
                (1..4, None) => {
                    let held_after = writer.state().link.number.saturating_sub(random.u64(..4));
                    folded = writer.fold(expired(Some(held_after))).await.unwrap();
                }
                (_, waiting) => folded = waiting,
            }
            let mut found = BTreeMap::new();
            logged(&store, id).await.into_iter().for_each(|row| apply(&mut found, row));
            assert_eq!(found, *map, "seed {seed}, step {step}");
        }

        let mut writer = take_over(&store).await;
        writer.commit(commit(&writer, 2, 40, vec![segment(&[(0, 0, INSERT)])])).await.unwrap();
        let last = writer.state().link.number;
        assert_eq!(expire(&mut writer, expired(None)).await, last);
        for (map, id) in maps.iter().zip(0..) {
            let mut rows: Vec<_> = logged(&store, id).await.iter().map(|row| (row.0, row.1)).collect();
            rows.sort_unstable();
            assert_eq!(rows, Vec::from_iter(map.clone()), "seed {seed}");
        }
        // One has the small files of all tables, and one the base.
        let mut packs = 0;
        for folder in store.folders("data").await.unwrap() {
            packs += store.child("data").list(&folder).await.unwrap().len();
        }
        assert_eq!(packs, 2, "seed {seed}");
    }
}

#[tokio::test]
async fn age_a_hold_and_a_backfill_each_keep_history() {
    let (_folder, store) = temporary();
    let mut writer = take_over(&store).await;
    for number in 2..=6 {
        let next = commit(&writer, 1, number, vec![segment(&[(number, 0, INSERT)])]);
        writer.commit(Commit { settled: number < 6, ..next }).await.unwrap();
    }
    assert_eq!(
        expire(&mut writer, Expiry { retention: Duration::from_secs(3600), ..expired(None) }).await,
        0
    );
    assert_eq!(expire(&mut writer, expired(Some(3))).await, 3);
    assert_eq!(expire(&mut writer, expired(Some(3))).await, 3);
    // A size limit overrules the hold, but record 6 was written while a backfill was reading.
    assert_eq!(expire(&mut writer, Expiry { max_history_bytes: Some(1), ..expired(Some(3)) }).await, 5);

    let trails = writer.log().trails(writer.state(), &BTreeMap::from([(TableId(1), 2)])).await.unwrap();
    assert_eq!(Vec::from_iter(&trails[&TableId(1)].records), [6]);
    assert_eq!(trails[&TableId(1)].from.unwrap().number, 5);
}

#[tokio::test]
async fn those_who_slept_through_an_expiry_find_out() {
    let (_folder, store) = temporary();
    let mut asleep = take_over(&store).await;
    let (mut seen, mut writer) = (asleep.state().clone(), take_over(&store).await);
    writer.commit(commit(&writer, 1, 1, vec![segment(&[(1, 1, INSERT)])])).await.unwrap();
    assert_eq!(expire(&mut writer, expired(None)).await, 3);

    assert!(matches!(Log::new(&store).follow(&mut seen).await.unwrap(), Step::Lost));
    asleep.commit(commit(&asleep, 1, 2, vec![segment(&[(2, 2, INSERT)])])).await.unwrap_err();
    assert_eq!(asleep.confirm().await.unwrap_err().code, "fenced");
    assert_eq!(logged(&store, 1).await, [(1, 1, INSERT)]);
}
