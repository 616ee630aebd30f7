use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wakelog_keyed::{Budget, Keys, Liveness, Locator, Place};

/// Each live row's key.
#[derive(Default)]
struct Rows(BTreeMap<Place, i64>);

impl Liveness for Rows {
    fn is_live(&self, place: Place) -> bool {
        self.0.contains_key(&place)
    }
}

fn keys(numbers: &[i64], as_text: bool) -> Keys {
    let column: ArrayRef = match as_text {
        true => Arc::new(StringArray::from_iter_values(numbers.iter().map(i64::to_string))),
        false => Arc::new(Int64Array::from(numbers.to_vec())),
    };
    Keys::new(&[column]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn it_finds_what_a_plain_list_does(
        // What to do, with keys from where, how many, how far apart, and which of a file's rows have gone.
        steps in prop::collection::vec((0..6_u8, 0..300_i64, 1..40_i64, 1..3_i64, 2..50_u32), 1..30),
        base in prop::sample::select(vec![-150, i64::MIN, i64::MAX - 400]),
        as_text: bool,
        budget in prop::sample::select(vec![0, 4_000, usize::MAX]),
    ) {
        let (budget, mut rows) = (Budget::new(budget), Rows::default());
        let mut locator = Locator::new(100, budget.clone());
        for (file, (kind, first, count, stride, hole)) in (0..).zip(steps) {
            let all = (0..count).map(|at| (Place { file, row: at as u32 }, base + first + at * stride));
            let (places, numbers): (Vec<_>, Vec<_>) = all.filter(|(place, _)| place.row % hole != 1).unzip();
            let given = keys(&numbers, as_text);
            match kind {
                0..3 => {
                    rows.0.extend(places.iter().copied().zip(numbers));
                    locator.add(&given, file, places.iter().map(|place| place.row), &rows).unwrap();
                }
                3 | 4 => {
                    let new = &places[..if kind == 3 { places.len() } else { 0 }];
                    let mut old = locator.replace(&given, new.iter().copied()).unwrap();
                    old.retain(|place| rows.is_live(*place));
                    old.sort();
                    let expected: Vec<_> = rows.0.extract_if(.., |_, key| numbers.contains(key)).map(|(place, _)| place).collect();
                    prop_assert_eq!(old, expected);
                    rows.0.extend(new.iter().copied().zip(numbers));
                }
                _ => {
                    rows.0.retain(|place, _| place.file != file / 2);
                    locator.forget(file / 2);
                }
            }
            let every: Vec<_> = (0..400).map(|at| base + at).collect();
            let expected: Vec<_> = rows.0.iter().map(|(place, key)| (*place, (key - base) as u32)).collect();
            prop_assert_eq!(locator.find(&keys(&every, as_text), &rows).unwrap(), expected);
        }
        drop(locator);
        prop_assert_eq!(budget.used(), 0);
    }
}

#[test]
fn serial_keys_take_no_room_and_others_stay_within_the_budget() {
    for as_text in [false, true] {
        let budget = Budget::new(100_000);
        let mut locator = Locator::new(20_000, budget.clone());
        for file in 0..20 {
            let numbers: Vec<_> = (i64::from(file) * 1000..).take(1000).collect();
            locator.add(&keys(&numbers, as_text), file, 0.., &Rows::default()).unwrap();
            assert!(budget.used() <= if as_text { 100_000.max(8 * locator.spilled_rows()) } else { 0 });
        }
        assert_eq!(locator.spilled_rows() > 15_000, as_text);
    }
}

#[test]
fn small_locators_are_given_up_once_the_budget_is_used() {
    let (budget, numbers) = (Budget::new(1 << 20), (0..200).collect::<Vec<_>>());
    let fill = |_| {
        let mut locator = Locator::new(0, budget.clone());
        locator.add(&keys(&numbers, true), 0, 0.., &Rows::default()).unwrap();
        Some(locator).filter(|locator| !locator.should_be_dropped())
    };
    let kept: Vec<_> = (0..500).filter_map(fill).collect();
    assert!((20..400).contains(&kept.len()) && budget.used() <= 1 << 20, "{} are kept", kept.len());
}

#[test]
fn keys_that_come_and_go_take_no_more_room() {
    let budget = Budget::new(usize::MAX);
    let mut locator = Locator::new(0, budget.clone());
    let mut change = |first: i64, count, is_insert: bool| {
        let places = (0..if is_insert { count } else { 0 }).map(|row| Place { file: 0, row: row as u32 });
        locator.replace(&keys(&Vec::from_iter(first..first + count), false), places).unwrap();
    };
    change(0, 45_000, true);
    let room = budget.used();
    for first in (0..400_000).step_by(100) {
        change(first, 100, false);
        change(first + 45_000, 100, true);
    }
    assert_eq!(budget.used(), room);
}
