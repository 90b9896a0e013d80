use std::io::Write;
use std::time::Duration;

use cairn_profile::fixtures::{self, batch, sample};
use cairn_profile::{Batch, FrameKind, Sample, Unit};
use proptest::prelude::*;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::keys::{Key, parse};
use super::ranking::{Row, calls, rank};
use super::view::{Content, View};
use super::window::Window;
use super::*;

const BY_NODE: Query = Query { grouping: Grouping::Node, order: Order::Own, search: String::new() };

fn window(batches: impl IntoIterator<Item = Batch>) -> Window {
    let mut window = Window::new(Duration::from_secs(3), 1 << 20, fixtures::DICTIONARY.clone());
    batches.into_iter().for_each(|batch| window.add(&batch, 0, |_| "box".to_owned()));
    window
}

fn view(samples: Vec<Sample>) -> View {
    let mut view = View::new("CPU time".to_owned(), Unit::Nanoseconds, BY_NODE);
    view.update(window([batch(0, samples)]).current);
    view
}

/// In samples of the fixtures' event.
fn figures(rows: &[Row]) -> Vec<(&str, u64, u64)> {
    let period = fixtures::EVENT.period();
    rows.iter().map(|row| (&*row.key.function.name, row.own / period, row.total / period)).collect()
}

#[test]
fn a_recursive_function_counts_once_in_a_stack() {
    let samples =
        vec![sample("a", &["f", "f", "f", "main"], 5), sample("a", &["g", "f", "main"], 2)];
    let snapshot = window([batch(0, samples)]).current;
    let rows = rank(&snapshot, &BY_NODE);
    assert_eq!(figures(&rows), [("f", 5, 7), ("g", 2, 2), ("main", 0, 7)]);
    let found = calls(&snapshot, Grouping::Node, &rows[0].key);
    assert_eq!(figures(&found.callers), [("main", 0, 7), ("f", 5, 5)]);
    assert_eq!(figures(&found.callees), [("f", 5, 5), ("g", 2, 2)]);
}

#[test]
fn a_wait_belongs_to_the_innermost_user_function() {
    let mut frames = ["schedule", "sleep"].map(|name| fixtures::frame("/lib.so", 1, name));
    frames[0].kind = FrameKind::Kernel;
    let samples = vec![fixtures::sample_of(fixtures::process(1, "a"), frames.into(), 4)];
    let waits = Batch { event: Event::OffCpu { frequency: 1 }, ..batch(0, samples) };
    let rows = rank(&window([waits]).current, &BY_NODE);
    assert_eq!(figures(&rows), [("sleep", 4, 4), ("schedule", 0, 4)]);
}

#[test]
fn bytes_still_mapped_do_not_add_up_over_rounds() {
    let mapped = |n| Batch { event: Event::Mmap, ..batch(n, vec![sample("a", &["f"], n)]) };
    let rows = rank(&window([mapped(5), mapped(6)]).current, &BY_NODE);
    assert_eq!(figures(&rows), [("f", 6, 6)]);
}

#[test]
fn the_window_forgets_by_time_and_by_memory() {
    let rounds = |padding: usize| {
        let name = move |n| format!("{n}{}", "x".repeat(padding));
        window((0..50).map(|n| batch(n, vec![sample("a", &[name(n)], 1)])))
    };
    let (by_time, by_memory) = (rounds(0), rounds(400 << 10));
    assert_eq!((by_time.current.samples(), by_time.current.duration().as_secs()), (3, 3));
    assert_eq!(by_time.current.names.all.len(), 3);
    assert_eq!((by_memory.current.samples(), by_memory.current.duration().as_secs()), (2, 2));
}

#[test]
fn the_cursor_stays_on_its_function_when_ranks_change() {
    let round = |n, f, g| batch(n, vec![sample("a", &["f"], f), sample("a", &["g"], g)]);
    let (mut window, mut view) = (window([round(0, 2, 1)]), view(Vec::new()));
    view.update(window.current.clone());
    view.press(Key::Down);
    window.add(&round(1, 1, 9), 0, |_| String::new());
    view.update(window.current);
    view.press(Key::Enter);
    assert!(matches!(view.content, Content::Calls(calls) if calls.centre.key.function.name == "g"));
}

#[test]
fn the_title_says_when_probes_are_out() {
    let title = |has_lost_probes| {
        let (mut view, mut screen) = (view(Vec::new()), Buffer::empty(Rect::new(0, 0, 80, 9)));
        view.has_lost_probes = has_lost_probes;
        draw::draw(&mut view, &Transcript::default(), &mut screen);
        String::from_iter(screen.content[..80].iter().map(|cell| cell.symbol()))
    };
    assert!(title(true).contains("PROBES OUT") && !title(false).contains("PROBES OUT"));
}

#[test]
fn keys_are_read_in_either_cursor_mode_and_unknown_ones_are_no_text() {
    let expected = [Key::Up, Key::Down, Key::PageDown, Key::Char('é'), Key::Ctrl('c'), Key::Escape];
    assert_eq!(parse("\x1b[A\x1bOB\x1b[6~\x1b[15;2~é\x03\x1b".as_bytes()), expected);
}

#[test]
fn only_the_end_of_a_flood_of_output_is_held() {
    let mut transcript = Transcript::default();
    std::mem::forget(transcript.hold());
    (0..100_000).for_each(|n| writeln!(transcript, "0%\r\x1b[2J{n}").unwrap());
    let lines = transcript.lines();
    assert!(lines.len() < 10_000);
    assert_eq!(lines.last().unwrap(), r"\u{1b}[2J99999");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..fixtures::seeded() })]

    #[test]
    fn any_names_and_keys_draw_at_any_size(
        names in prop::collection::vec("[a\x1b\u{9b}\u{301}漢 ]{0,90}", 1..9),
        typed in "([jk\r\t/?osG 1-4a\x7f\x1b]|\x1b\\[6~){0,12}",
        (width, height) in (1..150u16, 1..20u16),
    ) {
        let stacks = (0..names.len()).map(|leaf| sample(&names[leaf], &names[leaf..], 1));
        let mut view = view(stacks.collect());
        for key in parse(typed.as_bytes()) {
            view.press(key);
            let mut screen = Buffer::empty(Rect::new(0, 0, width, height));
            draw::draw(&mut view, &Transcript::default(), &mut screen);
            prop_assert!(screen.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
        prop_assert!(plain::report(&view, 9).lines().all(|line| !line.contains(char::is_control)));
    }
}
