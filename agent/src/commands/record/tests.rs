use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cairn_profile::fixtures::{process, sample, sample_of, with};
use cairn_profile::{Frame, FrameKind, Truncation};

use super::*;

#[test]
fn the_summary_has_its_documented_wording() {
    let cut = sample_of(process(1, "app"), vec![Frame::unknown(FrameKind::Native)], 2);
    let cut = with(cut, |it| it.truncation = Some(Truncation::NoRules));
    let summary = Summary {
        event: &profile::fixtures::EVENT,
        taken: 11,
        skipped: 0,
        dropped: &Reasons::from([("counts_full", 1), ("profile_full", 0)]),
        samples: &[sample("app", &["hot\x1b", "a"], 5), cut, sample("app", &["hot\x1b", "b"], 3)],
    };
    let expected = r"samples: 11 taken, 10 written, 1 dropped (counts_full 1)
named: 80.0%
truncated: 20.0% (no_rules 2)
hottest functions:
   80.0%        8  hot\u{1b}
   20.0%        2  [unknown]";
    assert_eq!(summary.to_string(), expected);
}

#[test]
fn an_output_is_untouched_until_it_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("p.svg");
    fs::write(&path, "old").unwrap();
    let output = Output::check(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    output.write(&|out| out.write_all(b"new"), &endless_patience).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

    let link = directory.path().join("link.svg");
    symlink(&path, &link).unwrap();
    Output::check(&link).unwrap().write(&|out| out.write_all(b"newer"), &endless_patience).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"newer");
}

#[test]
fn an_unusable_output_is_refused_at_once() {
    let directory = tempfile::tempdir().unwrap();
    assert!(Output::check(directory.path()).is_err());
    assert!(Output::check(&directory.path().join("missing/p.svg")).is_err());
    assert!(Format::of(Path::new("profile.txt")).is_err());
}

#[test]
fn a_profile_outlives_its_directory() {
    let directory = tempfile::tempdir().unwrap();
    let output = Output::check(&directory.path().join("p.svg")).unwrap();
    drop(directory);
    let error =
        output.write(&|out| out.write_all(b"precious"), &endless_patience).unwrap_err().to_string();
    let (_, rescued) = error.split_once("saved as ").unwrap();
    let rescued = rescued.trim_end_matches(" instead");
    assert_eq!(fs::read(rescued).unwrap(), b"precious");
    fs::remove_file(rescued).unwrap();
}
