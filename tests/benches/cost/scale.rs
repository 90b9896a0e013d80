//! What the daemon costs with ten times as much of one thing.

use std::time::Instant;

use anyhow::Result;
use cairn_tests::colours::{actor, variants};
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::mebibytes;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::meter::{Meter, time_bpf_programs};
use crate::spread::spread;
use crate::works::crowd;

/// Prepares a script that makes so many of a thing.
type Load = fn(&Sandbox, usize) -> Result<String>;

/// Each with its usual number, and a frequency at which every one of them is sampled.
const LOADS: [(&str, usize, u32, Load); 4] = [
    ("Processes", 500, 997, processes),
    ("Binaries", 200, 997, binaries),
    ("Mappings of code", 6000, 997, mappings),
    ("Distinct stacks", 5000, 4999, stacks),
];

pub fn start() -> Result<()> {
    const ROUNDS: usize = 5;
    crate::heading(&["Processes", "Seconds from the start until ready"]);
    for count in [500, 5000] {
        let sandbox = Sandbox::new()?;
        sandbox.run(&["sh", &sandbox.write("crowd.sh", crowd(&sandbox, count, 200)?)?])?;
        let time = |_| {
            let began = Instant::now();
            let daemon = Daemon::configured(&sandbox, "")?;
            let seconds = began.elapsed().as_secs_f64();
            daemon.stop().map(|()| seconds)
        };
        let times = (0..ROUNDS).map(time).collect::<Result<Vec<_>>>()?;
        println!("| {count} | {} |", spread(times, 2));
    }
    Ok(())
}

pub fn run() -> Result<()> {
    let _timing = time_bpf_programs()?;
    crate::heading(&["Of", "Numbers", "CPU seconds", "Ratio", "Peak MiB"]);
    for (name, usual, frequency, load) in LOADS {
        let (few, small) = measure(usual, frequency, load)?;
        let (many, large) = measure(10 * usual, frequency, load)?;
        println!(
            "| {name} | {usual} and {} | {few:.2} and {many:.2} | {:.1} | {small:.0} and {large:.0} |",
            10 * usual,
            many / few
        );
    }
    Ok(())
}

/// CPU seconds from ready until all is pushed, and peak mebibytes.
fn measure(count: usize, frequency: u32, load: Load) -> Result<(f64, f64)> {
    let (meter, sandbox, receiver) = (Meter::start()?, Sandbox::new()?, Receiver::start()?);
    let script = sandbox.write("load.sh", load(&sandbox, count)?)?;
    let config = format!("frequency: {frequency}\npyroscope: [url: '{}']", receiver.url());
    let daemon = Daemon::metered(&sandbox, &meter.cgroup, &config)?;
    let ready = meter.read()?;
    sandbox.run(&["sh", "-e", &script])?;
    meter.read()?;
    daemon.stop()?;
    let cost = meter.read()?.since(&ready);
    Ok((cost.seconds(), mebibytes(cost.peak.bytes())))
}

fn processes(_: &Sandbox, count: usize) -> Result<String> {
    let start = format!("{} spin 2 pause <idle >>out &", actor("red").build()?);
    let wait = format!("until [ $(wc -l <out) = {count} ]; do sleep 0.2; done");
    Ok(format!("mkfifo idle; exec 9<>idle; for n in $(seq {count}); do {start} done; {wait}"))
}

fn binaries(sandbox: &Sandbox, count: usize) -> Result<String> {
    let programs = variants(sandbox, &[actor("red").build()?], count)?.join(" ");
    Ok(format!("{} plain {count} 2 {programs}", Workload::new("spawn.c").build()?))
}

fn mappings(sandbox: &Sandbox, count: usize) -> Result<String> {
    let (shuffle, file) = (Workload::new("shuffle.c").build()?, sandbox.write("file", [0; 4096])?);
    let until_paused = "until [ -s out ]; do sleep 0.1; done; sleep 0.5; echo";
    Ok(format!("({until_paused}) | {shuffle} many {count} {file} {file} fixed >out"))
}

fn stacks(_: &Sandbox, count: usize) -> Result<String> {
    Ok(format!("{} {count} 200", Workload::new("maze.c").build()?))
}
