use std::time::Instant;

use cairn_profile::fixtures::{
    self, DICTIONARY, EVENT, batch, folded_lines, frame, process, sample, sample_of, seeded, with,
};
use cairn_profile::{Batch, Frame, Sample, Tag, Truncation};
use prometheus::Registry;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::daemon::history::History;

/// The weight of one sample.
const TICK: u64 = 10_000_000;

/// Round `n` starts `n` seconds after 1,700,000,000.
fn snapshot(event: &Event, rounds: Vec<Vec<Sample>>) -> Snapshot {
    let mut history =
        History::new(vec![event.clone()], u64::MAX, &DICTIONARY, &Registry::new()).unwrap();
    for (round, samples) in (0..).zip(rounds) {
        history.push(&Batch { event: event.clone(), ..batch(round, samples) }, Instant::now());
    }
    history.snapshot(event).unwrap()
}

fn choice(query: &str) -> Result<Choice, Refusal> {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    Choice::parse(&pairs.map(|(name, value)| (name.into(), value.into())).collect(), Period::ALL)
}

fn view_of(snapshot: &Snapshot, query: &str) -> Value {
    let mut json = Vec::new();
    view::write(snapshot, &choice(query).unwrap(), (&[EVENT], &[]), &mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn function<'a>(view: &'a Value, name: &str) -> &'a Value {
    list(&view["labels"]).iter().find(|label| label["name"] == name).unwrap()
}

/// Each frame as `root;…;leaf samples samples_in_baseline`, in order.
fn frames(view: &Value) -> Vec<String> {
    let (mut paths, mut lines) = (Vec::<String>::new(), Vec::new());
    for frame in list(&view["frames"]) {
        let name = view["labels"][frame["label"].as_u64().unwrap() as usize]["name"].as_str();
        let caller = frame["caller"].as_u64().map(|caller| format!("{};", paths[caller as usize]));
        let path = caller.unwrap_or_default() + name.unwrap();
        let samples = |side| frame["weight"][side].as_u64().unwrap() / TICK;
        lines.push(format!("{path} {} {}", samples("range"), samples("baseline")));
        paths.push(path);
    }
    lines.sort();
    lines
}

fn sides(range: u64, baseline: u64) -> Value {
    json!({"range": range * TICK, "baseline": baseline * TICK})
}

#[test]
fn services_come_by_weight_and_a_choice_narrows_the_graph() {
    let rounds = vec![
        vec![sample("a", &["f", "main"], 1), sample("b", &["g"], 5)],
        vec![sample("a", &["main"], 2)],
    ];
    let snapshot = snapshot(&EVENT, rounds);
    let view = view_of(&snapshot, "");
    assert_eq!(frames(&view), ["a 3 0", "a;main 3 0", "a;main;f 1 0", "b 5 0", "b;g 5 0"]);
    let view = view_of(&snapshot, "service=a");
    assert_eq!(Vec::from_iter(list(&view["services"]).iter().map(|s| &s["name"])), ["b", "a"]);
    assert_eq!([&view["slots"][0]["all"], &view["slots"][0]["chosen"]], [6 * TICK, TICK]);
    assert_eq!(frames(&view), ["a 3 0", "a;main 3 0", "a;main;f 1 0"]);
    assert_eq!(frames(&view_of(&snapshot, "last=1")), ["a 2 0", "a;main 2 0"]);
    for nothing in ["service=c", "from=1&to=2", "from=18446744073709551614&to=18446744073709551615"]
    {
        assert_eq!(frames(&view_of(&snapshot, nothing)), [""; 0]);
    }
}

