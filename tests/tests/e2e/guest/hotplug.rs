//! CPUs that go and come.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::eventually;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use rustix::process::Signal;

use super::Guest;

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

fn await_sampled_cpus(daemon: &Daemon, expected: u64) -> Result<()> {
    eventually(|| {
        let sampled = daemon.metrics()?.count("cairn_sampled_cpus")?;
        ensure!(sampled == expected, "{sampled} CPUs are sampled");
        daemon.text("/readyz").map(drop)
    })
}

/// The program is mapped on that CPU too, so its names need that CPU's tracking records.
fn spin_on(sandbox: &Sandbox, cpu: &str, colour: &str) -> Result<()> {
    let program = actor(colour).build()?;
    sandbox.run(&["taskset", "--cpu-list", cpu, &program, "spin", "500"])?;
    Ok(())
}

fn ensure_named(daemon: Daemon, receiver: &Receiver, colours: &[&str]) -> Result<()> {
    let accounts = daemon.settled_metrics()?.accounts()?;
    ensure!(accounts.dropped == 0, "{accounts:?}");
    daemon.stop()?;
    let all = receiver.profile()?;
    let services =
        BTreeSet::from_iter(all.samples.iter().map(|sample| sample.label("service_name")));
    (colours.iter())
        .try_for_each(|colour| receiver.service(colour)?.ensure_runs(colour))
        .with_context(|| format!("the services are {services:?}"))
}

#[test]
#[ignore = "takes a CPU offline, so it needs a guest"]
fn a_cpu_that_goes_offline_and_comes_back_is_sampled_again() -> Result<()> {
    let (guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    await_sampled_cpus(&daemon, 2)?;
    let offline = guest.set(SECOND_CPU, "0")?;
    await_sampled_cpus(&daemon, 1)?;
    spin_on(&sandbox, "0", "red")?;
    drop(offline);
    await_sampled_cpus(&daemon, 2)?;
    spin_on(&sandbox, "1", "green")?;
    ensure_named(daemon, &receiver, &["red", "green"])
}

#[test]
#[ignore = "takes a CPU offline, so it needs a guest"]
fn a_cpu_that_is_offline_at_the_start_is_sampled_once_it_comes() -> Result<()> {
    let (guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let offline = guest.set(SECOND_CPU, "0")?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    await_sampled_cpus(&daemon, 1)?;
    drop(offline);
    await_sampled_cpus(&daemon, 2)?;
    spin_on(&sandbox, "1", "green")?;
    ensure_named(daemon, &receiver, &["green"])
}

#[test]
#[ignore = "takes a CPU offline, so it needs a guest"]
fn cpus_that_are_numbered_with_a_gap_are_all_sampled() -> Result<()> {
    let (guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let _third = guest.set("/sys/devices/system/cpu/cpu2/online", "1")?;
    let _offline = guest.set(SECOND_CPU, "0")?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    await_sampled_cpus(&daemon, 2)?;
    spin_on(&sandbox, "0", "red")?;
    spin_on(&sandbox, "2", "green")?;
    ensure_named(daemon, &receiver, &["red", "green"])
}

#[test]
#[ignore = "takes a CPU offline, so it needs a guest"]
fn a_cpu_that_went_and_came_while_the_agent_was_stopped_is_sampled_again() -> Result<()> {
    let (guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    daemon.process.signal(Signal::STOP)?;
    drop(guest.set(SECOND_CPU, "0")?);
    let green = actor("green").build()?;
    let mut workload = sandbox.spawn(&["taskset", "-c", "1", &green, "pause", "spin", "500"])?;
    workload.await_pause()?;
    daemon.process.signal(Signal::CONT)?;
    daemon.profile(1)?;
    workload.resume()?;
    workload.finish()?;
    ensure_named(daemon, &receiver, &["green"])
}

#[test]
#[ignore = "takes a CPU offline, so it needs a guest"]
fn mapping_calls_are_seen_after_the_cpu_that_attached_their_hooks_has_gone() -> Result<()> {
    let (guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let mut command = sandbox.command(&["taskset", "-c", "1", &cairn_tests::record::cairn()?]);
    command.args(["run", "--listen=127.0.0.1:0", "--interval=1s", "-F", "997"]);
    command.args(["--pyroscope-url", receiver.url()]);
    let daemon = Daemon::from_command(&sandbox, command)?;
    let _offline = guest.set(SECOND_CPU, "0")?;
    await_sampled_cpus(&daemon, 1)?;
    let swap = cairn_tests::colours::swap("dlopen", 12, &[])?;
    sandbox.run(&Vec::from_iter(swap.iter().map(String::as_str)))?;
    daemon.profile(1)?;
    let unmaps = (daemon.metrics()?).count(r#"cairn_tracking_records_total{type="unmap"}"#)?;
    ensure!(unmaps >= 11, "{unmaps} unmaps");
    daemon.stop()?;
    receiver.service("swap")?.ensure_no_wrong_name()
}
