//! Capabilities, and the sysctls that narrow them.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::thread::CapabilitySet;

use super::finding::Finding;
use crate::capabilities;
use crate::profiler::kernel::preflight;
use crate::profiler::kernel::sysctl;

/// Cairn needs one capability from each set. Without it, some frames have no names.
const FOR_NAMES: [(CapabilitySet, &str, &str); 3] = [
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE", "other users' processes"),
    (
        CapabilitySet::DAC_READ_SEARCH.union(CapabilitySet::DAC_OVERRIDE),
        "CAP_DAC_READ_SEARCH",
        "private files",
    ),
    (
        CapabilitySet::CHECKPOINT_RESTORE.union(CapabilitySet::SYS_ADMIN),
        "CAP_CHECKPOINT_RESTORE",
        "deleted files",
    ),
];
/// The first symbols may be offsets into per-CPU data, from zero.
const SYMBOLS_TO_READ: usize = 1000;

pub fn examine() -> Vec<Finding> {
    let held = capabilities::held();
    let required = preflight::check_capabilities().map(|()| "may use BPF and perf events");
    vec![
        Finding::of("capabilities", required, "run as root"),
        file_access(held),
        kernel_symbols(),
        paranoia(sysctl("perf_event_paranoid"), held),
        sample_rate(),
    ]
}

fn file_access(held: CapabilitySet) -> Finding {
    let missing = FOR_NAMES.into_iter().filter(|(any_of, ..)| !held.intersects(*any_of));
    let (names, losses): (Vec<_>, Vec<_>) = missing.map(|(_, name, loss)| (name, loss)).unzip();
    match names.is_empty() {
        true => Finding::ok("file access", "may read every process's code"),
        false => Finding::warning(
            "file access",
            format!("no names for {}", losses.join(", ")),
            &capabilities::how_to_get(&names.join(", ")),
        ),
    }
}

fn kernel_symbols() -> Finding {
    const NAME: &str = "kernel symbols";
    let Ok(file) = File::open("/proc/kallsyms") else {
        let remedy = "use a kernel with CONFIG_KALLSYMS, and do not mask the file";
        return Finding::warning(NAME, "/proc/kallsyms cannot be read", remedy);
    };
    let mut lines = BufReader::new(file).lines().map_while(Result::ok).take(SYMBOLS_TO_READ);
    if lines.any(|line| !line.trim_start_matches('0').starts_with(' ')) {
        return Finding::ok(NAME, "/proc/kallsyms shows addresses");
    }
    let remedy = match sysctl("kptr_restrict") {
        Some(2..) => "run `sysctl kernel.kptr_restrict=1`",
        _ => &capabilities::how_to_get("CAP_SYSLOG"),
    };
    Finding::warning(NAME, "/proc/kallsyms hides addresses, so kernel frames have no names", remedy)
}

/// `level` is `None` for -1 too.
fn paranoia(level: Option<u32>, held: CapabilitySet) -> Finding {
    const NAME: &str = "perf_event_paranoid";
    match level {
        Some(level @ 3..) if !held.contains(CapabilitySet::SYS_ADMIN) => Finding::warning(
            NAME,
            format!(
                "{level}, at which Debian's and Ubuntu's kernels ask for more than CAP_PERFMON"
            ),
            "grant CAP_SYS_ADMIN, or run `sysctl kernel.perf_event_paranoid=2`",
        ),
        Some(level) => Finding::ok(NAME, level),
        None => Finding::ok(NAME, "no restriction"),
    }
}

fn sample_rate() -> Finding {
    const NAME: &str = "perf_event_max_sample_rate";
    match sysctl(NAME) {
        Some(most) => Finding::ok(NAME, format!("{most} Hz")),
        None => Finding::warning(
            NAME,
            "cannot be read",
            "use a kernel with perf events, and do not mask /proc/sys",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Status;
    use super::*;

    #[test]
    fn a_paranoid_kernel_asks_for_sys_admin() {
        assert_eq!(paranoia(Some(3), CapabilitySet::PERFMON).status, Status::Warning);
        assert_eq!(paranoia(Some(3), CapabilitySet::SYS_ADMIN).status, Status::Ok);
        assert_eq!(paranoia(Some(2), CapabilitySet::PERFMON).status, Status::Ok);
    }
}
