//! Every sample is accounted for, also when maps and rings overflow.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::swap;
use cairn_tests::daemon::{Daemon, INTERVAL};
use cairn_tests::metrics::{Accounts, Metrics};
use cairn_tests::pace::{ClockCheck, eventually, frequency, high_frequency, rates_hold};
use cairn_tests::process::{Process, reported};
use cairn_tests::profile::Sample;
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{FRAME_POINTERS, Workload};
use rustix::process::Signal;

/// A daemon that profiles one cgroup and pushes to a receiver.
struct Node {
    daemon: Daemon,
    receiver: Receiver,
    clock: ClockCheck,
    sandbox: Sandbox,
    cgroup: Cgroup,
}

impl Node {
    fn start(limits: &str) -> Result<Self> {
        let (cgroup, sandbox, receiver) = (Cgroup::new()?, Sandbox::new()?, Receiver::start()?);
        let url = receiver.url();
        let config = format!("limits: {{{limits}}}\npyroscope: [{{url: '{url}', timeout: 2s}}]");
        let config = sandbox.write("cairn.yaml", config)?;
        let daemon = Daemon::start(&sandbox, &["--config", &config, "--cgroup", &cgroup.path])?;
        let clock = ClockCheck::start()?;
        Ok(Self { daemon, receiver, clock, sandbox, cgroup })
    }

    fn spawn(&self, words: &[impl AsRef<str>]) -> Result<Process> {
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        self.sandbox.spawn(&self.cgroup.around(&words))
    }

    /// Uses CPU time in 4,096 distinct stacks.
    fn run_branches(&self, milliseconds: &str) -> Result<()> {
        let frames = frames()?;
        self.spawn(&[&frames, "branches", milliseconds, "12"])?.finish()?;
        Ok(())
    }

    /// Once the workloads are quiet, holds each term of the accounts against its own witness.
    fn audit(&self) -> Result<(Accounts, Metrics)> {
        let metrics = self.daemon.settled_metrics()?;
        let accounts = metrics.accounts()?;
        let received = self.receiver.profile()?.count();
        ensure!(accounts.exported == received, "{accounts:?}, but {received} were received");
        let taken = Duration::from_secs(accounts.taken) / frequency();
        self.clock.ensure_within_4_percent("taken", taken, self.cgroup.cpu_time()?)?;
        Ok((accounts, metrics))
    }
}

fn frames() -> Result<String> {
    Workload::new("frames.c").flags(FRAME_POINTERS).build()
}

/// Faults on fresh pages make some of a fast clock's ticks late.
#[test]
fn a_late_sample_weighs_one_period_like_any_other() -> Result<()> {
    let script = "import time
while time.process_time() < 2: kept = [bytes(range(256)) * 9999 for _ in range(9)]";
    let command = ["/usr/bin/python3", "-c", script];
    let profile = Sandbox::new()?.record_at(high_frequency(), &command)?.profile;
    let uneven = profile.only(|it| it.weight != it.count * profile.period);
    ensure!(profile.count() > 0 && uneven.count() == 0, "{uneven}");
    Ok(())
}

#[test]
fn thousands_of_stacks_add_up_to_the_cpu_clock_in_a_recording() -> Result<()> {
    let (frames, clock) = (frames()?, ClockCheck::start()?);
    let recording = Sandbox::new()?.record(&[&frames, "branches", "3000", "13"])?;
    let used = Duration::from_micros(reported(&recording.stdout, "cpu_us")?);
    clock.ensure_within_4_percent("profiled", recording.profile.cpu_time(), used)?;

    let stacks = recording.profile.samples.iter().map(Sample::folded);
    let distinct = std::collections::BTreeSet::from_iter(stacks).len();
    ensure!(!rates_hold() || distinct > 2000, "only {distinct} stacks");
    let accounts = recording.metrics.accounts()?;
    ensure!(accounts.taken == recording.profile.count(), "{accounts:?}");
    Ok(())
}

#[test]
fn thousands_of_stacks_add_up_to_the_cpu_clock_in_pushes_and_metrics() -> Result<()> {
    let node = Node::start("")?;
    node.run_branches("3000")?;
    let (accounts, metrics) = node.audit()?;
    ensure!(accounts.dropped == 0, "{accounts:?}");
    let used = node.cgroup.cpu_time()?;
    let pushed = node.receiver.service("frames")?.cpu_time();
    node.clock.ensure_within_4_percent("pushed", pushed, used)?;
    let metric = metrics.sum("cairn_profiled_cpu_seconds_total{service_name=\"frames\"}")?;
    node.clock.ensure_within_4_percent("in the metric", Duration::from_secs_f64(metric), used)
}

