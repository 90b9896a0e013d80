use prost::Message;

use crate::fixtures::{DICTIONARY, folded_lines, frame, process, profile, sample, sample_of, with};
use crate::pprof::{self, Options, messages};
use crate::{
    Context, Frame, FrameKind, Line, Names, Profile, Sample, Span, Thread, Truncation, svg,
};

/// Two processes in a system call below an inlined call, and a truncated stack.
fn example() -> Profile {
    let kernel =
        Frame { kind: FrameKind::Kernel, ..frame("[kernel]", 0xffff_ffff_8100_0000, "vfs_read") };
    let inlined =
        Line { file: Some("app.c".to_owned()), line: Some(12), ..Line::function("inner") };
    let main =
        Frame { lines: vec![inlined, Line::function("main")], ..frame("/bin/app", 0x1234, "") };
    let whole = vec![kernel, frame("/libc.so", 0x80, "read"), main];
    let cut = vec![Frame::unknown(FrameKind::Native), Frame::truncated(Truncation::Depth)];
    profile(vec![
        sample_of(process(7, "app"), whole.clone(), 3),
        sample_of(process(8, "app"), whole, 4),
        sample_of(process(8, "app"), cut, 1),
    ])
}

fn decoded(profile: &Profile, process_labels: bool) -> messages::Profile {
    let options = Options { process_labels, ..Options::of(profile) };
    let mut bytes = Vec::new();
    pprof::write_uncompressed(&[(&profile.event, &profile.samples)], options, &mut bytes).unwrap();
    Message::decode(&*bytes).unwrap()
}

