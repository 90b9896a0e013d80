//! The capabilities that each of Cairn's processes is left with.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use rustix::thread::CapabilitySet;

/// Some of those that root has, and that a running agent has no use for.
const UNUSED: [CapabilitySet; 6] = [
    CapabilitySet::NET_ADMIN,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::NET_RAW,
    CapabilitySet::SYS_MODULE,
    CapabilitySet::SYS_RAWIO,
    CapabilitySet::CHOWN,
];

/// The `status` of each entry in `/proc` or in a process's `task`.
fn statuses(sandbox: &Sandbox, folder: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(sandbox.outside(folder))?.flatten();
    Ok(entries.filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok()).collect())
}

fn permitted(status: &str) -> Result<CapabilitySet> {
    let bits = status.lines().find_map(|line| line.strip_prefix("CapPrm:\t")).context("no set")?;
    Ok(CapabilitySet::from_bits_retain(u64::from_str_radix(bits, 16)?))
}

#[test]
fn the_daemon_takes_low_ports_and_then_no_thread_has_unused_capabilities() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    // In a network of its own, so that the ports are free.
    let ports = ["--listen=0.0.0.0:80", "--metrics-listen=0.0.0.0:81"];
    let mut daemon = sandbox.spawn(&[&["unshare", "--net", &cairn, "run"], &ports[..]].concat())?;
    daemon.await_output(|it| Ok(it.stderr()?.contains("sampling cpu").then_some(())))?;
    let threads = statuses(&sandbox, &format!("/proc/{}/task", daemon.pid()))?;
    ensure!(threads.len() > 3, "{threads:?}");
    for status in threads {
        let held = permitted(&status)?;
        ensure!(!held.intersects(CapabilitySet::from_iter(UNUSED)), "{status}");
        ensure!(held.contains(CapabilitySet::PERFMON | CapabilitySet::SYS_PTRACE), "{status}");
    }
    Ok(())
}

#[test]
fn an_opener_keeps_one_capability_and_a_parser_has_a_filter() -> Result<()> {
    let (sandbox, red) = (Sandbox::new()?, actor("red").build()?);
    let daemon = Daemon::start(&sandbox, &[])?;
    sandbox.run(&[&red, "spin", "200"])?;
    daemon.profile(1)?;
    let processes = statuses(&sandbox, "/proc")?;
    for (name, expected) in [
        ("Name:\tcairn-opener", CapabilitySet::DAC_READ_SEARCH),
        ("Name:\tcairn-parser", CapabilitySet::empty()),
    ] {
        let status = processes.iter().find(|status| status.starts_with(name)).context(name)?;
        ensure!(permitted(status)? == expected && status.contains("NoNewPrivs:\t1"), "{status}");
        ensure!(!expected.is_empty() || status.contains("Seccomp:\t2"), "{status}");
    }
    daemon.stop()
}

#[test]
fn a_launched_command_has_the_privileges_that_it_would_have_without_cairn() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let show = ["grep", "-E", "^(Cap|NoNewPrivs|Seccomp)", "/proc/self/status"];
    let alone = sandbox.run(&show)?;
    let recorded =
        sandbox.run(&[&[&cairn, "record", "-o", "out.pb.gz", "--"], &show[..]].concat())?;
    ensure!(permitted(&alone)?.contains(CapabilitySet::from_iter(UNUSED)), "{alone}");
    ensure!(recorded == alone, "{recorded}");
    Ok(())
}
