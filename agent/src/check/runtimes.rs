//! The running processes whose own functions Cairn cannot name.

use std::fs;

use super::finding::Finding;
use crate::runtimes::python;
use crate::track;

const MOST: usize = 5;

/// Goes by the executables' names, since `check` parses no workload's file.
pub fn examine() -> Vec<Finding> {
    let unsupported = track::processes().into_iter().filter_map(|pid| {
        let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let version = executable.file_name()?.to_str()?.strip_prefix("python")?;
        let version = version.strip_suffix(" (deleted)").unwrap_or(version);
        (!python::may_support(version)).then(|| {
            let detail =
                format!("process {pid} runs Python {version}, which has native frames only");
            Finding::warning("runtimes", detail, &format!("use {}", python::supported()))
        })
    });
    let findings = Vec::from_iter(unsupported.take(MOST));
    if findings.is_empty() { vec![Finding::ok("runtimes", python::supported())] } else { findings }
}
