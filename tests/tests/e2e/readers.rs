//! Whatever is asked of a large profile, the agent stays within its budget.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::Footprint;
use cairn_tests::http;
use cairn_tests::pace::{frequency, patience, rates_hold, scaled, within};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

const BUDGET: u64 = 256 << 20;
const PAGE_ROUTES: [&str; 3] = ["/flamegraph.svg", "/page/view.json", "/page/profile.pb.gz"];

/// Enough to sample nearly each of the tower's paths.
fn tower_frequency() -> u32 {
    if rates_hold() { 7993 } else { frequency() }
}

#[test]
fn all_the_requests_that_are_allowed_at_once_cost_delivery_nothing() -> Result<()> {
    let (cgroup, sandbox, tower) =
        (Cgroup::new()?, Sandbox::new()?, Workload::new("tower.c").build()?);
    let config = format!(
        "memory_budget: {BUDGET}\nfrequency: {}\noutput_dir: {}",
        tower_frequency(),
        sandbox.path("profiles")
    );
    let daemon = Daemon::metered(&sandbox, &cgroup, &config)?;
    let (is_done, answers) = (AtomicBool::new(false), AtomicU32::new(0));
    let read = |url: String| {
        while !is_done.load(Ordering::Relaxed) {
            let response = http::request(&url)?;
            let status = response.status().as_u16();
            let body = response.bytes()?;
            ensure!(status == 200 || status == 429 && body.ends_with(b"\n"), "{url}: {status}");
            answers.fetch_add((status == 200).into(), Ordering::Relaxed);
            thread::sleep(Duration::from_secs(3));
        }
        Ok(())
    };
    let routes =
        PAGE_ROUTES.into_iter().cycle().take(8).chain(["/debug/pprof/profile?seconds=12"; 8]);
    let urls = Vec::from_iter(routes.map(|route| daemon.url(route)));
    let peak = thread::scope(|scope| {
        let readers = Vec::from_iter(urls.into_iter().map(|url| scope.spawn(|| read(url))));
        let meter = scope.spawn(|| {
            let mut peak = 0;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(Footprint::of(&cgroup)?.bytes());
                thread::sleep(Duration::from_millis(100));
            }
            anyhow::Ok(peak)
        });
        let ran = sandbox.run(&[&tower, &scaled(110_000).to_string(), "130"]);
        // How many are answered while the tower runs depends on the machine's speed.
        let served = within(patience(), || {
            ensure!(answers.load(Ordering::Relaxed) >= 8, "only {answers:?} answers");
            Ok(())
        });
        is_done.store(true, Ordering::Relaxed);
        let read = readers.into_iter().try_for_each(|reader| reader.join().unwrap());
        ran.and(read).and(served).and(meter.join().unwrap())
    })?;
    eprintln!("a peak of {} MiB, with {answers:?} answers", peak >> 20);
    ensure!(peak <= BUDGET, "a peak of {peak} bytes");
    for route in PAGE_ROUTES {
        http::get(&daemon.url(route))?;
    }
    let metrics = daemon.metrics()?;
    ensure!(metrics.accounts()?.dropped == 0 && metrics.count("cairn_memory_shedding")? == 0);
    Ok(())
}

#[test]
fn no_output_format_holds_the_text_of_all_stacks() -> Result<()> {
    let (sandbox, tower) = (Sandbox::new()?, Workload::new("tower.c").build()?);
    // As text, these stacks take 300 MB. The limit is on the heap and all other private memory.
    let limited = |words: &[&str]| {
        sandbox.run(&[&["prlimit", "--data=200000000", &cairn()?], words].concat())
    };
    let (frequency, paths) = (tower_frequency().to_string(), scaled(10_000).to_string());
    std::os::unix::fs::symlink("/dev/null", sandbox.outside(&sandbox.path("out.folded")))?;
    for output in ["out.svg", "out.folded", "out.pb.gz"] {
        limited(&["record", "-F", &frequency, "-o", output, "--", &tower, &paths, "130"])?;
    }
    limited(&["diff", "out.pb.gz", "out.pb.gz", "-o", "diff.svg"])?;
    for image in ["out.svg", "diff.svg"] {
        ensure!(
            fs::read_to_string(sandbox.outside(&sandbox.path(image)))?.contains("floor_is_generic")
        );
    }
    Ok(())
}
