//! Named samples: what the profiler produces and every output consumes.

#![doc(hidden)]

mod accounts;
pub mod encode;
mod event;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod frame;
mod labels;
mod merge;
#[cfg(test)]
mod tests;
pub mod text;
pub mod units;

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use cairn_ebpf::sampling::Tag;
pub use cairn_ebpf::unwind::Truncation;

use crate::units::Pid;
pub use accounts::{DropReason, SampleCounts};
pub use event::{Counter, Event, Rate, Unit};
pub use frame::{Frame, FrameKind, Line, Module, is_c_library};
pub use labels::LabelSet;
pub use merge::{Footprint, Merger, Profile, count};

/// Numbers the stretches between two cuts, in the order in which they are delivered, from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Round(pub u64);

/// All that was sampled of one event between two cuts.
#[derive(Clone, Debug)]
pub struct Batch {
    pub round: Round,
    pub event: Event,
    pub start: SystemTime,
    /// Measured on the monotonic clock.
    pub duration: Duration,
    pub accounts: SampleCounts,
    pub samples: Vec<Sample>,
}

/// All the times that one process was seen with one stack.
#[derive(Clone, Debug)]
pub struct Sample {
    pub process: Arc<Process>,
    pub stack: Stack,
    pub tag: Option<Tag>,
    /// Runs of the sampler. Zero if the weight stems from one in an earlier batch.
    pub count: u64,
    /// In the event's unit.
    pub weight: u64,
    pub traffic: Traffic,
}

/// For [`Event::Mmap`], what a stack's calls did, in bytes unless it says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub mapped: u64,
    pub unmapped: u64,
    /// Of the sample's count, the calls that could only unmap.
    pub unmapping_calls: u64,
    /// The part of the weight that belongs to a process which has exited, and so is final.
    pub left_at_exit: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.mapped = self.mapped.saturating_add(more.mapped);
        self.unmapped = self.unmapped.saturating_add(more.unmapped);
        self.unmapping_calls += more.unmapping_calls;
        self.left_at_exit = self.left_at_exit.saturating_add(more.left_at_exit);
    }
}

impl Sample {
    pub fn is_blank(&self) -> bool {
        self.count == 0 && self.weight == 0 && self.traffic == Traffic::default()
    }

    /// The frame whose own cost the sample is. Where every stack ends alike, that is the innermost
    /// interpreted function, or else the innermost outside the kernel and the C library.
    pub fn self_frame(&self, event: &Event) -> Option<&Frame> {
        let mut frames = self.stack.frames.iter().map(|frame| &**frame);
        let mut code = frames.clone().filter(|frame| frame.kind != FrameKind::Marker);
        let mut user =
            code.clone().filter(|frame| event.ends_alike() && frame.kind != FrameKind::Kernel);
        let caller = (user.clone().find(|frame| frame.kind == FrameKind::Interpreted))
            .or_else(|| user.clone().find(|frame| !frame.is_in_c_library()));
        caller.or_else(|| user.next()).or_else(|| code.next()).or_else(|| frames.next())
    }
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
