//! The memory budget. It sizes each map, ring, cache and queue, and a monitor holds the sum to it.

mod host;
mod limits;
mod monitor;
#[cfg(test)]
mod tests;

use bytesize::ByteSize;

pub use host::Host;
pub use limits::Limits;
pub use monitor::{Detail, MemoryMonitor, REMNANT, Reservation};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// What does not shrink with the budget: threads, kernel symbols and idle workers.
const FIXED: u64 = 24 * MIB;
/// Likewise for each CPU: its tracking ring, its scratch and its part of the maps of processes.
const FIXED_PER_CPU: u64 = 384 * KIB;
/// The least that is left to share out.
const LEAST_SPARE: u64 = 16 * MIB;

/// Which command it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// One profile at a high frequency, from a new process's first instruction.
    Record,
}

/// What fills as it is used.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Model,
    Names,
    JitNames,
    /// The profiles of all events, while their batches are merged.
    Profile,
    History,
    Queue,
    /// All that is being merged, encoded or sent for HTTP clients.
    Requests,
    Parser,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: u64,
    wanted: Option<u64>,
    mode: Mode,
    host: Host,
    /// For the maps and rings, and for the samples on their way through the agent.
    reserved: u64,
}

pub struct Mismatch {
    pub detail: String,
    pub remedy: &'static str,
}

impl Budget {
    pub fn new(wanted: Option<u64>, mode: Mode, host: Host) -> Self {
        let default = match mode {
            Mode::Daemon => 256 * MIB + host.cpus * MIB,
            Mode::Record => 2048 * MIB,
        };
        // The cgroup also pays for the agent's code, its page tables and its sockets. A recording's
        // command lives there too.
        let allowed = host.memory_limit.map_or(u64::MAX, |limit| match mode {
            Mode::Daemon => limit / 8 * 7,
            Mode::Record => limit / 2,
        });
        let bytes = wanted.unwrap_or(default).min(allowed).max(fixed(host) + LEAST_SPARE);
        Self { bytes, wanted, mode, host, reserved: 0 }
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// Says why it is not what the user wants, or does not fit the cgroup.
    pub fn mismatch(self) -> Option<Mismatch> {
        let (size, Host { cpus, memory_limit }) = (ByteSize(self.bytes), self.host);
        let (detail, remedy) = match (memory_limit.map(ByteSize), self.wanted.map(ByteSize)) {
            (Some(limit), _) if limit < size => (
                format!("Cairn may need {size}, and its cgroup allows {limit}"),
                "raise the memory limit",
            ),
            (Some(limit), Some(wanted)) if size < wanted => (
                format!(
                    "the memory budget is {size} and not {wanted}, as the cgroup allows {limit}"
                ),
                "raise the memory limit",
            ),
            (_, Some(wanted)) if wanted < size => (
                format!("the memory budget is {size} and not {wanted}, the least for {cpus} CPUs"),
                "raise memory_budget",
            ),
            _ => return None,
        };
        Some(Mismatch { detail, remedy })
    }

    /// The most that a part may take of what is not reserved. The shares add up to the whole.
    pub fn share(self, part: Part) -> u64 {
        let percent = match (part, self.mode) {
            (Part::Parser, _) => 30,
            (Part::Model, _) => 11,
            (Part::JitNames, _) => 8,
            (Part::Names, _) => 5,
            (Part::Profile, Mode::Record) => 46,
            (Part::History | Part::Queue | Part::Requests, Mode::Record) => 0,
            (Part::Profile, Mode::Daemon) => 16,
            (Part::Requests, Mode::Daemon) => 14,
            (Part::Queue, Mode::Daemon) => 10,
            (Part::History, Mode::Daemon) => 6,
        };
        self.percent(100).saturating_sub(self.reserved) * percent / 100
    }

    fn percent(self, percent: u64) -> u64 {
        (self.bytes - fixed(self.host)) * percent / 100
    }
}

fn fixed(host: Host) -> u64 {
    FIXED + host.cpus * FIXED_PER_CPU
}
