//! The agent's model of an address space, against `/proc`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::elf::hex;
use cairn_tests::metrics::Metrics;
use cairn_tests::pace::{eventually, scaled};
use cairn_tests::page_bytes;
use cairn_tests::process::{Process, reported};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

const SNAPSHOTS: &str = "cairn_proc_snapshots_total";

/// For each page of file-backed code: its offset, inode and path.
type Pages = BTreeMap<u64, (u64, u64, String)>;

fn add_pages(pages: &mut Pages, [range, offset, inode, path]: [&str; 4]) -> Result<()> {
    let (start, end) = range.split_once('-').context("no range")?;
    let (start, end, offset) = (hex(start)?, hex(end)?, hex(offset)?);
    for page in (start..end).step_by(page_bytes() as usize) {
        let old = pages.insert(page, (offset + page - start, inode.parse()?, path.into()));
        ensure!(old.is_none(), "two mappings hold {page:#x}");
    }
    Ok(())
}

fn kernels_pages(sandbox: &Sandbox, pid: &str) -> Result<Pages> {
    let mut pages = Pages::new();
    for line in sandbox.read(&format!("/proc/{pid}/maps"))?.lines() {
        if let [range, permissions, offset, _, inode, path, ..] =
            Vec::from_iter(line.split_whitespace())[..]
            && permissions.contains('x')
            && (inode != "0" || path == "[vdso]")
        {
            add_pages(&mut pages, [range, offset, inode, path])?;
        }
    }
    Ok(pages)
}

fn models_pages(daemon: &Daemon, pid: &str) -> Result<Pages> {
    let mut pages = Pages::new();
    for line in daemon.text(&format!("/debug/maps?pid={pid}"))?.lines() {
        let fields = Vec::from_iter(line.split_whitespace());
        add_pages(&mut pages, *fields.first_chunk().context("a short line")?)?;
    }
    Ok(pages)
}

fn ensure_model_matches(sandbox: &Sandbox, daemon: &Daemon, pid: &str) -> Result<()> {
    let kernel = kernels_pages(sandbox, pid)?;
    ensure!(kernel.values().any(|(_, _, path)| path == "[vdso]"));
    eventually(|| {
        let model = models_pages(daemon, pid)?;
        for page in kernel.keys().chain(model.keys()) {
            let (real, modelled) = (kernel.get(page), model.get(page));
            ensure!(
                real == modelled,
                "at {page:#x}, /proc has {real:x?} and the model {modelled:x?}"
            );
        }
        Ok(())
    })
}

fn shuffle(sandbox: &Sandbox, seed: &str, rounds: &str) -> Result<Process> {
    shuffle_under(sandbox, &[], seed, rounds, "anywhere")
}

fn shuffle_under(
    sandbox: &Sandbox,
    wrapper: &[&str],
    seed: &str,
    rounds: &str,
    moves: &str,
) -> Result<Process> {
    let program = Workload::new("shuffle.c").build()?;
    let content = vec![0; 64 * page_bytes() as usize];
    let first = sandbox.write(&format!("{seed}-first"), &content)?;
    let second = sandbox.write(&format!("{seed}-second"), &content)?;
    sandbox.spawn(&[wrapper, &[&program, seed, rounds, &first, &second, moves]].concat())
}

#[test]
fn equals_proc_after_random_calls_without_reading_it() -> Result<()> {
    const ROUNDS: u32 = 8;
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    // A process that is forked outside the agent's namespace can be known only from /proc until it
    // execs. So shells go first, and the count begins before they exec the workloads.
    let waiting = ["sh", "-c", r#"echo paused; read -r line; exec "$@""#, "sh"];
    // At the lock, only /proc shows the address that the kernel has chosen for moved code.
    let sees_results = daemon.metrics()?.count(r#"cairn_tracking_hooks_info{hooks="syscalls"}"#);
    let moves = if sees_results.is_ok() { "anywhere" } else { "fixed" };
    let mut workloads = Vec::new();
    for seed in ["1", "2", "3", "4"] {
        let mut workload = shuffle_under(&sandbox, &waiting, seed, &ROUNDS.to_string(), moves)?;
        workload.await_pause()?;
        workloads.push((seed, workload));
    }
    let snapshots = daemon.settled_metrics()?.count(SNAPSHOTS)?;
    for (seed, mut workload) in workloads {
        workload.resume()?;
        for round in 1..=ROUNDS {
            workload.await_pause()?;
            let pid = reported(&workload.stdout()?, "pid")?.to_string();
            ensure_model_matches(&sandbox, &daemon, &pid)
                .with_context(|| format!("seed {seed}, round {round}"))?;
            workload.resume()?;
        }
        ensure!(reported(&workload.finish()?, "failed")? > 20, "too few calls failed");
    }
    let metrics = daemon.metrics()?;
    let losses = Vec::from_iter(metrics.named("cairn_tracking_losses_total"));
    ensure!(metrics.count("cairn_tracking_losses_total")? == 0, "{losses:?}");
    ensure!(
        metrics.count(SNAPSHOTS)? == snapshots,
        "the agent read /proc: {snapshots} times at the start, then {:?}",
        Vec::from_iter(metrics.named(SNAPSHOTS))
    );
    Ok(())
}

#[test]
fn follows_random_calls_of_a_process_older_than_the_agent() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut workload = shuffle(&sandbox, "5", "4")?;
    workload.await_pause()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    for round in 1..=4 {
        workload.await_pause()?;
        let pid = reported(&workload.stdout()?, "pid")?.to_string();
        ensure_model_matches(&sandbox, &daemon, &pid).with_context(|| format!("round {round}"))?;
        workload.resume()?;
    }
    Ok(())
}

#[test]
fn holds_sixty_thousand_mappings() -> Result<()> {
    let sandbox = Sandbox::new()?;
    // Room for all the records, however late the agent reads them.
    let config =
        sandbox.write("cairn.yaml", "limits: {tracking_ring: 16MiB, change_ring: 16MiB}")?;
    let daemon = Daemon::start(&sandbox, &["--config", &config])?;
    let mut workload = shuffle(&sandbox, "many", &scaled(60_000).to_string())?;
    workload.await_pause()?;
    ensure_model_matches(&sandbox, &daemon, workload.pid())
}

#[test]
fn changes_to_data_cost_no_records() -> Result<()> {
    const RECORDS: &str = "cairn_tracking_records_total";
    // The rest of the machine makes records too.
    let own = |metrics: Metrics| -> Result<u64> {
        Ok(metrics.count(RECORDS)? - metrics.count(&format!(r#"{RECORDS}{{type="other"}}"#))?)
    };
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let before = own(daemon.metrics()?)?;
    let mut workload = shuffle(&sandbox, "data", "5000")?;
    workload.await_pause()?;
    ensure_model_matches(&sandbox, &daemon, workload.pid())?;
    let records = own(daemon.settled_metrics()?)? - before;
    ensure!((1..500).contains(&records), "20,000 calls made {records} records");

    // By now the process has been sampled, so its gaps are known without its lock.
    workload.resume()?;
    workload.await_pause()?;
    let records = own(daemon.settled_metrics()?)? - before;
    ensure!(records < 500, "80,000 more in four threads made it {records}");
    Ok(())
}
