//! Bad files cost only their own detail, and the agent holds on to nothing.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::{Daemon, INTERVAL};
use cairn_tests::pace::{eventually, patience, rates_hold, within};
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

/// The PIDs of the daemon's children.
fn workers(sandbox: &Sandbox, daemon: &Daemon) -> Result<Vec<String>> {
    let parent = format!("\nPPid:\t{}\n", daemon.process.pid());
    let mut workers = Vec::new();
    for entry in fs::read_dir(sandbox.outside("/proc"))? {
        let pid = entry?.file_name().to_string_lossy().into_owned();
        let status = sandbox.read(&format!("/proc/{pid}/status"));
        if status.is_ok_and(|status| status.contains(&parent)) {
            workers.push(pid);
        }
    }
    ensure!(!workers.is_empty(), "the daemon has no worker");
    Ok(workers)
}

fn ensure_confined(sandbox: &Sandbox, pid: &str) -> Result<()> {
    let status = sandbox.read(&format!("/proc/{pid}/status"))?;
    for set in ["CapEff", "CapPrm"] {
        ensure!(status.contains(&format!("{set}:\t0000000000000000")), "{status}");
    }
    let limits = sandbox.read(&format!("/proc/{pid}/limits"))?;
    let memory =
        |line: &&str| line.starts_with("Max data size") || line.starts_with("Max address space");
    ensure!(limits.lines().filter(memory).any(|line| !line.contains("unlimited")), "{limits}");
    Ok(())
}

#[test]
fn parsers_are_confined_and_workers_are_replaced_when_killed() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let (red, green) = (actor("red").build()?, actor("green").build()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    sandbox.run(&[&red, "spin", "200"])?;
    daemon.profile(1)?;
    let mut parsers = 0;
    for worker in workers(&sandbox, &daemon)? {
        let status = sandbox.read(&format!("/proc/{worker}/status"))?;
        // The opener may open any file, and parses none.
        if !status.starts_with("Name:\tcairn-opener") {
            ensure_confined(&sandbox, &worker)?;
            parsers += 1;
        }
        sandbox.run(&["sh", "-c", r#"kill -KILL "$0""#, &worker])?;
    }
    ensure!(parsers > 0, "no worker parses files");
    sandbox.run(&[&green, "spin", "1000"])?;
    daemon.profile(1)?;
    ensure!(daemon.metrics()?.count("cairn_worker_restarts_total")? > 0);
    daemon.stop()?;
    receiver.service("green")?.ensure_runs("green")
}

#[test]
fn a_library_truncated_while_in_use() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut command = cairn_tests::colours::swap("map-fixed", 300, &["-g"])?;
    command[3] = sandbox.copy(&command[3], "libred.so")?;
    let library = OpenOptions::new().write(true).open(&command[3])?;
    let mut recorder = sandbox.start_recording(
        &[&["sh", "-c", r#"echo paused; exec "$@""#, "sh"].map(String::from), &command[..]]
            .concat(),
    )?;
    recorder.process.await_pause()?;
    // The code stays, so the workload lives. Symbols, unwind rules and DWARF go, page by page.
    for pages in (2..library.metadata()?.len().div_ceil(4096)).rev() {
        std::thread::sleep(INTERVAL / 50);
        library.set_len(pages * 4096)?;
    }
    let recording = recorder.finish()?;
    recording.metrics.accounts()?;
    recording.profile.ensure_no_wrong_name()?;
    recording.profile.ensure_share("the other library", 40, |sample| sample.runs("green"))
}

#[test]
fn a_corrupt_file_is_counted_and_not_retried_in_a_loop() -> Result<()> {
    const FAILURES: &str = "cairn_file_failures_total";
    let sandbox = Sandbox::new()?;
    let red = sandbox.copy(&actor("red").build()?, "red")?;
    let green = actor("green").build()?;
    // The kernel runs a program whatever its e_shoff says.
    OpenOptions::new().write(true).open(&red)?.write_all_at(&[0x7f; 8], 0x28)?;
    let script = r#""$0" spin 1000; "$1" spin 300"#;
    let config = sandbox.write("cairn.yaml", "interval: 1s")?;
    let arguments = ["-F", "997", "--config", &config, "--", "sh", "-c", script, &red, &green];
    let recording = sandbox.start_recorder(&arguments)?.finish()?;
    let profile = recording.profile;
    profile.ensure_no_wrong_name()?;
    profile.of_process("green").ensure_runs("green")?;
    profile.of_process("red").ensure_share("placed in their file", 90, |sample| {
        sample.user_frames().next().is_some_and(|leaf| leaf.path() == red)
    })?;
    let failures = recording.metrics.count(FAILURES)?;
    ensure!((1..10).contains(&failures), "{failures} failures");
    Ok(())
}

#[test]
fn a_file_system_can_be_unmounted_two_intervals_after_its_last_process() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    sandbox.run(&["sh", "-ec", "mkdir volume; mount -t tmpfs none volume"])?;
    let red = sandbox.copy(&actor("red").flags(&["-g"]).build()?, "volume/red")?;
    sandbox.run(&[&red, "spin", "300"])?;
    // The extra half covers the time that one attempt takes.
    let limit = if rates_hold() { INTERVAL.mul_f64(2.5) } else { patience() };
    within(limit, || sandbox.run(&["umount", "volume"]))?;
    daemon.stop()?;
    receiver.service("red")?.ensure_runs("red")
}

#[test]
fn descriptors_stay_within_their_limit_while_many_binaries_pass() -> Result<()> {
    const LIMIT: usize = 16;
    let sandbox = Sandbox::new()?;
    let (red, spawn) = (actor("red").build()?, Workload::new("spawn.c").build()?);
    let mut command = vec![spawn, "plain".into(), "300".into(), "3".into()];
    for number in 0..300 {
        command.push(sandbox.path(&format!("copy-{number}")));
        fs::copy(&red, &command[command.len() - 1])?;
    }
    let config = sandbox.write("cairn.yaml", format!("symbols: {{open_files: {LIMIT}}}"))?;
    let daemon = Daemon::start(&sandbox, &["--config", &config])?;
    let copies_open = || -> Result<usize> {
        let folder = sandbox.outside(&format!("/proc/{}/fd", daemon.process.pid()));
        let targets = fs::read_dir(folder)?.flatten().flat_map(|entry| fs::read_link(entry.path()));
        Ok(targets.filter(|path| path.to_string_lossy().contains("/copy-")).count())
    };
    sandbox.run(&Vec::from_iter(command.iter().map(String::as_str)))?;
    let open = copies_open()?;
    ensure!((1..=LIMIT).contains(&open), "{open} are open");
    eventually(|| {
        ensure!(copies_open()? == 0, "some are still open");
        Ok(())
    })
}

#[test]
fn idle_processes_make_room_for_new_programs() -> Result<()> {
    const LIMIT: u64 = 8;
    let sandbox = Sandbox::new()?;
    let config = sandbox.write("cairn.yaml", format!("symbols: {{open_files: {LIMIT}}}"))?;
    let daemon = Daemon::start(&sandbox, &["--config", &config])?;
    let (red, mut sleepers) = (actor("red").build()?, Vec::new());
    for number in 0..2 * LIMIT {
        let copy = sandbox.copy(&red, &format!("copy-{number}"))?;
        let mut sleeper = sandbox.spawn(&[&copy, "spin", "20", "pause"])?;
        sleeper.await_pause()?;
        sleepers.push(sleeper);
    }
    eventually(|| {
        let open = daemon.metrics()?.count("cairn_files_open")?;
        ensure!(open < LIMIT, "{open} files are open");
        Ok(())
    })
}
