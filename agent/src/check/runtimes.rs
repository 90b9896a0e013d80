//! The running processes whose own functions Cairn cannot name.
//!
//! This goes by executables' names and their flags, since `check` parses no workload's file.

use std::fs;

use super::finding::Finding;
use crate::runtimes::python;
use crate::track;
use crate::units::Pid;

const MOST: usize = 5;

pub fn examine() -> Vec<Finding> {
    let findings = Vec::from_iter(track::processes().into_iter().filter_map(lack).take(MOST));
    let all_is_well = || vec![Finding::ok("runtimes", "no process is seen to lack names")];
    if findings.is_empty() { all_is_well() } else { findings }
}

fn lack(pid: Pid) -> Option<Finding> {
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = executable.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    // Each of these runtimes also takes its flags from the environment.
    let lacks = |flags: &[&str]| {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let text =
            String::from_utf8_lossy(&[read("cmdline"), read("environ")].concat()).replace('_', "-");
        !flags.iter().any(|flag| text.contains(flag))
    };
    let (what, remedy) = match (name, name.strip_prefix("python")) {
        (_, Some(version)) if !python::may_support(version) => (
            format!("Python {version}, which has native frames only"),
            format!("use {}", python::supported()),
        ),
        ("node", _) if lacks(&["--perf-basic-prof", "--perf-prof"]) => (
            "Node.js with no flag that names its functions".to_owned(),
            "start it with --perf-basic-prof-only-functions".to_owned(),
        ),
        ("java", _) if lacks(&["+PreserveFramePointer"]) => (
            "Java without frame pointers, so its stacks are cut".to_owned(),
            "start it with -XX:+PreserveFramePointer".to_owned(),
        ),
        ("dotnet", _) if lacks(&["PerfMapEnabled="]) => (
            ".NET with no setting that names its functions".to_owned(),
            "start it with DOTNET_PerfMapEnabled=1".to_owned(),
        ),
        _ => return None,
    };
    Some(Finding::warning("runtimes", format!("process {pid} runs {what}"), &remedy))
}
