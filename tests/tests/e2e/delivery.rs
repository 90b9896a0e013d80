//! Pushes to a server that is having a bad time, and of profiles that strain its limits.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{ClockCheck, eventually, rates_hold};
use cairn_tests::process::Process;
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use rustix::process::Signal;

const QUEUE_FULL: &str = r#"cairn_samples_dropped_total{reason="queue_full"}"#;

/// Waits until a metric has risen by `more`.
fn await_rise(daemon: &Daemon, selector: &str, more: u64) -> Result<()> {
    let goal = daemon.metrics()?.count(selector)? + more;
    let reached = eventually(|| match daemon.metrics() {
        Ok(metrics) => {
            let now = metrics.count(selector)?;
            ensure!(now >= goal, "{selector} is {now}, not {goal}");
            Ok(Ok(()))
        }
        Err(imbalance) => Ok(Err(imbalance)),
    });
    reached?
}

#[test]
fn nothing_is_lost_or_doubled_while_the_server_fails_in_every_way() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    // An emulated machine cannot catch up on five profiles a second.
    let (timeout, interval) = if rates_hold() { ("300ms", "200ms") } else { ("3s", "1s") };
    let server = format!("url: '{}', timeout: {timeout}, max_backoff: 200ms", receiver.url());
    let config = format!("interval: {interval}\nfrequency: 997\npyroscope: [{{{server}}}]");
    let mut workload = sandbox.spawn(&[&actor("red").build()?, "pause", "spin", "999000"])?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    let clock = ClockCheck::start()?;
    workload.resume()?;
    for (behaviour, outcome) in [
        (Behaviour::Fail(503), "server_error"),
        (Behaviour::Fail(429), "throttled"),
        (Behaviour::StoreThenFail(503), "server_error"),
        (Behaviour::Hang, "timeout"),
        (Behaviour::Reset, "connection_error"),
    ] {
        receiver.behave(behaviour);
        let failures = format!(r#"cairn_export_requests_total{{outcome="{outcome}"}}"#);
        await_rise(&daemon, &failures, 5)?;
    }
    workload.signal(Signal::STOP)?;
    ensure!(!receiver.stored()?.is_empty(), "no push was stored before it failed");

    receiver.behave(Behaviour::Accept);
    let accounts = daemon.settled_metrics()?.accounts()?;
    ensure!(accounts.dropped == 0, "{accounts:?}");
    daemon.stop()?;
    let delivered = receiver.service("red")?.cpu_time();
    clock.ensure_within_4_percent("delivered", delivered, workload.cpu_time()?)
}

#[test]
fn past_the_queues_limit_memory_is_flat_and_the_accounts_balance() -> Result<()> {
    const LIMIT: u64 = 1 << 20;
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    receiver.behave(Behaviour::Fail(503));
    // With these labels each profile holds 50 kB, so a queue with no limit would soon show.
    let labels = String::from_iter((0..25).map(|n| format!("l{n}: {}, ", "x".repeat(2000))));
    let (interval, frequency) = if rates_hold() { ("100ms", 997) } else { ("1s", 97) };
    let config = format!(
        "interval: {interval}\nfrequency: {frequency}\nlabels: {{{labels}}}\nlimits: {{history_memory: 64KiB}}\n\
         relabel_configs: [{{source_labels: [__process_pid__], target_label: pid}}]\n\
         pyroscope: [{{url: '{}', queue_size: {LIMIT}, max_backoff: 200ms}}]",
        receiver.url()
    );
    let red = actor("red").build()?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    let workloads = (0..8).map(|_| sandbox.spawn(&["nice", &red, "spin", "999000"]));
    let workloads = workloads.collect::<Result<Vec<_>>>()?;
    let resident = || daemon.metrics()?.count("process_resident_memory_bytes");

    await_rise(&daemon, QUEUE_FULL, 100)?;
    // Caches fill for the first seconds. Profiles that were kept would add over 1 MiB in every one.
    let resident_after_four_seconds = || {
        thread::sleep(Duration::from_secs(4));
        await_rise(&daemon, QUEUE_FULL, 100)?;
        resident()
    };
    let before = resident_after_four_seconds()?;
    let growth = resident_after_four_seconds()?.saturating_sub(before);
    eprintln!("memory grew by {growth} bytes");
    ensure!(growth < 2 * LIMIT, "memory grew by {growth} bytes");
    ensure!(daemon.metrics()?.count("cairn_export_queue_bytes")? <= LIMIT);

    drop(workloads);
    receiver.behave(Behaviour::Accept);
    let exported = daemon.settled_metrics()?.accounts()?.exported;
    ensure!(exported > 0 && receiver.profile()?.count() >= exported);
    daemon.stop()
}

#[test]
fn fifty_thousand_stacks_of_a_process_whose_name_is_not_utf8_arrive_whole() -> Result<()> {
    // A sampler at this rate would leave an emulated CPU no time for anything else.
    let (frequency, paths, microseconds, wanted) = match rates_hold() {
        true => (9973, "56000", "110", 50_000),
        false => (997, "2000", "2000", 1000),
    };
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = format!(
        "interval: 30m\nfrequency: {frequency}\nshutdown_timeout: 30s\nlimits: {{stack_ring: 16MiB}}\n\
         pyroscope: [url: '{}']",
        receiver.url()
    );
    let program = Path::new(&sandbox.path("")).join(OsStr::from_bytes(b"maze\xff\xfe"));
    std::fs::copy(Workload::new("maze.c").build()?, &program)?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    let mut command = Command::new(program);
    command.args([paths, microseconds]);
    Process::start(&sandbox, command)?.finish()?;
    daemon.profile(1)?;
    let accounts = daemon.metrics()?.accounts()?;
    daemon.stop()?;

    let delivered = receiver.profile()?.count();
    ensure!(accounts.dropped == 0 && delivered >= accounts.taken, "{delivered} of {accounts:?}");
    let maze = receiver.service("maze\u{fffd}\u{fffd}")?;
    let stacks = HashSet::<Vec<_>>::from_iter(
        maze.samples
            .iter()
            .map(|sample| sample.user_frames().map(|frame| &frame.function).collect()),
    );
    ensure!(stacks.len() >= wanted, "{} distinct stacks", stacks.len());
    Ok(())
}

/// The map of counts fills in under a second, which is sooner than the engine's timer or the ring
/// of stacks would wake it.
#[test]
fn a_round_ends_before_the_map_of_counts_is_full() -> Result<()> {
    let frequency = if rates_hold() { 997 } else { 97 };
    let sandbox = Sandbox::new()?;
    let config = format!(
        "interval: 30m\nfrequency: {frequency}\nlimits: {{stacks: 900, stack_ring: 16MiB}}"
    );
    let maze = Workload::new("maze.c").build()?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    sandbox.run(&[&maze, "4000", "1000"])?;
    daemon.profile(1)?;
    let accounts = daemon.metrics()?.accounts()?;
    ensure!(accounts.dropped == 0 && accounts.taken > 3 * frequency, "{accounts:?}");
    daemon.stop()
}