#[test]
fn bytes_from_the_kernel_do_not_grow_with_the_sample_count() -> Result<()> {
    let (sandbox, frames) = (Sandbox::new()?, frames()?);
    let config = sandbox.write("cairn.yaml", "interval: 5m")?;
    let command = ["-F", "997", "--config", &config, "--", &frames, "deep", "3000", "100"];
    let Recording { profile, metrics, .. } = sandbox.start_recorder(&command)?.finish()?;
    let bytes = metrics.count("cairn_kernel_read_bytes_total{source=\"stacks\"}")?
        + metrics.count("cairn_kernel_read_bytes_total{source=\"counts\"}")?;
    let cold = metrics.count("cairn_cold_samples_total")?;
    let (samples, stacks) = (profile.count(), profile.samples.len() as u64);
    eprintln!("{samples} samples, {cold} of them cold, in {stacks} stacks: {bytes} bytes");
    // A stack of a hundred frames takes a kibibyte. Each is sent once, or again after a start-up
    // change to the address space.
    ensure!(bytes > 0 && bytes < stacks * 4096, "{bytes} bytes for {stacks} stacks");
    if rates_hold() {
        ensure!(stacks * 25 < samples, "{stacks} stacks are not few");
        ensure!(cold * 10 < samples, "{cold} of {samples} samples were cold");
    }
    Ok(())
}

#[test]
fn balance_when_the_map_of_counts_overflows() -> Result<()> {
    let node = Node::start("stacks: 8")?;
    // With so small a map, every few samples wake the agent. On the workload's CPU it would run just
    // after a tick, and so take time from the workload's clock without taking any of its samples.
    node.sandbox.run(&["taskset", "--all-tasks", "--pid", "1", node.daemon.process.pid()])?;
    let frames = frames()?;
    let branches = |time| node.spawn(&["taskset", "2", &frames, "branches", time, "12"]);
    branches("1200")?.finish()?;
    // An agent that keeps up ends each round before the map is full.
    let mut workload = branches("1500")?;
    thread::sleep(Duration::from_millis(300));
    node.daemon.process.signal(Signal::STOP)?;
    workload.finish()?;
    node.daemon.process.signal(Signal::CONT)?;
    let (accounts, metrics) = node.audit()?;
    let full = metrics.count("cairn_samples_dropped_total{reason=\"counts_full\"}")?;
    ensure!(full > 0 && accounts.exported > 0, "{accounts:?}");
    Ok(())
}

#[test]
fn balance_when_every_ring_overflows() -> Result<()> {
    let node = Node::start(
        "processes: 2, tracking_ring: 8KiB, change_ring: 4KiB, stack_ring: 4KiB, cold_ring: 4KiB, \
         unwind_rows: 64KiB",
    )?;
    let swapper = swap("dlopen", 150, FRAME_POINTERS)?;
    node.run_branches("300")?;
    node.daemon.process.signal(Signal::STOP)?;
    node.run_branches("600")?;
    node.spawn(&swapper)?.finish()?;
    node.daemon.process.signal(Signal::CONT)?;
    node.spawn(&swapper)?.finish()?;
    let (accounts, metrics) = node.audit()?;
    ensure!(accounts.dropped > 0 && accounts.exported > 0, "{accounts:?}");
    ensure!(metrics.count("cairn_tracking_losses_total")? > 0);
    node.receiver.profile()?.ensure_no_wrong_name()
}

#[test]
fn balance_while_the_receiver_fails() -> Result<()> {
    use Behaviour::{Accept, Fail, Hang, Reset, StoreThenFail};
    let node = Node::start("")?;
    node.receiver.script([
        Fail(503),
        Accept,
        Fail(429),
        Accept,
        Reset,
        StoreThenFail(503),
        Accept,
        Hang,
    ]);
    let frames = frames()?;
    let workload = node.spawn(&[&frames, "deep", "99000", "1"])?;
    eventually(|| {
        node.daemon.metrics()?;
        ensure!(node.receiver.requests() > 8, "the script has not run out");
        Ok(())
    })?;
    drop(workload);
    let (accounts, _) = node.audit()?;
    ensure!(accounts.dropped == 0, "{accounts:?}");
    Ok(())
}

#[test]
fn a_profile_that_is_refused_for_good_is_a_counted_drop() -> Result<()> {
    let node = Node::start("")?;
    node.receiver.behave(Behaviour::Fail(400));
    node.run_branches("1000")?;
    eventually(|| {
        ensure!(node.daemon.metrics()?.accounts()?.dropped > 0, "nothing has been refused yet");
        Ok(())
    })?;
    node.receiver.behave(Behaviour::Accept);
    let (accounts, _) = node.audit()?;
    ensure!(accounts.dropped > 0, "{accounts:?}");
    Ok(())
}

