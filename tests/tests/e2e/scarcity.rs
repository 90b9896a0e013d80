//! Too little room on the node, and too many of something.

use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::{actor, dozer};
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::Footprint;
use cairn_tests::pace::{eventually, frequency, scaled};
use cairn_tests::profile::Profile;
use cairn_tests::receiver::Receiver;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

#[test]
fn with_little_locked_memory_the_rings_are_smaller_or_the_limit_is_named() -> Result<()> {
    let (cgroup, sandbox, red) = (Cgroup::new()?, Sandbox::new()?, actor("red").build()?);
    let config = format!("frequency: {}\nlimits: {{tracking_ring: 64MiB}}", frequency());
    let (config, cairn) = (sandbox.write("cairn.yaml", config)?, cairn()?);
    let confined = ["prlimit", "--memlock=1048576", "setpriv", "--bounding-set=-ipc_lock"];
    let run = [&cairn, "run", "--listen", "127.0.0.1:0", "--config", &config];
    let command = sandbox.command(&cgroup.around(&[&confined[..], &run].concat()));
    let daemon = match Daemon::from_command(&sandbox, command) {
        Ok(daemon) => daemon,
        Err(error) => {
            ensure!(format!("{error:#}").contains("ulimit -l"), "{error:#}");
            return Ok(());
        }
    };
    let is_limited = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim() != "-1";
    let rings = Footprint::of(&cgroup)?.perf_rings;
    ensure!(rings > 0 && (rings < 64 << 20 || !is_limited), "{rings} bytes");
    let _workload = sandbox.spawn(&[&red, "spin", "99000"])?;
    daemon.profile(1)?.of_process("red").ensure_runs("red")
}

#[test]
fn a_full_disk_is_counted_and_leaves_no_partial_file() -> Result<()> {
    let (sandbox, red) = (Sandbox::new()?, actor("red").build()?);
    sandbox.run(&["sh", "-ec", "mkdir disk; mount -t tmpfs -o size=1m none disk"])?;
    let daemon = Daemon::start(&sandbox, &["--output-dir", "disk/profiles"])?;
    sandbox.run(&["sh", "-c", "! cat /dev/zero >disk/ballast"])?;
    sandbox.run(&[&red, "spin", "300"])?;
    let folder = sandbox.outside(&sandbox.path("disk/profiles"));
    let samples_of_red = || -> Result<u64> {
        let mut samples = 0;
        for entry in fs::read_dir(&folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') {
                samples +=
                    Profile::read(&format!("{folder}/{name}"))?.count_of(|it| it.runs("red"));
            }
        }
        Ok(samples)
    };
    eventually(|| {
        let failures = r#"cairn_export_requests_total{outcome="file_error"}"#;
        ensure!(daemon.metrics()?.count(failures)? > 0, "no failure is counted");
        Ok(())
    })?;
    ensure!(samples_of_red()? == 0);

    sandbox.run(&["rm", "disk/ballast"])?;
    eventually(|| {
        let accounts = daemon.metrics()?.accounts()?;
        ensure!(accounts.dropped == 0 && samples_of_red()? > 0, "{accounts:?}");
        Ok(())
    })
}

#[test]
fn ten_thousand_threads_are_one_process_to_the_agent() -> Result<()> {
    let (sandbox, red) = (Sandbox::new()?, dozer("red").build()?);
    let daemon = Daemon::start(&sandbox, &[])?;
    let mut workload = sandbox.spawn(&[&red, &scaled(10_000).to_string(), "8000", "300"])?;
    workload.await_pause()?;
    let profile = daemon.profile(1)?.of_process("red");
    profile.ensure_no_wrong_name()?;
    profile.ensure_share("named", 95, |sample| sample.has("doze"))?;
    let metrics = daemon.metrics()?;
    ensure!(metrics.count("cairn_tracked_processes")? < 20);
    ensure!(metrics.count("cairn_proc_snapshots_total")? < 100);
    Ok(())
}

#[test]
fn with_a_worker_stuck_on_a_hung_mount_the_agent_delivers_and_exits() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let red = sandbox.copy(&actor("red").build()?, "red")?;
    sandbox.run(&[
        "sh",
        "-ec",
        "mkdir .debug; echo >link; objcopy --add-gnu-debuglink=link red",
    ])?;
    let mut mount = sandbox.spawn(&[&Workload::new("hang.c").build()?, ".debug"])?;
    mount.await_pause()?;
    let config = format!(
        "interval: 1s\nfrequency: {}\nsymbols: {{worker_deadline: 1s}}\npyroscope: [url: '{}']",
        frequency(),
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    sandbox.run(&[&red, "spin", "300"])?;
    eventually(|| {
        ensure!(daemon.metrics()?.count("cairn_workers_stuck")? == 1, "no worker is stuck");
        Ok(())
    })?;
    sandbox.run(&[&actor("green").build()?, "spin", "300"])?;
    daemon.stop()?;
    ["red", "green"].iter().try_for_each(|colour| receiver.service(colour)?.ensure_runs(colour))
}

#[test]
fn a_limit_on_the_size_of_files_does_not_hide_the_kernels_types() -> Result<()> {
    let (cairn, red) = (cairn()?, actor("red").build()?);
    let words = ["prlimit", "--fsize=1048576", &cairn, "record", "-o", "red.folded", "--"];
    let sandbox = Sandbox::new()?;
    sandbox.run(&[&words[..], &[&red, "spin", "300"]].concat())?;
    ensure!(fs::read_to_string(sandbox.path("red.folded"))?.contains("red_work"));
    Ok(())
}
