//! The programs that read what Cairn writes.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{patience, within};
use cairn_tests::process::Process;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{Workload, go_cache};

pub fn go_tool(sandbox: &Sandbox, arguments: &[&str]) -> Result<Process> {
    let mut command = sandbox.command(&["go", "tool"]);
    command.args(arguments).env("GOCACHE", go_cache()?).env("CGO_ENABLED", "0");
    command.env("PPROF_TMPDIR", sandbox.path("pprof"));
    Process::start(sandbox, command)
}

/// The first column of the line of pprof's report that mentions `text`.
fn own_value(report: &str, text: &str) -> Result<u64> {
    let line = report.lines().find(|line| line.contains(text));
    let value = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    value.with_context(|| format!("no figure for {text} in:\n{report}"))
}

#[test]
fn go_tool_pprof_reads_a_file_and_lists_its_source() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let program = Workload::new("lines.c").flags(&["-g"]).build()?;
    let recording = sandbox.record(&[&program, "300"])?;
    let pprof = |view| {
        go_tool(&sandbox, &["pprof", "-sample_index=samples", view, &recording.path])?.finish()
    };

    let own = recording.profile.count_of(|sample| sample.frames[0].function == "innermost");
    ensure!(own_value(&pprof("-top")?, " innermost")? == own);
    ensure!(own_value(&pprof("-list=innermost")?, "state * 1664525")? > 0);
    Ok(())
}

#[test]
fn go_tool_pprof_reads_the_live_endpoint() -> Result<()> {
    let sandbox = Sandbox::new()?;
    go_tool(&sandbox, &["-n", "pprof"])?.finish()?;
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let url = daemon.url("/debug/pprof/profile?seconds=1");
    let report = go_tool(&sandbox, &["pprof", "-sample_index=samples", "-top", &url])?.finish()?;
    ensure!(own_value(&report, " red_work")? > 0);
    Ok(())
}

#[test]
fn prometheus_scrapes_the_daemon_and_promtool_finds_nothing() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = actor("red").build()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let target = &daemon.address;
    let config = format!(
        "global: {{scrape_interval: 1s}}\n\
         scrape_configs: [{{job_name: cairn, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    let config = sandbox.write("prometheus.yaml", config)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let flags = ["--config.file", &config, "--web.listen-address", &address];
    let _prometheus =
        sandbox.spawn(&[&["prometheus", "--storage.tsdb.path=data"], &flags[..]].concat())?;
    sandbox.run(&[&red, "spin", "300"])?;

    let query = "cairn_profiled_cpu_seconds_total{service_name='red'}";
    within(patience(), || {
        let answer = http::get(&format!("http://{address}/api/v1/query?query={query}"))?.text()?;
        let json: serde_json::Value = serde_json::from_str(&answer)?;
        let value = json["data"]["result"][0]["value"][1].as_str().context(answer)?;
        ensure!(value.parse::<f64>()? > 0.0);
        Ok(())
    })?;

    let mut promtool = sandbox.spawn(&["promtool", "check", "metrics"])?;
    promtool.send(&daemon.text("/metrics")?)?;
    let findings = promtool.finish()? + &promtool.stderr()?;
    ensure!(findings.trim().is_empty(), "{findings}");
    Ok(())
}

/// The compiler finds a call by its distance from the line on which its caller starts.
#[test]
fn gos_compiler_finds_the_calls_in_a_profile() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let program = Workload::new("inliner.go").flags(&["-ldflags=-s -w"]).build()?;
    let cairn = cairn_tests::record::cairn()?;
    sandbox.run(&[&cairn, "record", "-F", "499", "-o", "default.pgo", "--", &program])?;
    go_tool(&sandbox, &["preprofile", "-i", "default.pgo", "-o", "calls"])?.finish()?;
    let calls = std::fs::read_to_string(sandbox.path("calls"))?;
    for call in ["main.main\nmain.relay\n3 ", "main.relay\nmain.grind\n2 "] {
        ensure!(calls.contains(call), "no {call:?} in:\n{calls}");
    }
    Ok(())
}

#[test]
fn pprof_finds_the_instructions_however_a_program_is_linked() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let cairn = cairn_tests::record::cairn()?;
    for flags in [
        "-pie",
        "-no-pie",
        "-static",
        "-pie -fuse-ld=lld",
        "-no-pie -fuse-ld=lld",
        "-no-pie -Wl,-z,noseparate-code",
    ] {
        let program = Workload::new("lines.c").flags(&Vec::from_iter(flags.split(' '))).build()?;
        sandbox.run(&[
            &cairn,
            "record",
            "-F",
            "499",
            "-o",
            "lines.pb.gz",
            "--",
            &program,
            "200",
        ])?;
        let arguments = ["pprof", "-disasm", "enclosing", &program, "lines.pb.gz"];
        let listing = go_tool(&sandbox, &arguments)?.finish()?;
        let is_timed =
            |line: &&str| line.split_whitespace().next().is_some_and(|it| it.ends_with("ms"));
        ensure!(
            listing.lines().filter(is_timed).any(|it| it.contains(": ")),
            "{flags}:\n{listing}"
        );
    }
    Ok(())
}
