//! Several events and outputs at once, and `cairn report` on what they hold.

use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::threads::program;
use crate::tools::go_tool;

/// The sum of the numbers that end the lines which have `part`.
fn sum(folded: &str, part: &str) -> u64 {
    let lines = folded.lines().filter(|line| line.contains(part));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}

#[test]
fn one_pprof_has_every_event_and_other_formats_get_a_file_for_each() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let flags = ["-e", "cpu", "-e", "off-cpu", "-o", "p.folded", "--", &program()?, "live", "400"];
    let recording = sandbox.start_recorder(&flags)?.finish()?;
    let types = ["samples/count", "cpu/nanoseconds", "offcpu_samples/count", "offcpu/nanoseconds"];
    ensure!(recording.profile.sample_types == types, "{:?}", recording.profile.sample_types);
    ensure!(recording.stderr.contains("event: off-cpu\nsamples: "), "{}", recording.stderr);
    for (event, function) in [("cpu", "step_0"), ("off-cpu", "nap")] {
        let written = fs::read_to_string(sandbox.path(&format!("p.{event}.folded")))?;
        let converted =
            sandbox.run(&[&cairn, "report", &recording.path, "-t", event, "--format", "folded"])?;
        ensure!(
            sum(&written, function) > 0 && converted == written,
            "{written}\nbecame\n{converted}"
        );
    }
    let top = go_tool(&sandbox, &["pprof", "-top", &recording.path])?.finish()?;
    ensure!(top.contains("Type: cpu") && top.contains("step_0"), "{top}");
    Ok(())
}

#[test]
fn the_standard_output_has_the_profile_and_nothing_of_the_command() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let pipeline =
        r#""$0" record -o - --format pprof -- sh -c "echo hello; $1 parse 200" | "$0" report -"#;
    let mut shell = sandbox.spawn(&["sh", "-c", pipeline, &cairn()?, &shop])?;
    let table = shell.finish()?;
    ensure!(table.lines().nth(2).is_some_and(|line| line.ends_with("parse_order")), "{table}");
    ensure!(shell.stderr()?.contains("hello\n"));
    Ok(())
}

#[test]
fn a_report_needs_no_root_and_filters_samples_and_frames() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, program()?);
    let script = "import zlib\ndef pack(): zlib.compress(bytes(range(256)) * 99999)\nfor _ in range(3): pack()";
    let command =
        r#""$0" rename 150; /usr/bin/python3 -c "$1"; head -c 99M /dev/urandom >/dev/null"#;
    let recording = sandbox.record(&["sh", "-c", command, &program, script])?;
    let (cairn, profile) = (sandbox.copy(&cairn()?, "cairn")?, &recording.profile);
    sandbox.run(&["chmod", "a+rX", ".", &recording.path])?;
    let report = |flags: &[&str]| {
        let start =
            ["setpriv", "--reuid=65534", &cairn, "report", &recording.path, "--format", "folded"];
        sandbox.run(&[&start, flags].concat())
    };
    ensure!(sum(&report(&["--process", "head"])?, "") == profile.of_process("head").count());
    let by_both = report(&["--thread", "left-1", "--thread", "left-2", "--function", "STEP_1"])?;
    let expected = profile.count_of(|it| it.label("thread") == "left-1" && it.has("step_1"));
    ensure!(expected > 0 && sum(&by_both, "") == expected, "{by_both}");

    let user = report(&["--frames", "user"])?;
    ensure!(
        report(&[])?.contains("_[k]")
            && !user.contains("_[k]")
            && sum(&user, "") == profile.count()
    );
    let own = report(&["--frames", "interpreter"])?;
    ensure!(
        sum(&own, "python3;<module> (<string>);pack ") > 0
            && sum(&own, "threads;[native code] ") > 0,
        "{own}"
    );
    ensure!(sum(&own, "") == profile.count() && !own.contains("deflate"), "{own}");
    let refusal = format!("{:#}", report(&["--from", "1s"]).unwrap_err());
    ensure!(refusal.contains("record with --timeline"), "{refusal}");
    Ok(())
}
