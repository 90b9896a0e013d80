//! The harness of the end-to-end tests. It shares no code with the agent: what it decodes and
//! checks, it knows from the formats' and the servers' own definitions.

pub mod browser;
pub mod cgroup;
pub mod colours;
pub mod daemon;
pub mod dotnet;
pub mod elf;
pub mod footprint;
pub mod http;
pub mod metrics;
pub mod pace;
pub mod process;
pub mod profile;
pub mod pyroscope;
pub mod receiver;
pub mod record;
pub mod sandbox;
pub mod services;
pub mod shares;
pub mod terminal;
pub mod versions;
pub mod workload;

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// The kernel's function that every system call passes through.
pub const SYSTEM_CALL_ENTRY: &str =
    if cfg!(target_arch = "aarch64") { "do_el0_svc" } else { "do_syscall_64" };
