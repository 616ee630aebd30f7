use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float32Array, Int32Array, ListArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wakelog_keyed::{Key, KeyMap, Keys};

fn texts(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[test]
fn keys_are_equal_only_if_every_column_is() {
    let first = texts(&[Some("1"), Some("12"), Some(""), None, None, Some(""), None]);
    let second = texts(&[Some("23"), Some("3"), None, Some(""), None, Some(""), None]);
    let keys = Keys::new(&[first, second]).unwrap();
    assert_eq!((keys.iter().collect::<HashSet<_>>().len(), keys.get(4)), (6, keys.get(6)));

    let numbers = Int32Array::from(vec![Some(9), Some(0), None, None]).slice(1, 3);
    let keys = Keys::new(&[Arc::new(numbers)]).unwrap();
    assert!(keys.get(0) == Key::Number(0) && keys.get(0) != keys.get(1) && keys.get(1) == keys.get(2));
}

#[test]
fn a_value_keeps_its_key_when_its_column_is_promoted() {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(-1), None]), None]);
    let decimals = Decimal128Array::from(vec![Some(-125), None]).with_precision_and_scale(5, 2).unwrap();
    let promotions: [(ArrayRef, _); 4] = [
        (Arc::new(Int32Array::from(vec![Some(-1), None])), DataType::Int64),
        (Arc::new(Float32Array::from(vec![Some(0.1), None])), DataType::Float64),
        (Arc::new(decimals), DataType::Decimal128(30, 2)),
        (Arc::new(list), DataType::new_list(DataType::Int64, true)),
    ];
    for (narrow, ty) in promotions {
        for others in [vec![], vec![texts(&[Some("a"), None])]] {
            let keys = |column: ArrayRef| Keys::new(&[vec![column], others.clone()].concat()).unwrap();
            assert!(keys(narrow.clone()).iter().eq(keys(cast(&narrow, &ty).unwrap()).iter()), "{ty}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Few keys and many removals, so that the space of removed keys is taken back many times.
    #[test]
    fn a_key_map_does_what_a_plain_map_does(steps in prop::collection::vec((0..5_u8, 0..400_usize), 0..4_000)) {
        let bytes: Vec<_> = (0..400).map(|n| vec![n as u8 % 7; n / 7]).collect();
        let key = |n: usize| if n.is_multiple_of(3) { Key::Number(n as i64 - 200) } else { Key::Bytes(&bytes[n]) };
        let (mut map, mut model) = (KeyMap::default(), HashMap::new());
        for (value, (step, n)) in steps.into_iter().enumerate() {
            let key = key(n);
            match step {
                0 => prop_assert_eq!(map.insert(key, value), model.insert(key, value)),
                1 => prop_assert_eq!(*map.get_or_insert_with(key, || value), *model.entry(key).or_insert(value)),
                2 | 3 => prop_assert_eq!(map.remove(key), model.remove(&key)),
                _ => map.reserve(n, key),
            }
        }
        prop_assert!((0..400).all(|n| map.get(key(n)) == model.get(&key(n))));
        prop_assert_eq!((map.len(), map.values().sum::<usize>()), (model.len(), model.values().sum()));
    }
}
