use serde::{Deserialize, Serialize};
use wakelog_store::envelope::{Versioned, decode, encode};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note<const FORMAT: u32>(String);

impl<const FORMAT: u32> Versioned for Note<FORMAT> {
    const FORMAT: u32 = FORMAT;
}

#[test]
fn equal_values_come_back_from_bytes_that_differ() {
    let note = Note::<1>("two\nlines".into());
    let [first, second] = [(); 2].map(|()| encode(&note).unwrap());
    assert_ne!(first, second);
    assert_eq!(decode::<Note<1>>(&first, "here").unwrap(), note);
}

#[test]
fn an_older_format_is_read_and_a_newer_one_refused() {
    let bytes = encode(&Note::<2>("a".into())).unwrap();
    assert_eq!(decode::<Note<3>>(&bytes, "here").unwrap().0, "a");
    assert_eq!(decode::<Note<1>>(&bytes, "here").unwrap_err().code, "format_too_new");
}

#[test]
fn no_cut_or_flipped_bit_gives_another_value() {
    let note = Note::<1>("0123456789".into());
    let bytes = encode(&note).unwrap();
    for length in 0..bytes.len() {
        let error = decode::<Note<1>>(&bytes[..length], "here").unwrap_err();
        assert!(error.code == "file_damaged" && error.message.starts_with("here "), "{error}");
    }
    for bit in 0..bytes.len() * 8 {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(decode::<Note<1>>(&flipped, "here").ok().is_none_or(|found| found == note));
    }
}