fn drawn(samples: Vec<Sample>) -> String {
    let mut bytes = Vec::new();
    svg::write(&profile(samples), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn folded_stacks_run_from_the_process_to_the_leaf() {
    assert_eq!(
        folded_lines(&example().samples),
        ["app;[truncated: depth];[unknown] 1", "app;main;inner;read;vfs_read_[k] 7"]
    );
}

#[test]
fn names_cannot_forge_folded_syntax() {
    let samples = [sample("# a;b\n", &["job 12", "[u8; 4]", "\x1b[2J"], 3), sample(" ", &["f"], 1)];
    let expected = ["[unnamed];f 1", r"#_a:b\n;\u{1b}[2J;[u8: 4];job_12 3"];
    assert_eq!(folded_lines(&samples), expected);
}

#[test]
fn a_flame_graph_keeps_every_sample_and_shows_markup_as_text() {
    let samples =
        [sample("# x", &["<script>alert(1)</script>"], 3), sample("\x1b]0;", &["job 12"], 4)];
    let svg = drawn(samples.into());
    assert!(svg.contains("all (7 samples"));
    assert!(svg.contains("&lt;script&gt;alert(1)"));
    assert!(!svg.contains("<script>alert") && !svg.contains('\x1b'));
}

#[test]
fn an_empty_flame_graph_says_so() {
    assert!(drawn(Vec::new()).contains("No samples"));
}

#[test]
fn a_pprof_has_the_executable_first_and_addresses_inside_their_mappings() {
    let pprof = decoded(&example(), true);
    let text = |index: i64| pprof.string_table[index as usize].as_str();
    assert_eq!(text(0), "");
    let types = pprof.sample_type.iter();
    let types = Vec::from_iter(types.map(|t| (text(t.r#type), text(t.unit))));
    assert_eq!(types, [("samples", "count"), ("cpu", "nanoseconds")]);
    assert_eq!(pprof.period, 10_000_000);

    let main = &pprof.mapping[0];
    assert_eq!([main.filename, main.build_id].map(text), ["/bin/app", "ab12"]);
    assert!(main.has_filenames && main.has_line_numbers && main.has_inline_frames);
    assert!(pprof.mapping.iter().all(|mapping| mapping.has_functions));
    for location in &pprof.location {
        let mapping = pprof.mapping.iter().find(|m| m.id == location.mapping_id);
        assert!(mapping.map_or(location.address == 0, |m| location.address < m.memory_limit));
        assert!(!location.line.is_empty());
    }

    let sample = pprof.sample.iter().find(|s| s.value[0] == 3).unwrap();
    let locations = sample.location_id.iter();
    let lines = locations.flat_map(|&id| &pprof.location[id as usize - 1].line);
    let names = lines.map(|line| text(pprof.function[line.function_id as usize - 1].name));
    assert_eq!(Vec::from_iter(names), ["vfs_read", "read", "inner", "main"]);
    let labels = sample.label.iter().map(|l| (text(l.key), text(l.str), l.num));
    let expected = [("process", "app", 0), ("pid", "", 7)];
    assert_eq!(Vec::from_iter(labels), expected);
}

#[test]
fn a_pprof_holds_no_escape_codes_for_its_viewers_to_print() {
    let pprof = decoded(&profile(vec![sample("\x1b[2J", &["f\x07"], 1)]), true);
    assert!(!pprof.string_table.concat().contains(char::is_control));
}

#[test]
fn a_function_with_included_lines_is_still_one_when_its_pprof_is_read() {
    let at = |address, file: &str, declared_in: Option<&str>| {
        let (file, declared_in) = (Some(file.to_owned()), declared_in.map(str::to_owned));
        let lines = vec![Line { file, declared_in, ..Line::function("run") }];
        sample_of(process(7, "app"), vec![Frame { lines, ..frame("/app", address, "") }], 1)
    };
    let names = |samples| {
        let bytes = decoded(&profile(samples), true).encode_to_vec();
        let read = pprof::Reader::parse(&bytes, &DICTIONARY).unwrap();
        let samples = read.profile(0, &DICTIONARY, u64::MAX).unwrap().samples;
        let names = Names::new(samples.iter().map(|sample| &sample.stack));
        Vec::from_iter(names.all.into_iter().map(|name| name.text))
    };
    assert_eq!(names(vec![at(1, "a.c", None), at(2, "body.inc", Some("a.c"))]), ["run"]);
    let both = vec![at(1, "body.inc", Some("a.c")), at(2, "body.inc", Some("b.c"))];
    assert_eq!(names(both), ["run (a.c)", "run (b.c)"]);
}

#[test]
fn without_labels_processes_are_summed() {
    let pprof = decoded(&example(), false);
    let values = Vec::from_iter(pprof.sample.iter().map(|sample| &sample.value));
    assert_eq!(values, [&[7, 70_000_000], &[1, 10_000_000]]);
    assert!(pprof.sample.iter().all(|sample| sample.label.is_empty()));
}

#[test]
fn a_thread_a_time_and_a_span_become_labels() {
    let thread = Thread { tid: crate::units::Tid(9), name: DICTIONARY.text("worker") };
    let sample = with(sample("app", &["f"], 1), |attributes| attributes.thread = Some(thread));
    let sample =
        sample.within(Context { time: Some(77), span: Span::new(0xab, 0xcd), labels: None });
    let pprof = decoded(&Profile { samples: vec![sample], ..profile(vec![]) }, false);
    let text = |index: i64| pprof.string_table[index as usize].as_str();
    let labels = pprof.sample[0].label.iter().map(|l| (text(l.key), text(l.str), l.num));
    let expected = [
        ("thread", "worker", 0),
        ("trace_id", "000000000000000000000000000000ab", 0),
        ("span_id", "00000000000000cd", 0),
        ("tid", "", 9),
        ("timestamp", "", 77),
    ];
    assert_eq!(Vec::from_iter(labels), expected);
}

#[test]
fn a_crowded_flame_graph_keeps_its_widest_frames_and_says_so() {
    let deep = |number: u32| {
        sample("app", &Vec::from_iter((0..100).map(|at| format!("f{}", number + at))), 1)
    };
    let svg = drawn((0..500).map(deep).chain([sample("app", &["wide"], 9)]).collect());
    assert!(svg.contains("<title>wide (9 samples") && svg.contains("all (509 samples"));
    assert_eq!(svg.matches("<title>").count(), 1 + 16_384);
    assert!(svg.contains(&format!("The {} narrowest frames", 2 + 500 * 100 - 16_384)));
}

proptest::proptest! {
    #![proptest_config(crate::fixtures::seeded())]

    #[test]
    fn folded_stacks_have_every_sample_once(samples in crate::fixtures::samples()) {
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for sample in &samples {
            let mut names = Vec::from_iter(sample.stack.functions_leaf_first().map(|it| &*it.name));
            names.push(&sample.process().name);
            names.reverse();
            *counts.entry(names).or_default() += sample.count;
        }
        let lines = counts.iter().map(|(names, count)| format!("{} {count}", names.join(";")));
        assert_eq!(folded_lines(&samples), Vec::from_iter(lines));
    }
}
