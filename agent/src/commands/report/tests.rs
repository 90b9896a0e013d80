use cairn_profile::fixtures::{DICTIONARY, folded_lines, profile, sample, samples, seeded, with};
use cairn_profile::units::Tid;
use cairn_profile::{Context, Sample, Span, Thread, pprof};
use proptest::prelude::*;

use super::*;

const START: u64 = 1_700_000_000_000_000_000;

fn saved(samples: Vec<Sample>) -> Input {
    let (profile, mut bytes) = (Profile { samples, ..profile(vec![]) }, Vec::new());
    let parts = [(&profile.event, &profile.samples[..])];
    pprof::write_uncompressed(&parts, pprof::Options::of(&profile), &mut bytes).unwrap();
    Input::new("p".into(), bytes).unwrap()
}

fn chosen(input: &Input, request: &Request) -> Vec<Sample> {
    choose(input, request, &DICTIONARY).unwrap().0.samples
}

/// In thread N, at N seconds, within span N and with the label n=N.
fn numbered(n: u32) -> Sample {
    let thread = Some(Thread { tid: Tid(n), name: DICTIONARY.text(&format!("t{n}")) });
    let context = Context {
        time: Some(START + u64::from(n) * 1_000_000_000),
        span: Span::new(0xa0 + u128::from(n), n.into()),
        labels: DICTIONARY.labels(vec![("n".into(), n.to_string())]),
    };
    with(sample(&format!("p{n}"), &[&*format!("f{n}"), "main"], 1), |it| it.thread = thread)
        .within(context)
}

#[test]
fn each_filter_finds_its_sample_with_all_its_context() {
    let (input, two) = (saved((1..4).map(numbered).collect()), || vec!["2".to_owned()]);
    let by = |filter| Request { filter, ..Request::of_table() };
    let any = Filter::default;
    for request in [
        by(Filter { processes: vec!["p2".into()], ..any() }),
        by(Filter { threads: two(), ..any() }),
        by(Filter { threads: vec!["t2".into(), "t9".into()], ..any() }),
        by(Filter { labels: vec![("n".into(), "2".into())], ..any() }),
        by(Filter { spans: vec![2], ..any() }),
        by(Filter { spans: vec![0xa2], ..any() }),
        by(Filter { functions: vec!["F2".into()], ..any() }),
        Request { from: "2".parse().ok(), to: "2023-11-14T22:13:23Z".parse().ok(), ..by(any()) },
    ] {
        let [found] = &chosen(&input, &request)[..] else { panic!("{request:?}") };
        assert_eq!(
            (found.context(), &found.attributes.thread),
            (numbered(2).context(), &numbered(2).attributes.thread)
        );
    }
}

#[test]
fn a_folded_file_reads_the_same_however_it_was_saved() {
    let clean = "app;main;read_[k];[waiting] 3\napp;main;two words 4\n";
    for text in [clean.to_owned(), format!("\u{feff}# note\n\n{}", clean.replace('\n', " \r\n"))] {
        let samples = chosen(&Input::new("p".into(), text.into()).unwrap(), &Request::of_table());
        assert_eq!(folded_lines(&samples).join("\n") + "\n", clean);
    }
    let refusal = |bytes: &[u8]| Input::new("p".into(), bytes.into()).err().unwrap().to_string();
    assert!(refusal(b"a;b 1\na;c one\n").contains("in line 2, it does not end in a whole number"));
    assert!(refusal(b"\xff\xfea\0 \x001\0").contains("UTF-16"));
    assert!(refusal(b"<svg>\n</svg>\n").contains("it is a picture"));
}

#[test]
fn the_table_has_self_and_total_and_says_what_it_leaves_out() {
    let input = saved(vec![
        sample("p", &["f\x1b", "main"], 3),
        sample("p", &["main"], 1),
        sample("q", &["g"], 4),
    ]);
    let filter = Filter { processes: vec!["p".into()], ..Filter::default() };
    let request = Request { filter, lines: 1, ..Request::of_table() };
    let (profile, heading) = choose(&input, &request, &DICTIONARY).unwrap();
    let expected = r"CPU time: 40.00 ms, 50.0% of 80.00 ms in p, which covers 1.0 s
 SELF            TOTAL            FUNCTION
75.0%  30.00 ms  75.0%  30.00 ms  f\u{1b}
and 1 more; -n shows them
";
    assert_eq!(table(&profile, &heading, &request), expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn stacks_outlast_both_formats(samples in samples()) {
        let lines = folded_lines(&samples);
        let folded = Input::new("p".into(), (lines.join("\n") + "\n").into()).unwrap();
        for input in [saved(samples), folded] {
            prop_assert_eq!(&folded_lines(&chosen(&input, &Request::of_table())), &lines);
        }
    }
}
