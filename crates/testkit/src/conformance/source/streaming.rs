//! The stream: what it carries, where it may stop, and how it goes on.

use std::collections::BTreeMap;
use std::time::Duration;

use wakelog_model::source::Event;

use super::{Fixture, Write, follow, insert, update};

pub async fn every_kind_of_change_arrives(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    fixture.create_table("unwanted").await;
    fixture.commit(&[insert("t", 1, "copied"), insert("t", 2, "copied"), insert("t", 3, "copied")]).await;
    let mut follower = follow(fixture).await;
    assert_eq!(follower.names(), ["anchor", "t"]);

    fixture
        .commit(&[insert("t", 4, "it's \"é\" \\N\n"), insert("t", 5, ""), Write::Insert("t", 6, None)])
        .await;
    fixture.commit(&[update("t", 1, "new"), Write::Delete("t", 2), insert("unwanted", 1, "x")]).await;
    fixture.commit(&[Write::ChangeKey("t", 3, 7)]).await;
    let events = follower.catch_up().await;
    assert!(!events.contains(&"t stale".into()), "{events:?}");
    assert_eq!(follower.rows("t"), ["1|new", "4|it's \"é\" \\N\n", "5|", "6|NULL", "7|copied"]);
}

pub async fn boundaries_fall_between_transactions(fixture: &dyn Fixture) {
    fixture.create_table("left_half").await;
    fixture.create_table("right_half").await;
    let mut follower = follow(fixture).await;
    let writing = async {
        for round in 0..30 {
            let writes = ["left_half", "right_half"]
                .map(|table| (0..50).map(move |id| insert(table, round * 50 + id, "x")));
            fixture.commit(&writes.into_iter().flatten().collect::<Vec<_>>()).await;
        }
    };
    let following = async {
        loop {
            if let Event::Boundary { .. } = follower.next().await.unwrap() {
                let counts = ["left_half", "right_half"].map(|table| follower.rows(table).len());
                assert!(counts[0] == counts[1] && counts[0] % 50 == 0, "a boundary came at {counts:?} rows");
                if counts[0] == 1_500 {
                    break;
                }
            }
        }
    };
    tokio::join!(writing, following);
}

pub async fn what_is_not_durable_comes_again(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    fixture.commit(&[insert("t", 1, "durable")]).await;
    follower.catch_up().await;
    fixture.commit(&[insert("t", 2, "lost in a crash")]).await;
    while follower.rows("t").len() < 2 {
        follower.next().await.unwrap();
    }
    while !matches!(follower.next().await.unwrap(), Event::Boundary { .. }) {}
    assert_eq!(follower.resume().await, ["t insert 2|lost in a crash"]);
}

pub async fn a_cursor_holds_without_its_release(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    follower.releases = false;
    for id in 1..=3 {
        fixture.commit(&[insert("t", id, "once")]).await;
        assert_eq!(follower.resume().await, [format!("t insert {id}|once")]);
    }
}

pub async fn a_backlog_is_in_by_the_opening_mark(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    follower.close().await;
    fixture.fill("t", 0..20_000).await;
    fixture.commit(&[Write::Delete("t", 0)]).await;
    let opened_at = follower.open().await.unwrap();
    follower.reach(opened_at).await.unwrap();
    assert_eq!(follower.rows("t").len(), 19_999);
}

pub async fn waiting_can_be_cancelled(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    fixture.fill("t", 0..2_000).await;
    let impatient = async {
        while follower.rows("t").len() < 2_000 {
            if let Ok(event) =
                tokio::time::timeout(Duration::from_micros(100), follower.stream().next()).await
            {
                follower.note(&event.unwrap());
            }
        }
    };
    tokio::time::timeout(crate::PATIENCE, impatient).await.expect("changes were lost");
}

pub async fn random_writes_and_restarts_match_the_model(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    let (mut random, mut model) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    for round in 0..30 {
        let write = |step| {
            let (id, other, value) = (random.i64(0..20), random.i64(0..20), format!("{round}.{step}"));
            let (write, kept) = match (model.remove(&id), random.u8(0..3)) {
                (None, _) => (insert("t", id, &value), Some((id, value))),
                (Some(_), 0) => (Write::Delete("t", id), None),
                (Some(old), 1) if other != id && !model.contains_key(&other) => {
                    (Write::ChangeKey("t", id, other), Some((other, old)))
                }
                (Some(_), _) => (update("t", id, &value), Some((id, value))),
            };
            model.extend(kept);
            write
        };
        fixture.commit(&(0..8).map(write).collect::<Vec<_>>()).await;
        follower.releases = random.bool();
        match random.u8(0..6) {
            0 => drop(follower.resume().await),
            1 | 2 => drop(follower.catch_up().await),
            _ => continue,
        }
        let mut expected: Vec<_> = model.iter().map(|(id, value)| format!("{id}|{value}")).collect();
        expected.sort();
        assert_eq!(follower.rows("t"), expected, "after round {round}");
    }
}
