//! The agent's capabilities: those that it keeps once it has started, and how to get one that it lacks.

use anyhow::Context;
use rustix::thread::{self, CapabilitySet};

/// `docs/security.md` says what each is for. Perf events are opened again for each CPU that comes
/// online, so the capabilities for those are needed to the end.
const USED: [CapabilitySet; 14] = [
    CapabilitySet::BPF,
    CapabilitySet::PERFMON,
    CapabilitySet::SYS_ADMIN,
    CapabilitySet::IPC_LOCK,
    CapabilitySet::SYSLOG,
    CapabilitySet::SYS_PTRACE,
    CapabilitySet::CHECKPOINT_RESTORE,
    CapabilitySet::DAC_READ_SEARCH,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::KILL,
    CapabilitySet::SETUID,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
];

/// Each thread has its own capabilities, and inherits them. So call this before any other thread
/// exists, and not in a process that is to launch the user's command.
pub fn drop_unused() -> anyhow::Result<()> {
    let held = thread::capabilities(None).context("cannot read the capabilities")?;
    // Without `SYS_PTRACE`, the agent can look into a process only if it has all of that process's
    // capabilities. Then each that it has may be of use.
    if !held.effective.contains(CapabilitySet::SYS_PTRACE) {
        return Ok(());
    }
    cairn_worker::keep_capabilities(CapabilitySet::from_iter(USED))
        .context("cannot give up the capabilities that Cairn does not use")
}

/// For giving advice, so none if they cannot be read.
pub fn held() -> CapabilitySet {
    thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// What to do about missing capabilities. Root lacks some too, in a container or a service.
pub fn how_to_get(names: &str) -> String {
    match rustix::process::geteuid().is_root() {
        true => format!("grant {names} to Cairn's container or service"),
        false => format!("run as root or grant {names}"),
    }
}
