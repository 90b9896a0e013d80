//! How much each set of hooks slows the kernel's work for others.

use anyhow::Result;
use cairn_tests::daemon::Daemon;
use cairn_tests::process::reported;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::spread::{median, ratios, spread};

const ROUNDS: usize = 21;
/// The first stands for no daemon at all.
const HOOKS: [&str; 3] = ["", "mmap_lock", "syscalls"];
const CALLS: [(&str, &str); 4] = [
    ("getppid", "getppid"),
    ("fault", "A page fault"),
    ("mmap", "Anonymous mmap and munmap"),
    ("exec", "fork, exec and exit"),
];

pub fn run() -> Result<()> {
    let (sandbox, calls) = (Sandbox::new()?, Workload::new("calls.c").build()?);
    let mut nanoseconds = CALLS.map(|_| HOOKS.map(|_| Vec::new()));
    for index in crate::interleaved(ROUNDS, HOOKS.len()) {
        let config = format!("hooks: {}", HOOKS[index]);
        let daemon = (index > 0).then(|| Daemon::configured(&sandbox, &config)).transpose()?;
        let output = sandbox.run(&["taskset", "1", &calls])?;
        for ((call, _), times) in CALLS.iter().zip(&mut nanoseconds) {
            times[index].push(reported(&output, call)? as f64 / 1000.0);
        }
        daemon.map(Daemon::stop).transpose()?;
    }
    crate::heading(&["Call", "Alone", "With `mmap_lock`", "With `syscalls`"]);
    for ((_, name), [alone, lock, syscalls]) in CALLS.iter().zip(&nanoseconds) {
        let [lock, syscalls] = [lock, syscalls].map(|with| spread(ratios(with, alone), 3));
        println!("| {name} | {:.0} ns | {lock} | {syscalls} |", median(alone.iter().copied()));
    }
    Ok(())
}
