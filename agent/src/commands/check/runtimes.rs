//! The running processes whose own functions Cairn cannot name.
//!
//! This goes by executables' names and their flags, since `check` parses no workload's file.

use std::fs;

use cairn_profile::units::Pid;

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
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = executable.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    let Diagnosis { runs, remedy } =
        runtimes::ALL.iter().find_map(|runtime| runtime.diagnose(pid, name, settings))?;
    Some(Finding::warning("runtimes", format!("process {pid} runs {runs}"), &remedy))
}
