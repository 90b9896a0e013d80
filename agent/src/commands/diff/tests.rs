use cairn_profile::fixtures::{self, sample};
use cairn_profile::pprof::{self, Options, messages};
use cairn_profile::{Frame, Module, Sample};
use proptest::prelude::*;
use prost::Message;

use super::*;

fn compare_bytes(request: &Request, files: [&[u8]; 2]) -> anyhow::Result<Comparison> {
    let [before, after] = files.map(|bytes| Input::new("a".into(), bytes.into()));
    compare(request, [&before?, &after?])
}

fn plain(comparison: &Comparison, order: Order) -> String {
    table::plain(comparison, &Changes::of(comparison, order, None), 9)
}

fn message(stacks: &[(&[&str], u64)]) -> messages::Profile {
    encoded(stacks.iter().map(|(functions, count)| sample("p", functions, *count)).collect())
}

fn encoded(samples: Vec<Sample>) -> messages::Profile {
    let (profile, mut bytes) = (fixtures::profile(samples), Vec::new());
    pprof::write_uncompressed(
        &[(&profile.event, &profile.samples)],
        Options::of(&profile),
        &mut bytes,
    )
    .unwrap();
    messages::Profile::decode(&*bytes).unwrap()
}

fn drawn(comparison: &Comparison) -> anyhow::Result<Vec<u8>> {
    let mut image = Vec::new();
    graph::Graph::of(comparison)?.write(&mut image)?;
    Ok(image)
}

fn compared(before: &messages::Profile, after: &messages::Profile) -> anyhow::Result<Comparison> {
    compare_bytes(&Request::of_table(), [&before.encode_to_vec(), &after.encode_to_vec()])
}

#[test]
fn units_of_one_family_are_converted_and_others_refused() {
    let before = message(&[(&["f"], 3)]);
    let in_unit = |unit: &str| {
        let mut profile = before.clone();
        profile.string_table[profile.sample_type[1].unit as usize] = unit.to_owned();
        profile.sample[0].value[1] = 40;
        compared(&before, &profile)
    };
    assert_eq!(in_unit("milliseconds").unwrap().totals(), [30_000_000, 40_000_000]);
    let refusal = in_unit("bytes").err().unwrap().to_string();
    assert!(refusal.contains("cpu/nanoseconds") && refusal.contains("cpu/bytes"), "{refusal}");
}