#[test]
fn after_a_ring_loss_no_name_is_wrong_and_names_return_within_two_intervals() -> Result<()> {
    let node = Node::start("tracking_ring: 8KiB, change_ring: 4KiB")?;
    let mut workload = node.spawn(&swap("in-a-gap", 600, FRAME_POINTERS)?)?;
    workload.await_pause()?;
    node.daemon.process.signal(Signal::STOP)?;
    workload.resume()?;
    workload.resume()?;
    node.daemon.process.signal(Signal::CONT)?;

    thread::sleep(INTERVAL * if rates_hold() { 2 } else { 6 });
    let recovered = node.daemon.profile(1)?;
    recovered.ensure_runs("green")?;
    drop(workload);
    let (_, metrics) = node.audit()?;
    ensure!(metrics.count("cairn_tracking_losses_total")? > 0);
    ensure!(metrics.count("cairn_proc_snapshots_total{reason=\"recovery\"}")? > 0);
    node.receiver.profile()?.ensure_no_wrong_name()
}

#[test]
fn samples_over_the_cold_budget_still_count() -> Result<()> {
    let (sandbox, frames, clock) = (Sandbox::new()?, frames()?, ClockCheck::start()?);
    let config = sandbox.write("cairn.yaml", "limits: {cold_budget: 0}")?;
    let hertz = frequency().to_string();
    let arguments = ["-F", &hertz, "--config", &config, "--", &frames, "deep", "1000", "5"];
    let recording = sandbox.start_recorder(&arguments)?.finish()?;
    let used = Duration::from_micros(reported(&recording.stdout, "cpu_us")?);
    clock.ensure_within_4_percent("profiled", recording.profile.cpu_time(), used)?;
    let marked = recording.profile.count_of(|sample| sample.root() == "[truncated: cold_budget]");
    let counted =
        recording.metrics.count("cairn_truncated_samples_total{reason=\"cold_budget\"}")?;
    ensure!(marked > 0 && marked == counted, "{marked} are marked and {counted} counted");
    Ok(())
}

#[test]
fn samples_that_the_kernel_skips_are_counted() -> Result<()> {
    let (blocker, clock) = (Workload::new("blocker.c").build()?, ClockCheck::start()?);
    // A gap is put down to the task that runs at its end, so this one must keep its CPU.
    let command = ["nice", "-n", "-20", &blocker, "3000"];
    let Recording { metrics, stdout, stderr, .. } = Sandbox::new()?.record(&command)?;
    let (taken, skipped) =
        (metrics.accounts()?.taken, metrics.count("cairn_samples_skipped_total")?);
    ensure!(skipped * 10 > taken, "{skipped} were skipped and {taken} taken");
    ensure!(stderr.contains(&format!("\nskipped: {skipped} ")), "{stderr}");
    let used = Duration::from_micros(reported(&stdout, "cpu_us")?);
    clock.ensure_within_4_percent("due", Duration::from_secs(taken + skipped) / frequency(), used)
}

#[test]
fn an_idle_cpu_skips_no_samples() -> Result<()> {
    let script = "for turn in 1 2 3 4 5 6 7 8 9 10; do sleep 0.1; \"$0\" deep 5 1; done";
    let clock = ClockCheck::start()?;
    let metrics = Sandbox::new()?.record(&["sh", "-c", script, &frames()?])?.metrics;
    let skipped = Duration::from_secs(metrics.count("cairn_samples_skipped_total")?) / frequency();
    clock.ensure_at_most("skipped", skipped, Duration::from_millis(30))
}

/// Copying a stack with holes makes page faults, and their tracepoint interrupts the sampler.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_sample_that_interrupts_another_is_a_counted_drop() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "interval: 1s\nevents: [off-cpu, 'exceptions:page_fault_kernel']";
    let (frames, receiver) = (frames()?, Receiver::start()?);
    let config = format!("{config}\npyroscope: [url: '{}']", receiver.url());
    let daemon = Daemon::configured(&sandbox, &config)?;
    eventually(|| {
        sandbox.run(&[&frames, "holes", "100"])?;
        let busy =
            daemon.metrics()?.count("cairn_samples_dropped_total{reason=\"sampler_busy\"}")?;
        ensure!(busy > 0, "no sample found the sampler busy");
        Ok(())
    })
}

#[test]
fn the_kernel_says_when_it_has_no_room_for_a_process() -> Result<()> {
    let node = Node::start("processes: 1")?;
    node.spawn(&["sh", "-c", "sleep 0.1 & sleep 0.1 & wait"])?.finish()?;
    eventually(|| {
        let log = node.daemon.process.stderr()?;
        ensure!(log.matches("raise limits.processes").count() == 1, "{log}");
        Ok(())
    })
}
