//! Named samples: what the profiler produces and every output consumes.

mod accounts;
#[cfg(test)]
pub mod fixtures;
mod frame;
mod labels;
mod merge;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use accounts::{Accounts, DropReason};
pub use cairn_ebpf::unwind::Truncation;
pub use frame::{Frame, FrameKind, Line, Module};
pub use labels::LabelSet;
pub use merge::{Footprint, Merger, Profile, count};

use crate::units::Pid;

/// What is sampled, and so what a sample's weight measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// Time on a CPU, in nanoseconds, sampled `frequency` times a second on each CPU.
    Cpu { frequency: u32 },
}

impl Event {
    /// The weight of one sample.
    pub fn period(self) -> u64 {
        match self {
            Self::Cpu { frequency } => 1_000_000_000 / u64::from(frequency.max(1)),
        }
    }
}

/// Numbers the batches, in the order in which they are delivered, from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Round(pub u64);

/// Everything that was sampled between two cuts.
#[derive(Clone, Debug)]
pub struct Batch {
    pub round: Round,
    pub event: Event,
    pub start: SystemTime,
    /// Measured on the monotonic clock.
    pub duration: Duration,
    pub accounts: Accounts,
    pub samples: Vec<Sample>,
}

/// All the times that one process was seen with one stack.
#[derive(Clone, Debug)]
pub struct Sample {
    pub process: Arc<Process>,
    pub stack: Stack,
    pub count: u64,
    /// In the event's unit.
    pub weight: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first, 1,000 at most and never none. A truncated stack ends in its marker.
    pub frames: Arc<[Arc<Frame>]>,
    pub truncation: Option<Truncation>,
}

/// Who was running. The text is valid UTF-8, but is otherwise as the workload chose it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: Pid,
    /// The main thread's `comm`.
    pub name: String,
    /// The path of the executable in the process's own root, where it is known.
    pub executable: Option<String>,
    pub kernel_thread: bool,
    pub cgroups: Cgroups,
    /// The sampler's hash of its PID, birth, program, name and cgroups.
    pub identity: u64,
    /// Once the daemon has labelled it.
    pub labels: Option<Arc<LabelSet>>,
}

/// The IDs of a task's cgroups, which are their directories' inode numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cgroups {
    /// In the v2 hierarchy.
    pub unified: u64,
    /// In whichever hierarchy has the `pids` controller.
    pub pids: u64,
}

impl Cgroups {
    /// What the sampler knows the tasks in these cgroups by.
    pub fn key(self) -> u64 {
        cairn_ebpf::sampling::cgroups_key(self.unified, self.pids)
    }
}
