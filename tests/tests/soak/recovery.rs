//! One hard thing at a time.

use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::{actor, swap};
use cairn_tests::daemon::{Daemon, INTERVAL};
use cairn_tests::footprint::{Footprint, mebibytes};
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{NO_FRAME_POINTERS, Workload};
use rustix::process::Signal;

#[test]
#[ignore = "takes over a minute"]
fn two_intervals_after_a_minutes_stop_profiles_are_right() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let swapper = swap("dlopen", 99_999, NO_FRAME_POINTERS)?;
    let _swapper = sandbox.spawn(&Vec::from_iter(swapper.iter().map(String::as_str)))?;
    daemon.profile(1)?;

    daemon.process.signal(Signal::STOP)?;
    thread::sleep(Duration::from_secs(59));
    // The rings are full by now, so the agent never hears of this one.
    let _blue = sandbox.spawn(&[&actor("blue").build()?, "spin", "999000"])?;
    thread::sleep(Duration::from_secs(1));
    daemon.process.signal(Signal::CONT)?;

    thread::sleep(2 * INTERVAL);
    let profile = daemon.profile(2)?;
    profile.of_process("blue").ensure_runs("blue")?;
    profile.of_process("swap").ensure_share("named rightly", 90, |it| it.runs_any_colour())?;
    ensure!(daemon.metrics()?.count("cairn_tracking_losses_total")? > 0);
    daemon.stop()?;
    receiver.profile()?.ensure_no_wrong_name()
}

#[test]
#[ignore = "takes the machine's CPUs"]
fn thousands_of_execs_a_second_overflow_the_rings_and_cost_only_their_own_names() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = sandbox.write("cairn.yaml", "limits: {tracking_ring: 8KiB, change_ring: 4KiB}")?;
    let daemon =
        Daemon::start(&sandbox, &["--config", &config, "--pyroscope-url", receiver.url()])?;
    let (spawn, red, green) =
        (Workload::new("spawn.c").build()?, actor("red").build()?, actor("green").build()?);
    let _blue = sandbox.spawn(&[&actor("blue").build()?, "spin", "999000"])?;
    let storm = || sandbox.spawn(&[&spawn, "plain", "3000", "0", &red, &green]);
    for mut storm in (0..8).map(|_| storm()).collect::<Result<Vec<_>>>()? {
        storm.finish()?;
    }
    thread::sleep(2 * INTERVAL);
    let _red = sandbox.spawn(&[&red, "spin", "999000"])?;
    daemon.profile(1)?.of_process("red").ensure_runs("red")?;
    let metrics = daemon.metrics()?;
    ensure!(metrics.count("cairn_tracking_losses_total")? > 0);
    ensure!(metrics.count("cairn_tracked_processes")? < 20, "the dead are still tracked");
    daemon.stop()?;
    receiver.profile()?.ensure_no_wrong_name()?;
    receiver.service("blue")?.ensure_runs("blue")
}

#[test]
#[ignore = "writes three gigabytes"]
fn a_gigabyte_of_dwarf_keeps_its_functions_names_within_the_budget() -> Result<()> {
    let (cgroup, sandbox) = (Cgroup::new()?, Sandbox::new()?);
    let red = sandbox.copy(&actor("red").flags(&["-g"]).build()?, "red")?;
    // A unit refers only to itself and to other sections, so copies of it are sound.
    sandbox.run(&["objcopy", "--dump-section", ".debug_info=unit", &red])?;
    let (unit, mut units) = (fs::read(sandbox.path("unit"))?, File::create(sandbox.path("units"))?);
    (0..=(1 << 30) / unit.len()).try_for_each(|_| units.write_all(&unit))?;
    sandbox.run(&["objcopy", "--update-section", ".debug_info=units", &red])?;

    let daemon = Daemon::metered(&sandbox, &cgroup, "frequency: 997")?;
    let budget = daemon.metrics()?.count("cairn_memory_budget_bytes")?;
    let _workload = sandbox.spawn(&[&red, "spin", "999000"])?;
    let (profile, peak) = thread::scope(|scope| {
        let (profile, mut peak) = (scope.spawn(|| daemon.profile(2)), 0);
        while !profile.is_finished() {
            let held = Footprint::of(&cgroup)?;
            peak = peak.max(held.bytes() - held.of_files);
            thread::sleep(Duration::from_millis(5));
        }
        anyhow::Ok((profile.join().map_err(|_| anyhow::anyhow!("it panicked"))??, peak))
    })?;
    eprintln!("peak: {:.0} MiB", mebibytes(peak));
    ensure!(peak < budget, "{peak} bytes, of {budget}");
    profile.of_process("red").ensure_runs("red")
}
