use std::time::Duration;

use cairn_profile::units::Pid;
use cairn_profile::{Counter, Event, Rate};
use clap::Parser;

use super::*;
use crate::commands::record::Request;
use crate::commands::target::Target;
use crate::config::Mode;

fn parse(line: &str) -> Result<Command, clap::Error> {
    Command::try_parse_from(line.split(' '))
}

fn request(line: &str) -> Request {
    match parse(line).unwrap() {
        Command::Record(flags) => flags.resolve().unwrap().1,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_recording_has_exactly_one_target() {
    assert!(parse("cairn record").is_err());
    assert!(parse("cairn record -a -p 1").is_err());
    assert!(parse("cairn record -a -- true").is_err());
    assert!(parse("cairn record -p 0").is_err());
    assert_eq!(request("cairn record -a").target, Target::All);
}

#[test]
fn the_commands_own_flags_are_left_to_it() {
    let request = request("cairn record -e cpu-clock -d 2s -- ls -a -F");
    let command = Target::Command("ls".into(), vec!["-a".into(), "-F".into()]);
    assert_eq!(request.target, command);
    assert_eq!(request.events, [Event::Cpu { frequency: 99 }]);
    assert_eq!(request.duration, Some(Duration::from_secs(2)));
}

#[test]
fn flags_override_the_file_and_leave_the_rest_of_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text =
        "{frequency: 5, interval: 7s, allow_unsafe_kernel: true, pyroscope: [url: http://a]}";
    std::fs::write(&file, text).unwrap();
    let flags = "-F 49 --pyroscope-url https://b --allow-unsafe-kernel=no";
    let line = format!("cairn run --config {} {flags}", file.path().display());
    let Command::Run(flags) = parse(&line).unwrap() else {
        panic!("not the daemon");
    };
    let config = flags.resolve().unwrap();
    assert_eq!(config.frequency(Mode::Daemon), 49);
    assert_eq!(config.interval.0, Duration::from_secs(7));
    assert!(!config.allow_unsafe_kernel);
    let names = config.pyroscope.iter().map(|endpoint| endpoint.name());
    assert_eq!(Vec::from_iter(names), ["b:443"]);
}

#[test]
fn events_and_processes_may_be_listed_or_repeated() {
    let request = request("cairn record -e cpu,faults -e wall -c 7 -p 4,5 -p 6");
    let faults = Event::Counter { counter: Counter::PageFaults, rate: Rate::Period(7) };
    assert_eq!(
        request.events,
        [Event::Cpu { frequency: 99 }, faults, Event::Wall { frequency: 99 }]
    );
    assert_eq!(request.target, Target::Processes([4, 5, 6].map(Pid).into()));
    for (flags, cause) in [
        ("-a -e wall,off-cpu", "wall has the waits"),
        ("-a -e cpu,cpu", "twice"),
        ("-a -e cpu -c 1", "takes a frequency"),
        ("-a --wakers", "about waits"),
        ("-t 1 -e mmap", "needs them all"),
    ] {
        let Command::Record(flags) = parse(&format!("cairn record {flags}")).unwrap() else {
            panic!()
        };
        let refusal = flags.resolve().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
