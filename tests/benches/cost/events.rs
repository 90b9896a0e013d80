//! Runs the same work beside a daemon with each event in turn, and prints how much slower it is.

use std::time::Instant;

use anyhow::{Context, Result};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::eventually;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::spread::{ratios, spread};

const ROUNDS: usize = 9;

/// The first stands for no daemon at all.
const EVENTS: [&str; 7] =
    ["", "cpu", "off-cpu", "mmap", "page-faults", "context-switches", "syscalls:sys_enter_write"];

pub fn run() -> Result<()> {
    let (sandbox, mapper) = (Sandbox::new()?, Workload::new("mapper.c").build()?);
    let _server = sandbox.spawn(&[
        "taskset",
        "1",
        "redis-server",
        "--port",
        "0",
        "--unixsocket",
        "socket",
        "--save",
        "",
    ])?;
    eventually(|| sandbox.run(&["redis-cli", "-s", "socket", "ping"]))?;
    let redis =
        ["taskset", "2", "redis-benchmark", "-q", "-s", "socket", "-n", "100000", "-t", "set,get"];
    let works: [&[&str]; 2] = [&redis, &[&mapper, "loop", "100000"]];

    // For each event and work, each round's seconds.
    let mut seconds = EVENTS.map(|_| works.map(|_| Vec::new()));
    for index in crate::interleaved(ROUNDS, EVENTS.len()) {
        let config = format!("events: ['{}']", EVENTS[index]);
        let daemon = (index > 0).then(|| Daemon::configured(&sandbox, &config)).transpose()?;
        for (work, seconds) in works.iter().zip(&mut seconds[index]) {
            let start = Instant::now();
            sandbox.run(&[&["sh", "-c", "\"$@\"; echo >done", "sh"], *work].concat())?;
            // Dated by the file, since waiting for a process polls.
            let since = std::fs::metadata(sandbox.path("done"))?.modified()?.elapsed()?;
            seconds.push((start.elapsed() - since).as_secs_f64());
        }
        daemon.map(Daemon::stop).transpose()?;
    }

    crate::heading(&["Event", "redis-benchmark", "A loop of mmap and munmap"]);
    let (alone, beside) = seconds.split_first().context("no events")?;
    for (event, seconds) in EVENTS[1..].iter().zip(beside) {
        let cells = Vec::from_iter(
            seconds.iter().zip(alone).map(|(with, alone)| spread(ratios(with, alone), 3)),
        );
        println!("| `{event}` | {} |", cells.join(" | "));
    }
    Ok(())
}
