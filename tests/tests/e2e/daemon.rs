//! `cairn run`: its routes and its pushes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{ClockCheck, ensure_share, eventually, frequency};
use cairn_tests::process::Process;
use cairn_tests::profile::Profile;
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use rustix::process::Signal;

#[test]
fn with_no_arguments_it_listens_on_loopback() -> Result<()> {
    let sandbox = Sandbox::new()?;
    // In a network namespace of its own, the default port is free.
    let mut daemon = sandbox.spawn(&["unshare", "--net", &cairn()?, "run"])?;
    daemon.await_output(|daemon| {
        Ok(daemon.stderr()?.contains("listening on http://127.0.0.1:7420").then_some(()))
    })
}

#[test]
fn serves_probes_and_a_flame_graph_and_leaves_tracefs_unmounted() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = actor("red").build()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    daemon.text("/healthz")?;
    ensure!(http::request(&daemon.url("/no-such-route"))?.status() == 404);
    sandbox.run(&[&red, "spin", "300"])?;
    eventually(|| {
        let page = daemon.text("/flamegraph.svg")?;
        ensure!(page.contains("<svg") && page.contains("red_work"), "no flame graph of red");
        Ok(())
    })?;
    ensure!(daemon.metrics()?.accounts()?.exported > 0);
    ensure!(!sandbox.read("/proc/1/mounts")?.contains("tracefs"));
    daemon.stop()
}

#[test]
fn the_pprof_route_answers_as_scrapers_expect() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let response = http::get(&daemon.url("/debug/pprof/profile?seconds=1"))?;
    ensure!(response.headers()["content-type"] == "application/octet-stream");
    let bytes = response.bytes()?;
    ensure!(bytes.starts_with(b"\x1f\x8b"), "not gzip");
    let profile = Profile::decode(&bytes)?;
    ensure!(profile.sample_types == ["samples/count", "cpu/nanoseconds"]);
    ensure!(profile.duration > Duration::from_millis(900), "{:?}", profile.duration);
    profile.of_process("red").ensure_runs("red")
}

#[test]
fn concurrent_requests_take_no_samples_from_one_another_or_from_the_push() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let mut workload = sandbox.spawn(&[&actor("red").build()?, "pause", "spin", "99000"])?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let clock = ClockCheck::start()?;
    workload.resume()?;

    let request = || -> Result<()> {
        let (began, before) = (Instant::now(), workload.cpu_time()?);
        let profile = daemon.profile(2)?;
        let (used, covered) = (workload.cpu_time()? - before, profile.duration);
        ensure!(covered >= Duration::from_secs(2), "the answer covers only {covered:?}");
        // The clock also runs before the first round, and while the answer is prepared.
        let expected = used.mul_f64(covered.div_duration_f64(began.elapsed()));
        let times = [profile.of_process("red").cpu_time(), expected];
        let [found, expected] = times.map(|time| time.as_millis() as u64);
        ensure_share("milliseconds in one answer", found, expected, 80)
    };
    thread::scope(|scope| {
        let requests = [(); 3].map(|()| scope.spawn(request));
        requests.into_iter().try_for_each(|one| one.join().map_err(|_| anyhow!("a panic"))?)
    })?;
    workload.signal(Signal::STOP)?;
    daemon.stop()?;
    clock.ensure_within_4_percent(
        "pushed",
        receiver.service("red")?.cpu_time(),
        workload.cpu_time()?,
    )
}

#[test]
fn only_a_later_second_signal_cuts_the_flush_short() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    receiver.behave(Behaviour::Hang);
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "999000"])?;
    let config = format!("shutdown_timeout: 4s\npyroscope: [url: '{}']", receiver.url());
    for (pause, code) in [(20, 0), (1500, 1)] {
        let mut daemon = Daemon::configured(&sandbox, &config)?;
        daemon.profile(1)?;
        daemon.process.signal(Signal::TERM)?;
        thread::sleep(Duration::from_millis(pause));
        daemon.process.signal(Signal::TERM)?;
        ensure!(daemon.process.wait()?.code() == Some(code), "{}", daemon.process.stderr()?);
    }
    Ok(())
}

