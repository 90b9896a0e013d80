//! The running processes whose own functions Cairn cannot name.
//!
//! This goes by executables' names and their flags, since `check` parses no workload's file.

use std::fs;

use cairn_profile::units::Pid;

use super::finding::Finding;
use crate::profiler::runtimes::{Need, Needs, Settings, flags_of, jit, python};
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
    let lacks = |need: &Need| {
        let text = flags_of(pid).replace('_', "-");
        !need.signs.iter().any(|sign| text.contains(sign))
    };
    let warn = |what: String, remedy: &str| {
        Finding::warning("runtimes", format!("process {pid} runs {what}"), remedy)
    };
    if let Some(version) = name.strip_prefix("python").filter(|it| !python::may_support(it)) {
        let what = format!("Python {version}, which has native frames only");
        return Some(warn(what, &format!("use {}", python::supported())));
    }
    let Needs { runtime, names, stacks, .. } = Needs::of(name)?;
    if let Some(stacks) = stacks.as_ref().filter(|need| lacks(need)) {
        return Some(warn(
            format!("{runtime} without frame pointers, so its stacks are cut"),
            stacks.remedy,
        ));
    }
    let is_asked = name == "java" && settings.java_attach;
    (!is_asked && lacks(names) && !is_describing_code(pid))
        .then(|| warn(format!("{runtime} with nothing that names its functions"), names.remedy))
}

/// A process can overwrite its flags, as Node.js does for `process.title`.
fn is_describing_code(pid: Pid) -> bool {
    const EARLY_FILES: usize = 64;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut paths = descriptors.take(EARLY_FILES).filter_map(|it| fs::read_link(it.path()).ok());
    paths.any(|path| jit::is_jitdump(&path) || path.to_string_lossy().starts_with("/tmp/perf-"))
}
