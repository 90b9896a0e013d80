use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use cairn_profile::Event;
use cairn_profile::fixtures::{EVENT, profile, sample};

use super::*;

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
    let refusal = |paths: &[&str], format, events: &[Event]| {
        let paths = Vec::from_iter(paths.iter().map(PathBuf::from));
        Destinations::check(&paths, format, events).err().unwrap().to_string()
    };
    assert!(refusal(&["profile.txt"], None, &[EVENT]).contains("cannot tell the format"));
    assert!(refusal(&["-"], None, &[EVENT]).contains("--format"));
    assert!(refusal(&["-", "-"], Some(Format::Svg), &[EVENT]).contains("twice"));
    assert!(refusal(&["-"], Some(Format::Svg), &[EVENT, Event::Mmap]).contains("only pprof"));
    assert!(refusal(&["a.svg"], Some(Format::Folded), &[EVENT]).contains("differs"));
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

#[test]
fn each_event_gets_a_file_of_its_own_unless_the_format_holds_several() {
    let directory = tempfile::tempdir().unwrap();
    let paths = ["p.pb.gz", "p.svg", "p.speedscope.json"].map(|name| directory.path().join(name));
    let events = [EVENT, Event::OffCpu { frequency: 1 }];
    let profiles = events
        .clone()
        .map(|event| cairn_profile::Profile { event, ..profile(vec![sample("a", &["f"], 1)]) });
    let destinations = Destinations::check(&paths, None, &events).unwrap();
    let written = destinations.write(&profiles, None, &endless_patience);
    let names = Vec::from_iter(written.map(|it| it.unwrap().0.path().file_name().unwrap()));
    let expected = [
        "p.pb.gz",
        "p.cpu.svg",
        "p.off-cpu.svg",
        "p.cpu.speedscope.json",
        "p.off-cpu.speedscope.json",
    ];
    assert_eq!(names, expected);
}
