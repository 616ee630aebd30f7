use bytes::Bytes;
use futures::future::join_all;
use wakelog_store::{Chain, Link, Naming, Next};

use crate::temporary;

const NAMINGS: [Naming; 2] = [Naming::Sharded, Naming::Flat { prefix: "v", suffix: ".json" }];

async fn extend(chain: &Chain, mut last: Option<Link>, count: usize) -> Link {
    for _ in 0..count {
        last = Some(chain.append(last, format!("after {last:?}").into()).await.unwrap().unwrap());
    }
    last.unwrap()
}

#[tokio::test]
async fn of_writers_that_race_for_a_number_one_wins() {
    for naming in NAMINGS {
        let (_folder, store) = temporary();
        let (chain, mut last) = (Chain::new(store, naming), None);
        for _ in 0..5 {
            let outcomes = join_all((0..8).map(|writer| chain.append(last, vec![writer].into()))).await;
            let won: Vec<_> = outcomes
                .into_iter()
                .zip(0..)
                .filter_map(|(link, writer)| Some((link.unwrap()?, writer)))
                .collect();
            let latest = chain.latest().await.unwrap().unwrap();
            assert_eq!(won, [(latest.link, latest.bytes[0])]);
            last = Some(latest.link);
        }
    }
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_is_recognised() {
    let (_folder, store) = temporary();
    let chain = Chain::new(store, Naming::Sharded);
    let first = extend(&chain, None, 1).await;
    let link = chain.append(Some(first), "mine".into()).await.unwrap();
    assert!(link.is_some());
    assert_eq!(chain.append(Some(first), "mine".into()).await.unwrap(), link);
    assert_eq!(chain.append(Some(first), "theirs".into()).await.unwrap(), None);
}

#[tokio::test]
async fn a_writer_that_slept_through_a_trim_cannot_win_a_freed_number() {
    for naming in NAMINGS {
        let (_folder, store) = temporary();
        let chain = Chain::new(store, naming);
        let asleep = extend(&chain, None, 2).await;
        let last = extend(&chain, Some(asleep), 10).await;
        chain.trim(11).await.unwrap();
        assert_eq!(chain.all_numbers().await.unwrap(), [11, 12]);

        assert_eq!(chain.append(Some(asleep), "stale".into()).await.unwrap(), None);
        assert_eq!(chain.append(None, "stale".into()).await.unwrap(), None);
        assert_eq!(chain.begin(5, "stale".into()).await.unwrap(), None);
        // One that froze just before its write leaves this, which must mislead nobody.
        assert_eq!(chain.begin(3, "stale".into()).await.unwrap(), None);
        assert!(matches!(chain.next(asleep).await.unwrap(), Next::Lost));
        assert_eq!(chain.latest().await.unwrap().unwrap().link, last);
        chain.trim(12).await.unwrap();
        assert_eq!(chain.all_numbers().await.unwrap(), [12]);
    }
}

#[tokio::test]
async fn a_chain_that_was_replaced_is_noticed() {
    let (_folder, store) = temporary();
    let chain = Chain::new(store.child("chain"), Naming::Sharded);
    let known = extend(&chain, None, 1).await;
    assert!(matches!(chain.next(known).await.unwrap(), Next::NotYet));
    store.delete_folder("chain").await.unwrap();
    chain.append(None, "another".into()).await.unwrap().unwrap();
    assert!(matches!(chain.next(known).await.unwrap(), Next::Lost));
    assert_eq!(chain.append(Some(known), "stale".into()).await.unwrap(), None);
    // The loser's record is not part of the new chain.
    assert_eq!(chain.latest().await.unwrap().unwrap().bytes, "another");
}

#[tokio::test]
async fn records_are_followed_and_trimmed_across_shards() {
    let (_folder, store) = temporary();
    let chain = Chain::new(store.clone(), Naming::Sharded);
    let mut link = chain.begin(998, Bytes::new()).await.unwrap().unwrap();
    let last = extend(&chain, Some(link), 4).await;
    while let Next::Record(record) = chain.next(link).await.unwrap() {
        assert_eq!(record.link.number, link.number + 1);
        link = record.link;
    }
    assert_eq!((link, link.number), (last, 1_002));
    chain.trim(1_001).await.unwrap();
    assert_eq!(chain.all_numbers().await.unwrap(), [1_001, 1_002]);
    assert_eq!(store.folders("").await.unwrap().len(), 1);
}

#[tokio::test]
async fn other_files_and_gaps_do_not_hide_the_end() {
    let (_folder, store) = temporary();
    let chain = Chain::new(store.clone(), NAMINGS[1]);
    let last = extend(&chain, None, 11).await;
    store.delete("v10.json").await.unwrap();
    for other in ["v99.txt", "version.json", "v012.json", "v+13.json", "v14 copy.json"] {
        store.put(other, "other").await.unwrap();
    }
    assert_eq!(chain.last_number().await.unwrap(), Some(11));
    assert_eq!(chain.latest().await.unwrap().unwrap().link, last);
}
