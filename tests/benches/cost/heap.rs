//! Runs the same work alone, under `-e heap` and under heaptrack, and prints how much slower it is.

use anyhow::{Context, Result};
use cairn_tests::pace::eventually;
use cairn_tests::process::reported;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::spread::{ratios, spread};

const ROUNDS: usize = 5;

pub fn run() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let leaker = Workload::new("leaker.c").compiler("g++").build()?;
    let profilers: [(&str, &[&str]); 3] = [
        ("None", &[]),
        ("`-e heap`", &[&cairn, "record", "-e", "heap", "--"]),
        ("heaptrack", &["heaptrack"]),
    ];
    // For each profiler and work, each round's microseconds for a request or for a block.
    let mut times = profilers.map(|_| [Vec::new(), Vec::new()]);
    for index in crate::interleaved(ROUNDS, profilers.len()) {
        let under = |words: &[&str]| {
            sandbox.spawn(&[&["taskset", "1"], profilers[index].1, words].concat())
        };
        let mut server =
            under(&["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""])?;
        eventually(|| sandbox.run(&["redis-cli", "-s", "socket", "ping"]))?;
        let load = [
            "taskset",
            "2",
            "redis-benchmark",
            "--csv",
            "-s",
            "socket",
            "-n",
            "30000",
            "-t",
            "set",
        ];
        let answer = sandbox.run(&load)?;
        let rate =
            answer.lines().last().and_then(|line| line.split('"').nth(3)).context("no rate")?;
        times[index][0].push(1e6 / rate.parse::<f64>()?);
        sandbox.run(&["redis-cli", "-s", "socket", "shutdown"])?;
        server.finish()?;

        let output = under(&[&leaker, "time", "10000"])?.finish()?;
        times[index][1]
            .push(reported(&output, "microseconds")? as f64 / reported(&output, "blocks")? as f64);
    }

    crate::heading(&[
        "Profiler",
        "redis-server: µs a request",
        "Ratio",
        "A loop: µs a block",
        "Ratio",
    ]);
    for ((name, _), own) in profilers.iter().zip(&times) {
        let cells = own.iter().zip(&times[0]).map(|(with, alone)| {
            format!("{} | {}", spread(with.clone(), 2), spread(ratios(with, alone), 1))
        });
        println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
    }
    Ok(())
}
