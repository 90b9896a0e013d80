use super::file::parse;
use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/cairn.example.yaml");
const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn read(text: &str) -> Config {
    parse(text.as_bytes()).unwrap()
}

/// What the daemon acts on, with every default filled in.
fn in_effect(config: Config) -> String {
    let (frequency, services) = (config.frequency(Mode::Daemon), config.limits.services());
    let limits = config.limits.over(config.budget(Mode::Daemon).limits(&config.events()));
    let memory = (config.profile_bytes(Mode::Daemon), config.history_bytes());
    let rest = Config { frequency: None, limits: Limits::default(), ..config };
    format!("{:#?}", (frequency, limits, memory, services, rest))
}

#[test]
fn the_example_shows_the_defaults() {
    assert_eq!(in_effect(read(EXAMPLE)), in_effect(Config::default()));

    let (_, commented) = EXAMPLE.split_once("pyroscope: []\n").unwrap();
    let lines = commented.lines().filter_map(|line| line.strip_prefix("# "));
    let shown = read(&Vec::from_iter(lines).join("\n")).pyroscope.remove(0);
    let default = Endpoint::at(shown.url.clone());
    let in_effect = |e: Endpoint| (e.name(), e.timeout(), e.retry_policy());
    assert_eq!(in_effect(shown), in_effect(default));
}

#[test]
fn the_example_and_the_manual_show_every_key() {
    let sections = [
        "X",
        "log: X",
        "context: X",
        "events: [X]",
        "http: X",
        "kubernetes: X",
        "relabel_configs: [X]",
        "limits: X",
        "symbols: X",
        "symbols: {debuginfod: X}",
        "pyroscope: [X]",
        "otlp: [X]",
        "pyroscope: [{tls: X}]",
        "pyroscope: [{basic_auth: X}]",
    ];
    for section in sections {
        let refusal = parse(section.replace('X', "{unheard_of: 1}").as_bytes()).unwrap_err();
        let (_, known) = refusal.message.split_once("expected").unwrap();
        let keys = Vec::from_iter(known.split('`').skip(1).step_by(2));
        assert!(keys.len() >= 2, "{refusal:?}");
        for key in keys {
            let shows = |line: &str| line.trim_start_matches(['#', ' ', '-']).starts_with(key);
            assert!(EXAMPLE.lines().any(shows), "the example lacks {key}");
            assert!(MANUAL.contains(&format!("{key}`")), "the manual lacks {key}");
        }
    }
}

#[test]
fn files_with_nothing_to_say_give_the_defaults() {
    let texts = ["", "\u{feff}", "# no\r\n", "---\n", "limits:\nlog:\npyroscope:\n"];
    for text in texts {
        assert_eq!(read(text), Config::default(), "{text:?}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(read(&windows), read(EXAMPLE));
}

#[test]
fn values_are_read_as_people_write_them() {
    for text in ["90s", "1m30s", "1m 30s", "90", "'90'", "1.5m", "90 seconds"] {
        let interval = read(&format!("interval: {text}")).interval;
        assert_eq!(interval.0, Duration::from_secs(90), "{text}");
    }
    for text in ["1536KiB", "1.5 MiB", "1536Ki", "1536kib", "1572864"] {
        let size = read(&format!("output_dir_size: {text}")).output_dir_size;
        assert_eq!(size.0, 1_572_864, "{text}");
    }
    assert_eq!(read("log: {level: DEBUG}").log.level, LogLevel::Debug);
    let listen = |text| read(&format!("listen: '{text}'")).listen.0.to_string();
    assert_eq!(
        [":80", "localhost:0", "[::1]:9"].map(listen),
        ["0.0.0.0:80", "127.0.0.1:0", "[::1]:9"]
    );
}

#[test]
fn an_event_has_its_own_pace_or_the_default_that_suits_it() {
    use cairn_profile::{Counter, Rate};
    let text =
        "frequency: 7\nevents: [cpu, Off_CPU, r1C2, faults/period=9/, {name: 'a:b', frequency: 3}]";
    let expected = [
        Event::Cpu { frequency: 7 },
        Event::OffCpu { frequency: 1000 },
        Event::Counter { counter: Counter::Raw(0x1c2), rate: Rate::Frequency(7) },
        Event::Counter { counter: Counter::PageFaults, rate: Rate::Period(9) },
        Event::Tracepoint { name: "a:b".into(), rate: Rate::Frequency(3), filter: None },
    ];
    assert_eq!(read(text).events(), expected);
    for (text, why) in [("[]", "from 1 to 8"), ("[cs, context-switches]", "given twice")] {
        assert!(parse(format!("events: {text}").as_bytes()).unwrap_err().message.contains(why));
    }
}

#[test]
fn a_probe_may_have_slashes_colons_and_commas_in_it() {
    use cairn_profile::{Probe, Rate};
    let text =
        "heap/interval=4KiB/,uprobe:/bin/a:b::operator<(int, c<d, e>)/period=2/,usdt:libc:a:b,oom";
    let events = text.parse::<EventList>().unwrap().0;
    let function =
        Probe::Function { path: "/bin/a".into(), symbol: "b::operator<(int, c<d, e>)".into() };
    let usdt = Probe::Usdt { path: "libc".into(), provider: "a".into(), name: "b".into() };
    let expected = [
        Event::Heap { period: 4096 },
        Event::Probe { probe: function.into(), rate: Rate::Period(2) },
        Event::Probe { probe: usdt.into(), rate: Rate::Frequency(7) },
        Event::Oom,
    ];
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.resolve(7))), expected);
    for (text, why) in [
        ("uprobe:/bin/a", "expected uprobe:PATH:SYMBOL"),
        ("uretprobe:/bin/a:b", "no return probes"),
        ("heap/freq=9/", "takes a period"),
        ("crash/period=2/", "takes no frequency"),
        ("{name: cpu, filter: a == 1}", "only a tracepoint"),
    ] {
        let message = parse(format!("events: [{text}]").as_bytes()).unwrap_err().message;
        assert!(message.contains(why), "{message}");
    }
}

