use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wakelog_model::Error;
use wakelog_store::Document;
use wakelog_store::envelope::Versioned;

use crate::temporary;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Numbers(BTreeSet<u32>);

impl Versioned for Numbers {
    const FORMAT: u32 = 1;
}

async fn add(document: &Document<Numbers>, number: u32) {
    document.update(|numbers| Ok(numbers.0.insert(number))).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_processes_lose_no_change_and_leave_few_files() {
    let (_folder, store) = temporary();
    let processes = (0..4).map(|process| {
        let document = Document::new(store.clone());
        tokio::spawn(async move {
            for number in process * 25..(process + 1) * 25 {
                add(&document, number).await;
            }
        })
    });
    futures::future::try_join_all(processes).await.unwrap();
    assert_eq!(Document::<Numbers>::new(store.clone()).read().await.unwrap().0, (0..100).collect());
    assert!(store.list("").await.unwrap().len() < 60);
}

#[tokio::test]
async fn a_process_that_slept_through_trimming_catches_up() {
    let (_folder, store) = temporary();
    let (sleeper, other) = (Document::new(store.clone()), Document::new(store));
    add(&sleeper, 0).await;
    for number in 1..50 {
        add(&other, number).await;
    }
    add(&sleeper, 50).await;
    assert_eq!(other.read().await.unwrap().0, (0..=50).collect());
}

#[tokio::test]
async fn nothing_is_written_for_no_change_or_a_refused_one() {
    let (_folder, store) = temporary();
    let document = Document::<Numbers>::new(store.clone());
    assert_eq!(*document.read().await.unwrap(), Numbers::default());
    add(&document, 1).await;
    add(&document, 1).await;
    let refuse = |numbers: &mut Numbers| {
        numbers.0.clear();
        Err::<(), _>(Error::usage("no"))
    };
    assert_eq!(document.update(refuse).await.unwrap_err().message, "no");
    assert_eq!((store.list("").await.unwrap().len(), document.read().await.unwrap().0.len()), (1, 1));
}

#[tokio::test]
async fn a_damaged_version_is_named_and_not_written_over() {
    let (_folder, store) = temporary();
    add(&Document::new(store.clone()), 1).await;
    store.put("1.json", "").await.unwrap();
    let error =
        Document::<Numbers>::new(store.clone()).update(|numbers| Ok(numbers.0.insert(2))).await.unwrap_err();
    assert!(error.code == "file_damaged" && error.message.contains(&store.location("1.json")), "{error}");
}
