//! Decides what a process is called in profiles and metrics.

mod set;

use crate::profile::Process;
pub use set::LabelSet;

/// The one place where a process becomes a label set. Processes with equal sets share a profile.
pub fn of(process: &Process) -> LabelSet {
    LabelSet::new(service_name(process), [])
}

fn service_name(process: &Process) -> &str {
    if process.kernel_thread {
        return "kernel";
    }
    let path = process.executable.as_deref().unwrap_or_default();
    match path.trim_end_matches(" (deleted)").rsplit('/').next() {
        None | Some("") => &process.name,
        Some(file_name) => file_name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::fixtures::process;

    #[test]
    fn a_service_is_named_after_its_executable_or_else_its_process() {
        let service = |name, executable: Option<&str>, kernel_thread| {
            let process = Process {
                executable: executable.map(str::to_owned),
                kernel_thread,
                ..process(1, name)
            };
            of(&process).service_name().to_owned()
        };
        assert_eq!(service("w", Some("/usr/bin/nginx"), false), "nginx");
        assert_eq!(service("w", Some("/bin/old (deleted)"), false), "old");
        assert_eq!(service("a/b", None, false), "a/b");
        assert_eq!(service("kworker/0:1", None, true), "kernel");
        assert_eq!(service("", None, false), "unknown");
    }
}