#[test]
fn sigterm_flushes_a_push_that_pyroscope_takes_for_cpu_time() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let mut workload =
        sandbox.spawn(&[&actor("red").build()?, "pause", "spin", "1000", "pause"])?;
    let mut command = sandbox.command(&[&cairn()?, "run", "--listen", "127.0.0.1:0", "-F", "997"]);
    command.args(["--interval", "5m", "--pyroscope-url", receiver.url()]);
    let daemon = Daemon::from_command(&sandbox, command)?;
    let clock = ClockCheck::start()?;
    workload.resume()?;
    workload.await_pause()?;
    daemon.stop()?;

    clock.ensure_within_4_percent(
        "pushed",
        receiver.service("red")?.cpu_time(),
        workload.cpu_time()?,
    )?;
    for stored in receiver.stored()? {
        ensure!(stored.labels["__name__"] == "process_cpu", "{:?}", stored.labels);
        let profile = stored.profile;
        ensure!(profile.sample_types.last().context("no type")? == "cpu/nanoseconds");
        ensure!(profile.period_type.as_deref() == Some("cpu/nanoseconds"));
        let weighed = |count| count * profile.period;
        ensure!(profile.samples.iter().all(|sample| sample.weight == weighed(sample.count)));
    }
    Ok(())
}

#[test]
fn a_hostile_process_name_stays_text() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let program =
        std::path::Path::new(&sandbox.path("")).join(OsStr::from_bytes(b"<blink>\"\n\\\xff;"));
    fs::copy(actor("red").build()?, &program)?;
    let mut command = std::process::Command::new(program);
    command.args(["spin", "300"]);
    Process::start(&sandbox, command)?.finish()?;

    daemon.settled_metrics()?;
    let page = daemon.text("/flamegraph.svg")?;
    ensure!(page.contains("blink") && !page.contains("<blink"), "{page}");
    daemon.stop()?;
    let pushed = receiver.profile()?;
    pushed.only(|sample| sample.label("service_name").contains("blink")).ensure_runs("red")
}

#[test]
fn metrics_cover_the_agent_and_have_no_series_for_each_process() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = sandbox.write("cairn.yaml", "limits: {services: 3}")?;
    let daemon = Daemon::start(&sandbox, &["--config", &config])?;
    for number in 0..8 {
        let program = sandbox.copy(&actor("red").build()?, &format!("service-{number}"))?;
        sandbox.run(&[&program, "spin", "50"])?;
    }
    let metrics = daemon.settled_metrics()?;
    let services = metrics.named("cairn_profiled_cpu_seconds_total").count();
    ensure!(services <= 4, "{services} series");
    for positive in [
        "cairn_profiled_cpu_seconds_total{service_name=\"other\"}",
        "cairn_tracking_records_total",
        "process_resident_memory_bytes",
    ] {
        ensure!(metrics.sum(positive)? > 0.0, "{positive} is zero");
    }
    metrics.sum("process_cpu_seconds_total")?;
    let labels = BTreeSet::from_iter(metrics.0.iter().flat_map(|series| series.labels.keys()));
    let per_process = ["pid", "tid", "process", "comm"];
    ensure!(!labels.iter().any(|label| per_process.contains(&label.as_str())), "{labels:?}");
    let fills = Vec::from_iter(metrics.named("cairn_fill_ratio").map(|series| series.value));
    ensure!(fills.len() >= 6 && fills.iter().all(|fill| (0.0..=1.0).contains(fill)), "{fills:?}");
    Ok(())
}

#[test]
fn the_sampler_does_not_send_a_known_stack_again() -> Result<()> {
    /// The workload has 200 frames.
    const STACK_BYTES: u64 = 200 * 8;
    let (cgroup, sandbox, tower) = (Cgroup::new()?, Sandbox::new()?, Workload::new("tower.c"));
    let config = format!("cgroup: {}\ninterval: 500ms\nfrequency: {}", cgroup.path, frequency());
    let daemon = Daemon::configured(&sandbox, &config)?;
    let _workload = sandbox.spawn(&cgroup.around(&[&tower.build()?, "100", "1000", "9000"]))?;
    let read = || {
        let metrics = daemon.metrics()?;
        let bytes = metrics.count(r#"cairn_kernel_read_bytes_total{source="stacks"}"#)?;
        anyhow::Ok((metrics.count("cairn_reused_stacks_total")?, bytes))
    };
    let after = |reused| {
        eventually(|| Some(read()?).filter(|now| now.0 > reused).context("few stacks are reused"))
    };
    let first = after(300)?;
    let last = after(first.0 + 300)?;
    let (reused, sent) = (last.0 - first.0, (last.1 - first.1) / STACK_BYTES);
    eprintln!("{sent} stacks were sent while {reused} were reused");
    // Those that are sent are the rare ones, with the kernel's frames.
    ensure!(sent < reused, "{sent} stacks were sent while {reused} were reused");
    Ok(())
}

#[test]
fn a_stack_that_an_earlier_round_had_is_not_symbolized_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    eventually(|| {
        ensure!(daemon.metrics()?.count("cairn_reused_stacks_total")? > 0, "no stack is reused");
        Ok(())
    })?;
    daemon.profile(1)?.of_process("red").ensure_runs("red")
}