#[test]
fn a_comparison_spans_releases_and_has_what_only_one_side_ran() {
    let run = |path, leaf, count| {
        vec![sample_of(
            process(7, "a"),
            vec![frame(path, count, leaf), frame(path, 9, "main")],
            count,
        )]
    };
    let snapshot = snapshot(&EVENT, vec![run("/v1/a", "old", 2), run("/v2/a", "new", 3)]);
    let view = view_of(&snapshot, "last=1&base_from=1700000000000&base_to=1700000001000");
    assert_eq!(frames(&view), ["a 3 2", "a;main 3 2", "a;main;new 3 0", "a;main;old 0 2"]);
    assert_eq!(function(&view, "old")["self"], sides(0, 2));
    assert_eq!([&view["range"]["weight"], &view["baseline"]["weight"]], [3 * TICK, 2 * TICK]);
}

#[test]
fn a_comparison_takes_the_unnamed_code_of_two_builds_as_a_whole() {
    let run = |build: &str, offset: u64| {
        let module = cairn_profile::Module {
            path: "/a".to_owned(),
            build_id: Some(build.to_owned()),
            code: Default::default(),
        };
        let frame = Frame {
            module: Some(module.into()),
            named: false,
            ..frame("", offset, &format!("a+{offset:#x}"))
        };
        vec![sample_of(process(7, "a"), vec![frame], 2)]
    };
    let snapshot = snapshot(&EVENT, vec![run("01", 16), run("02", 32)]);
    let view = view_of(&snapshot, "last=1&base_from=1700000000000&base_to=1700000001000");
    assert_eq!(frames(&view), ["a 2 2", "a;a+0x… 2 2"]);
}

#[test]
fn recursion_counts_once_in_a_total() {
    let samples = vec![sample("a", &["f", "f", "main"], 2), sample("a", &["g", "f", "main"], 1)];
    let view = view_of(&snapshot(&EVENT, vec![samples]), "");
    assert_eq!(function(&view, "f")["self"], sides(2, 0));
    assert_eq!(function(&view, "f")["total"], sides(3, 0));
}

#[test]
fn a_crowded_graph_keeps_its_widest_frames_and_exact_totals() {
    let callers = 2 * graph::MAX_FRAMES as u64;
    let mut samples =
        Vec::from_iter((0..callers).map(|n| sample("a", &["spread", &format!("f{n}")], 1)));
    samples.push(sample("z", &["wide", "main"], 2));
    let view = view_of(&snapshot(&EVENT, vec![samples]), "");
    let frames = frames(&view);
    assert_eq!(frames.len(), graph::MAX_FRAMES);
    assert_eq!(view["omitted_frames"], 2 * callers + 4 - graph::MAX_FRAMES as u64);
    assert!(frames.contains(&"z;main;wide 2 0".to_owned()));
    assert!(frames.iter().all(|frame| frame.starts_with(['a', 'z'])));
    assert_eq!(function(&view, "spread")["self"], sides(callers, 0));
}

#[test]
fn quality_counts_names_whole_stacks_and_files_without_symbols() {
    let bare = |offset| Frame { named: false, ..frame("/lib/bare.so", offset, "bare.so+0x1") };
    let named = || frame("/bin/a", 1, "f");
    let cut = sample_of(process(7, "a"), vec![named(), Frame::truncated(Truncation::Depth)], 4);
    let cut = with(cut, |it| it.truncation = Some(Truncation::Depth));
    let samples = vec![
        sample_of(process(7, "a"), vec![bare(1), bare(2), named()], 1),
        sample_of(process(7, "a"), vec![named(), bare(1)], 2),
        cut,
        sample("b", &["g"], 100),
    ];
    let view = view_of(&snapshot(&EVENT, vec![samples]), "service=a");
    let expected = json!({
        "samples": 7, "named": 6, "whole": 3, "truncations": {"depth": 4}, "omitted_files": 0,
        "files": [{"path": "/lib/bare.so", "innermost": 1, "anywhere": 3}], "hints": [],
    });
    assert_eq!(view["quality"], expected);
    assert_eq!([&view["services"][1]["named"], &view["services"][1]["whole"]], [6, 3]);
}

