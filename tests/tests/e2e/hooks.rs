//! Which hooks are attached, and that nothing outlives the agent.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::Footprint;
use cairn_tests::pace::eventually;
use cairn_tests::sandbox::{Sandbox, is_as_linux_5_15};
use rustix::process::Signal;

/// The tracepoints that a daemon's programs are attached to without a perf event, and the number
/// of those with one.
fn attachments(sandbox: &Sandbox, hooks: &str) -> Result<(BTreeSet<String>, usize)> {
    let daemon = Daemon::start(sandbox, &["--hooks", hooks])?;
    let files = format!("cat /proc/{}/fdinfo/* || true", daemon.process.pid());
    let text = sandbox.run(&["sh", "-c", &files])?;
    let raw = text.lines().filter_map(|line| line.strip_prefix("tp_name:\t"));
    let counters = daemon.metrics()?.count("cairn_sampled_cpus")? as usize;
    Ok((raw.map(String::from).collect(), text.matches("link_type:\tperf").count() - counters))
}

#[test]
fn no_system_call_is_hooked_where_the_lock_is_cheap_to_watch() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let script = "mkdir tracing; unshare --mount sh -ec 'mount -t tracefs none tracing
        cat tracing/events/mmap_lock/mmap_lock_released/format'";
    let is_cheap = !sandbox.run(&["sh", "-ec", script])?.contains("memcg_path");

    let [auto, lock, syscalls] =
        ["auto", "mmap_lock", "syscalls"].map(|it| attachments(&sandbox, it));
    let (auto, syscalls) = (auto?, syscalls?);
    ensure!(!syscalls.0.contains("mmap_lock_released") && syscalls.1 > 8, "{syscalls:?}");
    if is_as_linux_5_15() {
        ensure!(lock.is_err() && auto == syscalls, "{lock:?}, {auto:?}");
        return Ok(());
    }
    let lock = lock?;
    ensure!(lock.0.contains("mmap_lock_released") && lock.1 == 0, "{lock:?}");
    ensure!(auto == if is_cheap { lock } else { syscalls }, "{auto:?}");
    Ok(())
}

/// Whether the kernel has a program, map or link with this ID.
fn exists(get_next_id: i32, id: u64) -> bool {
    let mut request = [id as u32 - 1, 0, 0];
    // SAFETY: these commands take an ID, and write the next one behind it.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, get_next_id, &raw mut request, size_of_val(&request))
    };
    result == 0 && u64::from(request[1]) == id
}

#[test]
fn after_sigkill_nothing_is_left_in_the_kernel() -> Result<()> {
    const NEXT_PROGRAM: i32 = 11;
    const NEXT_MAP: i32 = 12;
    const NEXT_LINK: i32 = 31;
    let (cgroup, sandbox) = (Cgroup::new()?, Sandbox::new()?);
    let config = "frequency: 499\nevents: [cpu, off-cpu, mmap, page-faults]";
    let daemon = Daemon::metered(&sandbox, &cgroup, config)?;
    daemon.profile(1)?;
    ensure!(cgroup.processes()?.len() > 1, "it has no worker");
    let held = Footprint::of(&cgroup)?;
    let left = || {
        let programs = held.programs.keys().filter(|&&id| exists(NEXT_PROGRAM, id)).count();
        let maps = held.maps.keys().filter(|&&id| exists(NEXT_MAP, id)).count();
        [programs, maps, held.links.iter().filter(|&&id| exists(NEXT_LINK, id)).count()]
    };
    ensure!(left().iter().all(|&count| count > 5), "{:?}", left());

    daemon.process.signal(Signal::KILL)?;
    eventually(|| {
        ensure!(left() == [0; 3], "{:?} programs, maps and links are left", left());
        ensure!(cgroup.processes()?.is_empty(), "workers are left");
        Ok(())
    })
}

#[test]
fn on_an_idle_node_the_agent_sleeps() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::configured(&sandbox, "interval: 10m")?;
    let threads = sandbox.outside(&format!("/proc/{}/task", daemon.process.pid()));
    let sleeps = || -> Result<u64> {
        let mut sleeps = 0;
        for thread in fs::read_dir(&threads)? {
            let status = fs::read_to_string(thread?.path().join("status"))?.replace(":\t", " ");
            sleeps += cairn_tests::process::reported(&status, "voluntary_ctxt_switches")?;
        }
        Ok(sleeps)
    };
    eventually(|| {
        let before = sleeps()?;
        std::thread::sleep(std::time::Duration::from_millis(2100));
        ensure!(sleeps()? == before, "it woke up");
        Ok(())
    })?;
    sandbox.write("cairn.yaml", "interval: 10m\nlabels: {zone: a}")?;
    eventually(|| {
        let reloads = r#"cairn_config_reloads_total{outcome="success"}"#;
        ensure!(daemon.metrics()?.count(reloads)? == 1, "it slept through a change to its file");
        Ok(())
    })
}
