//! arm64's rules against `readelf`'s reading of Debian's libraries for it.

use cairn_ebpf::unwind::aarch64::{Cfa, Rule, Saved};

use super::readelf::{Expected, dump, expected_rows};
use super::*;
use crate::formats::rows::aarch64::Aarch64;

const LIBRARIES: [&str; 2] =
    ["/usr/aarch64-linux-gnu/lib/libc.so.6", "/usr/aarch64-linux-gnu/lib/libstdc++.so.6"];

/// Shows `compare` each of readelf's rows, with the rule at its start.
fn each_row(path: &str, hides_tables: bool, mut compare: impl FnMut(&Expected, Rule)) {
    let data = std::fs::read(path).unwrap();
    let mut source = RowSource::parse_for::<Aarch64>(&data).unwrap();
    source.eh_frame.take_if(|_| hides_tables);
    let segment = source.layout.code().next().unwrap();
    let rules = source.rules::<Aarch64>(&data, segment, segment.addresses.clone());
    let rules = Vec::from_iter(rules.starts());
    let dump = dump(path);
    let rows = expected_rows(&dump);
    assert!(rows.len() > 1000);
    for row in rows {
        let after = rules.partition_point(|&(start, _)| start <= row.addresses.start);
        compare(&row, rules[after - 1].1);
    }
}

fn texts(rule: Rule) -> Option<[String; 4]> {
    let Rule::Frame { cfa, lr, fp, x20 } = rule else { return None };
    let cfa = match cfa {
        Cfa::Sp(offset) => format!("sp{offset:+}"),
        Cfa::Fp(offset) => format!("x29{offset:+}"),
        Cfa::Goroutine(_) => return None,
    };
    let saved = |saved| match saved {
        Saved::AtCfa(offset) => format!("c{offset:+}"),
        _ => "u".to_owned(),
    };
    Some([cfa, saved(lr), saved(fp), saved(x20)])
}

#[test]
fn the_tables_agree() {
    for path in LIBRARIES {
        let mut exceptions = 0;
        each_row(path, false, |row, rule| match texts(rule) {
            Some(texts) if !row.return_address.starts_with('r') => {
                assert_eq!(texts, [row.cfa, row.return_address, row.bp, row.bx], "{row:x?}");
            }
            _ => exceptions += 1,
        });
        assert!(exceptions < 30, "{path}: {exceptions} rows have no rule");
    }
}

#[test]
fn the_resolvers_frame_holds_what_the_plt_has_pushed() {
    let mut rules = Vec::new();
    each_row("/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1", false, |_, rule| rules.push(rule));
    // It saves ten integer registers and eight vector ones, below the PLT's pair.
    let body = Rule::Frame {
        cfa: Cfa::Sp(224),
        lr: Saved::AtCfa(-8),
        fp: Saved::Unchanged,
        x20: Saved::Unchanged,
    };
    assert!(rules.contains(&body));
}

#[test]
fn a_stack_ends_where_boost_has_a_context_return() {
    // `make_fcontext`, as Debian's PHP has it. A fiber's function returns to its seventh word.
    let words: [u32; 8] = [
        0x927c_ec00,
        0xd102_c000,
        0xf900_5002,
        0x1000_0061,
        0xf900_4c01,
        0xd65f_03c0,
        0xd280_0000,
        0x97f9_8487,
    ];
    let mut spans = Spans::new(0..32);
    Aarch64::infer(&words.map(u32::to_le_bytes).concat(), 0, 0, &mut spans);
    assert_eq!(spans.at(6 * 4 - 1), Some(Rule::Outermost));
    assert_eq!(spans.at(5 * 4).and_then(texts).unwrap(), ["sp+0", "u", "u", "u"]);
}

#[test]
fn inferred_rules_agree_with_the_compilers() {
    for path in LIBRARIES {
        let (mut right, mut wrong, mut all) = (0, 0, 0);
        each_row(path, true, |row, rule| {
            let length = row.addresses.end - row.addresses.start;
            all += length;
            // A frame can be described from either of two registers.
            match texts(rule) {
                Some([cfa, lr, ..])
                    if lr == row.return_address && (cfa == row.cfa || cfa[..2] != row.cfa[..2]) =>
                {
                    right += length
                }
                Some(_) => wrong += length,
                None => {}
            }
        });
        let shares = format!("{path}: {right} bytes right and {wrong} wrong of {all}");
        println!("{shares}");
        assert!(right * 100 > all * 92 && wrong * 100 < all, "{shares}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_bytes_as_code_get_rules_throughout(code in prop::collection::vec(any::<u8>(), 0..512), address in 0..8_u64) {
        let mut spans = Spans::new(address..address + code.len() as u64);
        Aarch64::infer(&code, address, 0, &mut spans);
        prop_assert_eq!(spans.gaps(), []);
    }
}
