//! Machine code that a runtime has generated. It is in no file, and changes with no system call.

use std::ops::Range;
use std::sync::Arc;

use crate::profiler::model::Mapping;
use cairn_ebpf::runtimes::{CodeId, JitFrames};
use cairn_ebpf::sampling::SLICE_NANOSECONDS;
use cairn_ebpf::tracking::Span;
use cairn_profile::Line;
use cairn_profile::units::{Address, Pid, Tid, Timestamp};
use cairn_worker::protocol::{Interpreter, JitFrame};

use super::Settings;
use crate::profiler::files::Files;
use crate::profiler::model::{Layout, Vacancy};
use crate::profiler::stats::Stats;

pub trait GeneratedCode: Send + Sync {
    /// Called soon after a process has been sampled in such code. It must not block.
    fn follow(&self, process: &SampledProcess);

    /// A function for each frame, where it is certain. It may block for a bounded time.
    fn symbolize(&self, frames: &[GeneratedFrame]) -> Vec<Option<Line>>;
}

/// What a runtime gets to start with.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub files: &'a Files,
    pub stats: &'a Arc<Stats>,
    /// For the names that it keeps.
    pub max_bytes: usize,
    /// A recording asks again at its end, so the names of ended processes must be kept until then.
    pub is_recording: bool,
}

/// A process, whatever becomes of its PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: Pid,
    pub born: Timestamp,
}

pub struct SampledProcess {
    pub id: ProcessId,
    pub thread: Tid,
    pub layout: Layout,
    /// Where it has been sampled since the last call.
    pub addresses: foldhash::HashSet<Address>,
}

/// A stretch of time within which the sampler does not tell samples apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeSlice(u64);

impl TimeSlice {
    pub fn around(time: Timestamp) -> Self {
        Self(time.0 / SLICE_NANOSECONDS)
    }

    pub fn span(self) -> Range<Timestamp> {
        Timestamp(self.0 * SLICE_NANOSECONDS)..Timestamp((self.0 + 1) * SLICE_NANOSECONDS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GeneratedFrame {
    pub process: ProcessId,
    pub slice: TimeSlice,
    pub address: Address,
    pub vacancy: Vacancy,
    /// What its VM calls such code, for want of a name.
    pub label: Option<CodeId>,
}

/// How to leave the code of an interpreter's JIT, in a process that has this mapping of its file.
pub fn jit_frames(interpreter: &Interpreter, mapping: &Mapping) -> Option<JitFrames> {
    let Range { start, end } = mapping.range;
    let in_loop = match interpreter.jit_frame? {
        JitFrame::OfLoop(offset) => offset.0.wrapping_sub(mapping.offset.0).wrapping_add(start.0),
        JitFrame::SavedRegisters => 0,
    };
    Some(JitFrames { callers: Span { start: start.0, end: end.0 }, in_loop })
}