#[test]
fn a_tag_is_a_leaf_in_the_graph_and_a_label_in_a_profile() {
    let waiting = with(sample("a", &["sleep"], 1), |it| it.tag = Some(Tag::Waiting));
    let snapshot = snapshot(&Event::OffCpu { frequency: 1 }, vec![vec![waiting.clone()]]);
    let view = view_of(&snapshot, "");
    assert_eq!(frames(&view)[2], "a;sleep;[waiting] 1 0");
    assert_eq!(function(&view, "sleep")["self"], sides(1, 0));
    let profile = choice("").unwrap().profile(&snapshot);
    assert_eq!(folded_lines(&profile.samples), folded_lines(&[waiting]));
}

#[test]
fn functions_that_share_a_name_have_a_row_each() {
    let run = |path, count| sample_of(process(7, "a"), vec![frame(path, 1, "work")], count);
    let view = view_of(&snapshot(&EVENT, vec![vec![run("/a.so", 2), run("/b.so", 5)]]), "");
    assert_eq!(frames(&view), ["a 7 0", "a;work (a.so) 2 0", "a;work (b.so) 5 0"]);
}

#[test]
fn nothing_is_compared_with_a_baseline_that_is_gone() {
    let view =
        view_of(&snapshot(&EVENT, vec![vec![sample("a", &["f"], 1)]]), "base_from=1&base_to=2");
    assert_eq!(
        (&view["baseline"], &view["baseline_gap"]["is_whole"]),
        (&Value::Null, &json!(true))
    );
}

#[test]
fn a_comparison_has_each_functions_noise_and_the_services_that_have_gone() {
    let rounds =
        vec![vec![sample("a", &["f"], 9), sample("old", &["g"], 1)], vec![sample("a", &["f"], 16)]];
    let view =
        view_of(&snapshot(&EVENT, rounds), "last=1&base_from=1700000000000&base_to=1700000001000");
    // Three times the root of 9 + 16 samples.
    assert_eq!(function(&view, "f")["noise"][0], 15.0 * TICK as f64);
    let gone = &view["services"][1];
    assert_eq!(json!([gone["name"], gone["weight"], gone["baseline"]]), json!(["old", 0, TICK]));
}

#[test]
fn an_unknown_service_is_sought_among_the_names_of_processes_too() {
    let named = |service: &str, name| {
        let labels = Some(cairn_profile::LabelSet::new(service, []).into());
        sample_of(
            cairn_profile::Process { labels, ..process(7, name) },
            vec![frame("/a", 1, "f")],
            1,
        )
    };
    let snapshot = snapshot(
        &EVENT,
        vec![vec![named("redis-check-rdb", "redis-server"), named("redis-cli", "redis-cli")]],
    );
    let view = view_of(&snapshot, "service=redis-server");
    assert_eq!(view["nearest_services"], json!(["redis-check-rdb", "redis-cli"]));
    assert_eq!(
        [&view["services"][0]["processes"], &view["services"][1]["processes"]],
        [&json!(["redis-server"]), &json!([])]
    );
    assert!(
        remarks(&snapshot, &choice("service=redis-server").unwrap())
            .contains("nearest are redis-check-rdb")
    );
    assert_eq!(view_of(&snapshot, "service=redis-cli")["nearest_services"], Value::Null);
}

#[test]
fn bad_times_are_refused() {
    for query in [
        "last=-1",
        "last=",
        "from=1",
        "from=2&to=2",
        "base_to=1",
        "from=a&to=1e99",
        "span=x",
        "label=a",
        "frames=b",
    ] {
        assert_eq!(choice(query).err().map(|refusal| refusal.0.as_u16()), Some(400), "{query}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rebuilt_profile_has_the_stacks_that_went_in(
        rounds in prop::collection::vec(fixtures::samples(), 1..4),
    ) {
        let expected = folded_lines(&rounds.concat());
        let rebuilt = choice("").unwrap().profile(&snapshot(&EVENT, rounds));
        prop_assert_eq!(folded_lines(&rebuilt.samples), expected);
    }
}