#[test]
fn a_limit_that_is_not_given_comes_from_the_budget() {
    let limits = read("limits: {stacks: 1, stack_ring: 4KiB}").limits;
    let sized = Config::default().budget(Mode::Record).limits(&[]);
    let expected = profiler::Limits { stacks: 1, stack_ring_bytes: 4096, ..sized.clone() };
    assert_eq!(limits.over(sized), expected);
}

#[test]
fn a_mistake_is_refused_with_its_line_and_what_was_expected() {
    let cases = [
        ("\nintervall: 1s", 2, "unknown key `intervall`, expected one"),
        ("\n\ninterval: soon", 3, "a duration from 100ms to 30m"),
        ("listen: :1\nfrequency: 0", 2, "number from 1 to 100000"),
        ("limits:\n  stacks: 1\n  cold_ring: 1", 3, "from 4.0 KiB"),
        ("limits:\n  stacks: 1\n  cold_ring: 9G", 3, "to 1.0 GiB"),
        ("\nlog:\n  format: xml", 3, "one of text, json"),
        ("\nlimits: 5", 2, "limits: expected keys and values"),
        ("\npyroscope: http://a", 2, "expected a list"),
        ("pyroscope:\n- url: a:4040", 2, "starts with http://"),
        ("pyroscope:\n- url: http://a\n- tenant: t", 3, "key `url`"),
        ("\npyroscope: [url: http://a, url: http://a/b]", 2, "`name`"),
        ("pyroscope:\n- url: http://a\n- url: http://u:p@b\n  bearer_token: t", 3, "only one of"),
        (
            "pyroscope:\n- {url: 'http://a', tenant: t, headers: {X-Scope-OrgID: u}}",
            2,
            "either tenant",
        ),
        ("relabel_configs:\n- action: keep\n  regex: a)(b", 3, "regular expression"),
        ("relabel_configs:\n- action: drop\n- regex: a", 3, "a target_label"),
        ("relabel_configs:\n- {action: hashmod, target_label: a}", 2, "a modulus"),
        ("otlp:\n- url: http://a\n  protocol: http/json", 3, "one of http/protobuf, grpc"),
        ("pyroscope: [{url: 'http://a', protocol: grpc}]", 1, "only in entries of `otlp`"),
        ("labels:\n  a: b\n  a-b: c", 3, "letters, digits and _"),
        ("\nkubernetes: {enabled: maybe}", 2, "one of auto, true, false"),
        ("events:\n- cpu\n- page-fault", 3, "choose cpu, off-cpu, wall, mmap"),
        ("events:\n- cpu\n- {name: off-cpu, period: 1}", 3, "a frequency, not a period"),
        ("events:\n- {name: cs, period: 1, frequency: 1}", 2, "one frequency or one period"),
        ("events:\n- faults/period=0/", 2, "number from 1"),
        ("log:\n\tlevel: info", 2, "cannot start any token"),
    ];
    for (text, line, expected) in cases {
        let mistake = parse(text.as_bytes()).unwrap_err();
        assert_eq!(mistake.line, Some(line), "{mistake:?}");
        assert!(mistake.message.contains(expected), "{mistake:?}");
    }
    assert_eq!(parse(b"\n# caf\xe9").unwrap_err().line, Some(2));
}

#[test]
fn neither_a_mistake_nor_a_dump_shows_a_secret() {
    let endpoints = [
        "url: 'ftp://me:hunter2@a'",
        "url: 'http://me:hunter2@a/?k=hunter2'",
        "url: http://a, basic_auth: 'me:hunter2'",
        "url: http://a, basic_auth: {username: me, password: hunter2}",
        "url: http://a, headers: 'Authorization: hunter2'",
        "url: http://a, headers: {X-Key: hunter2}",
        r#"url: http://a, bearer_token: "hunter2\nx""#,
    ];
    for endpoint in endpoints {
        let outcome = parse(format!("pyroscope: [{{{endpoint}}}]").as_bytes());
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}