#[test]
fn self_goes_to_the_caller_where_all_stacks_end_alike() {
    let frames =
        [("/libc.so.6", "malloc"), ("/app", "operator new"), ("/app", "grow"), ("/app", "main")];
    let frames = frames.map(|(path, name)| fixtures::frame(path, 16, name));
    let hottest = |sample_type: &str, unit: &str, leaf: usize| {
        let [before, after] = [1, 100].map(|count| {
            let process = fixtures::process(1, "app");
            let mut profile =
                encoded(vec![fixtures::sample_of(process, frames[leaf..].into(), count)]);
            let weight = &profile.sample_type[1];
            profile.string_table[weight.r#type as usize] = sample_type.to_owned();
            profile.string_table[weight.unit as usize] = unit.to_owned();
            profile
        });
        let table = plain(&compared(&before, &after).unwrap(), Order::Own);
        table.lines().nth(2).unwrap().rsplit("  ").next().unwrap().to_owned()
    };
    assert_eq!(hottest("cpu", "nanoseconds", 0), "malloc");
    assert_eq!(hottest("offcpu", "nanoseconds", 0), "operator new");
    assert_eq!(hottest("oom", "count", 0), "operator new");
    assert_eq!(hottest("syscalls_sys_enter_brk", "count", 0), "operator new");
    assert_eq!(hottest("inuse_space", "bytes", 0), "grow");
    assert_eq!(hottest("uprobe_app_grow", "count", 2), "main");
}

#[test]
fn a_function_is_one_box_whatever_its_neighbours_are_called() {
    let profile = message(&[(&["f"], 1), (&["f.cold"], 1), (&["g", "f"], 1)]);
    let image = drawn(&compared(&profile, &profile).unwrap()).unwrap();
    assert_eq!(String::from_utf8(image).unwrap().matches("<title>f (").count(), 1);
}

#[test]
fn unnamed_code_is_matched_by_offset_only_within_one_build() {
    let run = |name: &str, build: &str, offset: u64| {
        let module =
            Module { path: format!("/bin/{name}"), build_id: Some(build.to_owned()), code: None };
        let frame = fixtures::frame("", offset, &format!("{name}+{offset:#x}"));
        let frame = Frame { module: Some(module.into()), named: false, ..frame };
        encoded(vec![fixtures::sample_of(fixtures::process(1, name), vec![frame], 5)])
    };
    let table = |after| plain(&compared(&run("app", "a1", 0x10), &after).unwrap(), Order::Own);
    assert!(table(run("app", "a1", 0x20)).contains("app+0x20"));
    assert!(table(run("app", "b2", 0x20)).contains("No function has changed"));
    assert!(table(run("app-2", "b2", 0x20)).contains("No function has changed"));
}

#[test]
fn functions_that_share_a_name_are_compared_apart() {
    let run = |counts: [u64; 2]| {
        let samples = ["/a.so", "/b.so"].into_iter().zip(counts).map(|(path, count)| {
            fixtures::sample_of(
                fixtures::process(1, "p"),
                vec![fixtures::frame(path, 1, "work")],
                count,
            )
        });
        encoded(samples.collect())
    };
    let table = plain(&compared(&run([1, 5]), &run([5, 1])).unwrap(), Order::Own);
    assert!(table.contains("work (a.so)") && table.contains("work (b.so)"), "{table}");
}

#[test]
fn a_small_file_cannot_describe_an_endless_stack() {
    let mut profile = message(&[(&["f"], 1)]);
    profile.location[0].line = vec![profile.location[0].line[0].clone(); 100_000];
    profile.sample[0].location_id = vec![1; 100_000];
    assert!(compared(&profile, &profile).err().unwrap().to_string().contains("too many frames"));
}

fn folded(before: &str, after: &str) -> Comparison {
    compare_bytes(&Request::of_table(), [before.as_bytes(), after.as_bytes()]).unwrap()
}

#[test]
fn only_growth_beyond_both_the_limit_and_the_noise_is_a_regression() {
    let failing = |before, after, limit| {
        let comparison = folded(before, after);
        let changes = Changes::of(&comparison, Order::Own, Some(limit));
        Vec::from_iter(changes.regressions().map(|it| it.name.to_owned()))
    };
    // Three standard deviations are 3 × √(10 + 20) = 16, and 3 × √(100 + 200) = 52.
    assert_eq!(failing("f 10\ng 40", "f 20\ng 40", 5.0), [""; 0]);
    assert_eq!(failing("f 100\ng 400", "f 200\ng 400", 5.0), ["f"]);
    assert_eq!(failing("f 100\ng 400", "f 200\ng 400", 21.0), [""; 0]);
    assert_eq!(failing("f 200\ng 400", "f 100\ng 400", 0.0), [""; 0]);
    // Each callee alone is within the limit.
    assert_eq!(failing("f;a 100\nf;b 100\ng 800", "f;a 160\nf;b 160\ng 800", 10.0), ["f"]);
}

#[test]
fn normalizing_is_exact_however_small_the_stacks() {
    let file = |n: usize| {
        String::from_iter((0..n).map(|it| format!("p;spread;f{it} 1\n"))) + &format!("p;hot {n}")
    };
    for after in [400, 1400] {
        let request = Request { normalize: true, ..Request::of_table() };
        let comparison =
            compare_bytes(&request, [file(1000).as_bytes(), file(after).as_bytes()]).unwrap();
        assert_eq!(comparison.totals(), [2 * after as i128; 2]);
        assert_eq!(Changes::of(&comparison, Order::Total, Some(5.0)).regressions().count(), 0);
    }
}

#[test]
fn a_folded_file_may_have_any_line_ends() {
    assert_eq!(folded("f 1\rg 2\r", "f 1\r\ng 2\n").totals(), [3, 3]);
}

#[test]
fn folded_names_match_across_builds_programs_and_namesakes() {
    let before = "old;_start;main;app+0x1000 800\nsh;_start 3";
    let after = "new;_start (new);main;app+0x1040 800\nsh;_start (sh) 3";
    let table = plain(&folded(before, after), Order::Total);
    assert!(table.contains("No function has changed"), "{table}");
}

#[test]
fn every_format_marks_the_noise_and_keeps_names_as_text() {
    let comparison = folded("a|<b>* 100\ng 400", "a|<b>* 200\ng 410");
    let changes = Changes::of(&comparison, Order::Own, Some(5.0));
    let table = table::plain(&comparison, &changes, 9);
    assert!(table.contains(" +100 ") && table.contains(" ~+10 "), "{table}");
    let markdown = table::markdown(&comparison, &changes, 9);
    assert!(
        markdown.contains(r"| **a\|\<b\>\*** |") && markdown.contains(r"| \~+10 |"),
        "{markdown}"
    );
    let json: serde_json::Value =
        serde_json::from_str(&json::render(&comparison, &changes)).unwrap();
    let of = |at: usize| {
        (&json["functions"][at]["name"], &json["functions"][at]["self"]["within_noise"])
    };
    assert_eq!([of(0), of(1)], [(&"a|<b>*".into(), &false.into()), (&"g".into(), &true.into())]);
    assert_eq!(json["regression"], true);
}

#[test]
fn a_profile_equals_its_own_folded_form() {
    let samples = vec![sample("p", &["f", "main"], 3), sample("q", &["g"], 4)];
    let text = fixtures::folded_lines(&samples).join("\r\n");
    let files = [&*encoded(samples).encode_to_vec(), text.as_bytes()];
    let table = plain(&compare_bytes(&Request::of_table(), files).unwrap(), Order::Total);
    assert!(table.contains("No function has changed"), "{table}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..fixtures::seeded() })]

    #[test]
    fn a_damaged_file_is_compared_or_refused_by_name(
        values in prop::array::uniform2(prop_oneof![0..9i64, any::<i64>()]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        normalize: bool,
    ) {
        let mut profile = message(&[(&["f", "g 1", "main"], 2), (&["a;b", "", "main"], 1)]);
        let intact = profile.encode_to_vec();
        profile.sample.iter_mut().zip(values).for_each(|(sample, value)| sample.value[1] = value);
        let mut damaged = profile.encode_to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut damaged) = *byte);
        for files in [[&*intact, &damaged], [&damaged, &intact]] {
            let shown = compare_bytes(&Request { normalize, ..Request::of_table() }, files).and_then(|comparison| {
                let table = plain(&comparison, Order::Total);
                assert!(!table.contains(|c: char| c.is_control() && c != '\n'), "{table:?}");
                drawn(&comparison)
            });
            match shown {
                Ok(image) => prop_assert!(image.ends_with(b"</svg>")),
                Err(error) => prop_assert!(error.to_string().starts_with("cannot "), "{error}"),
            }
        }
    }
}
