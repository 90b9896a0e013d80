use std::ffi::CString;

use cairn_ebpf::filter::{ACCEPT, Glob};
use proptest::prelude::*;

use super::{compile, glob};

const FORMAT: &str = "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\
    \tfield:short a;\toffset:8;\tsize:2;\tsigned:1;\n\
    \tfield:unsigned char b;\toffset:10;\tsize:1;\tsigned:0;\n\
    \tfield:char name[16];\toffset:16;\tsize:16;\tsigned:0;\n";

fn passes(filter: &str, a: i16, b: u8) -> bool {
    let record = [&[7; 8][..], &a.to_le_bytes(), &[b], &[7; 16]].concat();
    let (predicates, mut next) = (compile(filter, FORMAT, 32).unwrap(), 32);
    while let Some(it) = predicates.get(next as usize - 32) {
        let word = bytemuck::pod_read_unaligned(&record[it.offset as usize..][..8]);
        next = if it.holds_for(word) { it.if_true } else { it.if_false };
    }
    next == ACCEPT
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn a_filter_means_what_rust_does(a in -4..4_i16, x in -4..4_i16, b: u8, y: u8) {
        for (filter, expected) in [
            (format!("a < {x} || a == {x} && b >= {y:#x}"), a < x || a == x && b >= y),
            (format!("!(a<={x}||b&{y})&&b!={y}"), !(a <= x || b & y != 0) && b != y),
            (format!("(a > {x} || !(b > 0{y:o})) && a != 0"), (a > x || b <= y) && a != 0),
        ] {
            prop_assert_eq!(passes(&filter, a, b), expected, "{}", filter);
        }
    }

    #[test]
    fn a_pattern_matches_what_fnmatch_does(
        pattern in r"(a|b|\*|\?|\[a-b\]|\[!a\]){0,6}",
        text in "[abc]{0,6}",
    ) {
        let glob = glob::pattern(&pattern).unwrap();
        let state = text.bytes().fold(Glob::START, |state, byte| glob.step(state, byte));
        let [pattern, text] = [pattern, text].map(|it| CString::new(it).unwrap());
        // SAFETY: both end with a zero.
        let expected = unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) } == 0;
        prop_assert_eq!(state & glob.end != 0, expected);
    }
}

#[test]
fn a_mistake_is_named() {
    for (filter, cause) in [
        ("c == 1", "the fields are common_pid, a, b, name, comm"),
        ("a = 1", "expected ==, !=,"),
        ("a == x", "\"x\" is none"),
        ("name < 1", "is a text"),
        ("(a == 1", "expected ) at its end"),
        ("a == 1 b == 2", "expected && or || before"),
        ("name == 'x", "not closed"),
        (&["a == 1"; 17].join("||"), "over 16"),
    ] {
        let error = compile(filter, FORMAT, 0).unwrap_err();
        assert!(error.contains(cause), "{filter}: {error}");
    }
}
