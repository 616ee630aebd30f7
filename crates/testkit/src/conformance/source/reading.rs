//! Reads of tables, and how they fit the stream.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use wakelog_model::source::{Event, Part};

use super::{Fixture, follow, insert, lines};

pub async fn chunks_hold_every_row(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    fixture.fill("t", -5..10_000).await;
    let follower = follow(fixture).await;
    let mut expected: Vec<_> = (-5..10_000).map(|id| format!("{id}|bulk")).collect();
    expected.sort();
    assert_eq!(follower.rows("t"), expected);
    let (whole, _) = follower.read(&follower.table("t"), &[0, 1], Part::Whole).await.unwrap();
    assert_eq!(lines(&follower.table("t"), &whole), expected);
}

/// Enough of them to need pages, and keys on either side, that the table did not have.
pub async fn chunks_hold_rows_written_after_the_plan(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    fixture.fill("t", 0..100).await;
    let follower = follow(fixture).await;
    let table = follower.table("t");
    let plan = Arc::new(follower.reader().plan(&table).await.unwrap());
    fixture.fill("t", -100..0).await;
    fixture.fill("t", 100..5_000).await;
    let mut batches = Vec::new();
    for chunk in 0..plan.chunks {
        let (values, fence) = follower.read(&table, &[0, 1], Part::Chunk(plan.clone(), chunk)).await.unwrap();
        assert!(fence.is_some(), "a table that has only grown is not outdated");
        batches.extend(values);
    }
    let mut expected: Vec<_> = (-100..5_000).map(|id| format!("{id}|bulk")).collect();
    expected.sort();
    assert_eq!(lines(&table, &batches), expected);
}

pub async fn rows_are_found_by_key(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    fixture.fill("t", 0..100).await;
    let follower = follow(fixture).await;
    let table = follower.table("t");
    let found = async |ids: Vec<i64>| {
        let ids = cast(&Int64Array::from(ids), &table.columns[0].ty.arrow()).unwrap();
        let (values, fence) =
            follower.read(&table, &[0, 1], Part::Keys { columns: vec![0], values: vec![ids] }).await.unwrap();
        assert!(fence.is_some());
        lines(&table, &values)
    };
    assert_eq!(found(vec![7, 3, 1_000, 7]).await, ["3|bulk", "7|bulk"]);
    assert!(found(Vec::new()).await.is_empty());
    fixture.add_column("t").await;
    assert_eq!(found(vec![5]).await, ["5|bulk"], "a column that is not wanted must not matter");
}

pub async fn unwanted_columns_are_not_read(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    fixture.commit(&[insert("t", 1, "secret")]).await;
    let follower = follow(fixture).await;
    let (values, _) = follower.read(&follower.table("t"), &[0], Part::Whole).await.unwrap();
    assert_eq!(lines(&follower.table("t"), &values), ["1|NULL"]);
}

/// Each transaction inserts one row, so a snapshot must have just the rows of those that it sees.
pub async fn a_fence_places_its_snapshot_in_the_stream(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let mut follower = follow(fixture).await;
    let table = follower.table("t");
    let writing = futures::future::join_all((0..3).map(async |writer| {
        for id in 0..20 {
            fixture.commit(&[insert("t", writer * 20 + id, "x")]).await;
        }
    }));
    let following = async {
        let (mut streamed, mut reads, mut boundaries) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            match follower.next().await.unwrap() {
                Event::Changes(changes) => {
                    let ids = cast(&changes.values.columns[0], &DataType::Int64).unwrap();
                    let ids = ids.as_primitive::<Int64Type>();
                    streamed.extend(ids.values().iter().copied().zip(changes.transactions));
                }
                Event::Boundary { mark, .. } => {
                    boundaries.push((mark, streamed.len()));
                    if streamed.len() == 60 {
                        return (streamed, reads, boundaries);
                    }
                    let (values, fence) = follower.read(&table, &[0, 1], Part::Whole).await.unwrap();
                    reads.push((lines(&table, &values), fence.unwrap(), streamed.len()));
                }
                _ => {}
            }
        }
    };
    let (_, (streamed, reads, boundaries)) = tokio::join!(writing, following);
    for (rows, fence, handed_out) in reads {
        let at_mark = boundaries.iter().find(|(mark, _)| *mark >= fence.mark).map_or(60, |(_, count)| *count);
        for (at, (id, transaction)) in streamed.iter().enumerate() {
            let is_seen = (fence.sees)(*transaction);
            assert_eq!(is_seen, rows.contains(&format!("{id}|x")), "the fence is wrong about row {id}");
            assert!(is_seen || at >= handed_out, "the snapshot missed row {id}, which had been handed out");
            assert!(!is_seen || at < at_mark, "row {id} was seen, but came after the fence's mark");
        }
    }
}

pub async fn a_changed_table_is_outdated(fixture: &dyn Fixture) {
    fixture.create_table("t").await;
    let follower = follow(fixture).await;
    let table = follower.table("t");
    let plan = Arc::new(follower.reader().plan(&table).await.unwrap());
    fixture.drop_table("t").await;
    assert!(follower.read(&table, &[0, 1], Part::Whole).await.unwrap().1.is_none());
    fixture.create_table("t").await;
    assert!(
        follower.read(&table, &[0, 1], Part::Chunk(plan, 0)).await.unwrap().1.is_none(),
        "it is another table now"
    );
}
