//! Finds the processes that a target's name or threads stand for.

use std::fs;

use anyhow::{Context, ensure};
use cairn_ebpf::context::MAX_CHOSEN_THREADS;
use cairn_profile::text::printable;
use cairn_profile::units::{Pid, Tid};

use crate::profiler::track;

/// The kernel keeps only so much of a name.
const NAME_BYTES: usize = 15;

/// Those that `ps` shows by this name, that were started by it, or whose program's file has it.
pub fn named(name: &str) -> anyhow::Result<Vec<Pid>> {
    let is_file = |path: &[u8]| path.rsplit(|&byte| byte == b'/').next() == Some(name.as_bytes());
    let has_name = |pid: &Pid| {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let (comm, arguments) = (read("comm"), read("cmdline"));
        let mut arguments = arguments.split(|&byte| byte == 0);
        let is_cut = name.as_bytes().get(..NAME_BYTES) == Some(comm.trim_ascii_end());
        comm.strip_suffix(b"\n") == Some(name.as_bytes())
            || is_file(program.as_os_str().as_encoded_bytes())
            // A script's interpreter comes before it.
            || arguments.by_ref().take(1 + usize::from(is_cut)).any(is_file)
    };
    let others = track::processes().into_iter().filter(|pid| pid.0 != std::process::id());
    let pids = Vec::from_iter(others.filter(has_name));
    ensure!(!pids.is_empty(), "no process is called {}; check the name with `ps`", printable(name));
    Ok(pids)
}

pub fn owners(threads: &[Tid]) -> anyhow::Result<Vec<Pid>> {
    ensure!(
        threads.len() <= MAX_CHOSEN_THREADS,
        "at most {MAX_CHOSEN_THREADS} threads can be chosen; give their process with -p"
    );
    let owner = |tid: &Tid| {
        let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        pid.map(Pid).with_context(|| format!("there is no thread {tid}; check the ID with `ps -T`"))
    };
    threads.iter().map(owner).collect()
}
