//! The memory budget. It sizes each map, ring, cache and queue, and a monitor holds the sum to it.

mod host;
mod limits;
mod monitor;
#[cfg(test)]
mod tests;

use bytesize::ByteSize;
use cairn_profile::Event;

pub use host::Host;
pub use limits::Limits;
pub use monitor::{Detail, MemoryMonitor, REMNANT};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// What does not shrink with the budget: threads, kernel symbols and idle workers.
const FIXED: u64 = 24 * MIB;
/// Likewise for each CPU: its tracking ring, its scratch and its part of the maps of processes.
const FIXED_PER_CPU: u64 = 384 * KIB;
/// The least that is left to share out.
const LEAST_SPARE: u64 = 16 * MIB;

/// What one entry takes, in the kernel and on its way through the agent.
const STACK_BYTES: u64 = 1536;
const PROCESS_BYTES: u64 = 128;
const WAIT_BYTES: u64 = 128;
const MAPPING_BYTES: u64 = 96;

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
    Profile,
    History,
    Queue,
    Parser,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: u64,
    wanted: Option<u64>,
    mode: Mode,
    host: Host,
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
        Self { bytes, wanted, mode, host }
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

    /// The most that a part may take. Few are ever full at once, so these add up to over the whole.
    pub fn share(self, part: Part) -> u64 {
        match part {
            Part::Model | Part::JitNames | Part::Queue => self.percent(12),
            Part::Names | Part::History => self.percent(6),
            Part::Profile => self.percent(25),
            Part::Parser => self.bytes / 2,
        }
    }

    /// The kernel allocates maps and rings whole. So each gets what these events need, and its
    /// share only if that is less.
    pub fn limits(self, events: &[Event]) -> Limits {
        let cpus = self.host.cpus;
        let rate: u64 = events.iter().map(|event| samples_per_second(event, cpus)).sum();
        let need = |daemon: u64, record: u64| match self.mode {
            Mode::Daemon => daemon,
            Mode::Record => record,
        };
        let by_rate = |each: u64, least: u64, most: u64| (rate * each).clamp(least, most);
        let within = |need: u64, most: u64| need.min(most).min(1 << 30) as u32;
        let ring = |need: u64, most: u64| 1 << within(need.next_power_of_two(), most).ilog2();
        Limits {
            stacks: within(
                need(by_rate(8, 4096, 65_536).next_power_of_two(), 65_536),
                self.percent(12) / STACK_BYTES,
            ),
            processes: within(16_384, self.percent(4) / PROCESS_BYTES),
            tracking_ring_bytes: ring(need(128, 512) * KIB, 128 * KIB + self.percent(8) / cpus),
            change_ring_bytes: ring(need(256 * KIB, MIB).max(cpus * 8 * KIB), self.percent(1)),
            stack_ring_bytes: ring(
                need(by_rate(512, 256 * KIB, 4 * MIB), 8 * MIB),
                self.percent(1),
            ),
            // Twice as much again may wait in the agent.
            cold_ring_bytes: ring(
                need(by_rate(2 * KIB, 2 * MIB, 16 * MIB), 64 * MIB),
                self.percent(10) / 3,
            ),
            cold_bytes_per_second: need(32 * MIB, 512 * MIB),
            waits: within(16_384, self.percent(1) / WAIT_BYTES),
            event_ring_bytes: ring(need(MIB, 16 * MIB), self.percent(1)),
            mappings: within(need(1 << 17, 1 << 20), self.percent(6) / MAPPING_BYTES),
            model_bytes: within(u64::MAX, self.share(Part::Model)),
            jit_names_bytes: within(u64::MAX, self.share(Part::JitNames)),
            unwind_rows_bytes: within(need(4 * MIB + cpus * 64 * KIB, 16 * MIB), self.percent(4)),
        }
    }

    fn percent(self, percent: u64) -> u64 {
        (self.bytes - fixed(self.host)) * percent / 100
    }
}

fn fixed(host: Host) -> u64 {
    FIXED + host.cpus * FIXED_PER_CPU
}

/// On a busy node.
fn samples_per_second(event: &Event, cpus: u64) -> u64 {
    /// For an event that has no frequency, or comes in bursts.
    const GUESS: u64 = 2000;
    match *event {
        Event::Cpu { frequency } => u64::from(frequency) * cpus,
        _ => GUESS.max(u64::from(event.subsampled_frequency().unwrap_or(0)) * cpus),
    }
}
