//! The running processes whose own functions Cairn cannot name.
//!
//! This goes by the names of a process's files and by its flags, since `check` parses no workload's file.

use std::ops::ControlFlow;

use cairn_profile::units::Pid;
use cairn_worker::procfs::read_maps;

use super::finding::Finding;
use crate::profiler::runtimes::{self, Diagnosis, Settings};
use crate::profiler::track;

const MOST: usize = 5;

pub fn examine(settings: &Settings) -> Vec<Finding> {
    let findings = track::processes().into_iter().filter_map(|pid| lack(pid, settings));
    let findings = Vec::from_iter(findings.take(MOST));
    let all_is_well = || vec![Finding::ok("runtimes", "no process is seen to lack names")];
    if findings.is_empty() { all_is_well() } else { findings }
}

fn lack(pid: Pid, settings: &Settings) -> Option<Finding> {
    let mut found = None;
    read_maps(format!("/proc/{pid}"), |line| {
        let path = String::from_utf8_lossy(line.name);
        let name = path
            .trim_end_matches(" (deleted)")
            .rsplit('/')
            .next()
            .filter(|_| line.permissions.contains('x'));
        found = name
            .and_then(|name| runtimes::ALL.iter().find_map(|it| it.diagnose(pid, name, settings)));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .ok()?;
    let Diagnosis { runs, remedy } = found?;
    Some(Finding::warning("runtimes", format!("process {pid} runs {runs}"), &remedy))
}
