//! The memory budget.

use anyhow::{Context, Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::Footprint;
use cairn_tests::pace::{eventually, frequency, patience, scaled, within};
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

const MIB: u64 = 1 << 20;

#[test]
fn it_sizes_the_maps_and_its_metric_agrees_with_proc() -> Result<()> {
    let in_the_kernel = |mebibytes: u64| {
        let (cgroup, sandbox) = (Cgroup::new()?, Sandbox::new()?);
        let config = format!("memory_budget: {mebibytes}MiB\nfrequency: 997\ninterval: 1s");
        let daemon = Daemon::metered(&sandbox, &cgroup, &config)?;
        ensure!(daemon.metrics()?.count("cairn_memory_budget_bytes")? <= mebibytes * MIB);
        daemon.profile(1)?;
        eventually(|| {
            let (used, held) =
                (daemon.metrics()?.count("cairn_memory_used_bytes")?, Footprint::of(&cgroup)?);
            let expected = held.bytes() - held.of_files;
            ensure!(used.abs_diff(expected) < expected / 5, "{used} bytes, and /proc has {held:?}");
            let allocated = daemon.metrics()?.count("cairn_memory_allocated_bytes")?;
            ensure!((MIB / 4..expected).contains(&allocated), "{allocated} of {expected} bytes");
            Ok(held.in_the_kernel())
        })
    };
    let (small, large) = (in_the_kernel(48)?, in_the_kernel(256)?);
    ensure!(small < 48 * MIB / 4 && large > 2 * small, "{small} and {large} bytes");
    Ok(())
}

/// Runs `shuffle` in one of its modes, until that pauses.
fn ensure_it_holds_beside(mode: &str, rounds: u64) -> Result<()> {
    let (cgroup, sandbox) = (Cgroup::new()?, Sandbox::new()?);
    let (shuffle, file) = (Workload::new("shuffle.c").build()?, sandbox.write("file", [0; 64])?);
    let daemon = Daemon::metered(&sandbox, &cgroup, "memory_budget: 64MiB")?;
    let rounds = scaled(rounds).to_string();
    let workload = sandbox.spawn(&[&shuffle, mode, &rounds, &file, &file, "fixed"])?;
    let mut peak = 0;
    within(3 * patience(), || {
        let held = Footprint::of(&cgroup)?;
        peak = peak.max(held.bytes() - held.of_files);
        workload.stdout()?.contains("paused").then_some(()).context("it is still mapping")
    })?;
    let records = daemon.metrics()?.count("cairn_tracking_records_total")?;
    let finding = format!("{mode}: {peak} bytes for {records} records");
    ensure!(peak < 64 * MIB * 105 / 100 && records > scaled(50_000), finding);
    // Memory is judged at the end of a round.
    daemon.profile(1)?;
    ensure!(daemon.metrics()?.count("cairn_memory_shedding")? == 0, "it sheds detail; {finding}");
    Ok(())
}

/// The model keeps a version for each change, until no sample can need it.
#[test]
fn it_holds_beside_a_process_that_keeps_replacing_its_code() -> Result<()> {
    ensure_it_holds_beside("again", 150)
}

/// None of them is too large by itself.
#[test]
fn it_holds_beside_many_processes_that_map_or_free_much_code() -> Result<()> {
    ensure_it_holds_beside("crowd", 500)?;
    ensure_it_holds_beside("jits", 350)
}

/// The agent starts each worker with `vfork`.
#[test]
fn a_footprint_counts_memory_that_a_child_has_borrowed_once() -> Result<()> {
    let (cgroup, sandbox, red) = (Cgroup::new()?, Sandbox::new()?, actor("red").build()?);
    let mut parent = sandbox.spawn(&cgroup.around(&[&red, "pause", "vfork", "99000", &red]))?;
    parent.await_pause()?;
    let alone = Footprint::of(&cgroup)?;
    parent.resume()?;
    eventually(|| (cgroup.processes()?.len() == 2).then_some(()).context("no child"))?;
    let both = Footprint::of(&cgroup)?;
    ensure!(both.bytes() < alone.bytes() * 3 / 2, "{both:?}, and {alone:?} alone");
    ensure!(both.descriptors == alone.descriptors, "{both:?}, and {alone:?} alone");
    Ok(())
}

#[test]
fn a_footprint_counts_a_heap_that_is_growing_once() -> Result<()> {
    let (cgroup, sandbox) = (Cgroup::new()?, Sandbox::new()?);
    let mut workload = sandbox.spawn(&cgroup.around(&[&Workload::new("heaps.c").build()?]))?;
    workload.await_pause()?;
    let at_rest = Footprint::of(&cgroup)?;
    workload.resume()?;
    for _ in 0..scaled(2000) {
        let growing = Footprint::of(&cgroup)?;
        ensure!(
            growing.bytes() < at_rest.bytes() + 2 * MIB,
            "{growing:?}, and {at_rest:?} at rest"
        );
    }
    Ok(())
}

#[test]
fn over_it_detail_goes_in_order_and_functions_keep_their_names() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let (red, green) =
        (actor("red").flags(&["-g"]).build()?, actor("green").flags(&["-g"]).build()?);
    let has_lines = |daemon: &Daemon, program: &str, colour: &str| {
        let _workload = sandbox.spawn(&[program, "spin", "99000"])?;
        let profile = daemon.profile(1)?.of_process(colour);
        profile.ensure_runs(colour)?;
        anyhow::Ok(profile.frames().any(|frame| frame.path() == program && frame.line != 0))
    };
    let daemon = Daemon::start(&sandbox, &[])?;
    ensure!(
        has_lines(&daemon, &red, "red")? && daemon.metrics()?.count("cairn_memory_shedding")? == 0
    );
    drop(daemon);

    // The rows alone take the whole budget.
    receiver.behave(Behaviour::Fail(503));
    let config = format!(
        "memory_budget: 48MiB\ninterval: 500ms\nfrequency: {}
limits: {{unwind_rows: 48MiB, history_memory: 512KiB}}\npyroscope: [{{url: '{}', queue_size: 64KiB}}]",
        frequency(),
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    eventually(|| {
        ensure!(daemon.metrics()?.count("cairn_memory_shedding")? == 4, "not all is shed");
        Ok(())
    })?;
    let log = daemon.process.stderr()?;
    let places =
        ["lines", "caches", "history", "queue"].map(|it| log.find(&format!("shedding {it}")));
    ensure!(places[0].is_some() && places.is_sorted(), "{log}");
    ensure!(!has_lines(&daemon, &green, "green")?, "lines are still read");

    sandbox.run(&[&Workload::new("maze.c").build()?, &scaled(10_000).to_string(), "100"])?;
    daemon.profile(1)?;
    eventually(|| {
        let metrics = daemon.metrics()?;
        ensure!(metrics.count("cairn_history_bytes")? <= 128 << 10, "the history is whole");
        ensure!(metrics.count("cairn_export_queue_bytes")? <= 8 << 10, "the queue is whole");
        ensure!(metrics.count(r#"cairn_samples_dropped_total{reason="queue_full"}"#)? > 0);
        Ok(())
    })
}
