use std::time::Duration;

use prost::Message;

use super::pprof::{self, Options, messages};
use super::{folded, svg};
use crate::fixtures::{EVENT, frame, process, profile, sample, sample_of};
use crate::{Frame, FrameKind, Line, Profile, Truncation};

/// Two processes in a system call below an inlined call, and a truncated stack.
fn example() -> Profile {
    let kernel =
        Frame { kind: FrameKind::Kernel, ..frame("[kernel]", 0xffff_ffff_8100_0000, "vfs_read") };
    let inlined =
        Line { function: "inner".to_owned(), file: Some("app.c".to_owned()), line: Some(12) };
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
    Message::decode(&*pprof::uncompressed(&profile.samples, options)).unwrap()
}

#[test]
fn folded_stacks_run_from_the_process_to_the_leaf() {
    assert_eq!(
        String::from_utf8(folded::encode(&EVENT, &example().samples)).unwrap(),
        "app;[truncated: depth];[unknown] 1\napp;main;inner;read;vfs_read_[k] 7\n"
    );
}

#[test]
fn names_cannot_forge_folded_syntax() {
    let samples = [sample("# a;b\n", &["job 12", "[u8; 4]", "\x1b[2J"], 3), sample(" ", &["f"], 1)];
    let expected = [r"#_a:b\n;\u{1b}[2J;[u8: 4];job_12 3", "[unnamed];f 1"];
    assert_eq!(folded::lines(&EVENT, &samples), expected);
}

#[test]
fn a_flame_graph_keeps_every_sample_and_shows_markup_as_text() {
    let samples =
        [sample("# x", &["<script>alert(1)</script>"], 3), sample("\x1b]0;", &["job 12"], 4)];
    let svg = String::from_utf8(svg::encode(&EVENT, &samples, Duration::ZERO).unwrap()).unwrap();
    assert!(svg.contains("all (7 samples"));
    assert!(svg.contains("&lt;script&gt;alert(1)"));
    assert!(!svg.contains("<script>alert") && !svg.contains('\x1b'));
}

#[test]
fn an_empty_flame_graph_says_so() {
    let svg = svg::encode(&EVENT, [], Duration::ZERO).unwrap();
    assert!(String::from_utf8(svg).unwrap().contains("No samples"));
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
fn without_labels_processes_are_summed() {
    let pprof = decoded(&example(), false);
    let values = Vec::from_iter(pprof.sample.iter().map(|sample| &sample.value));
    assert_eq!(values, [&[7, 70_000_000], &[1, 10_000_000]]);
    assert!(pprof.sample.iter().all(|sample| sample.label.is_empty()));
}
