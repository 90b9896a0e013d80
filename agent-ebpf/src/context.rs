//! A sample's context: its thread, its time, and what its application says that it was working on.
//!
//! None of that is in a count's key, or nearly every sample would have a key of its own. It travels
//! in a ring of its own, as one record for each sample. If that ring is full, a sample loses its
//! context and keeps its stack.
//!
//! A record is a [`ContextHeader`], then OpenTelemetry's attributes as the thread holds them, then
//! labels. A label is the length of its key and of its value, in a byte each, and then the two.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::ThreadLocal;
use crate::sampling::{StackId, mix};

/// For the attributes and labels of one sample together.
pub const MAX_LABEL_BYTES: usize = 1024;

/// The most threads that sampling can be limited to.
pub const MAX_CHOSEN_THREADS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ContextSetup {
    /// 1 if each sample says which thread it is of.
    pub threads: u32,
    /// 1 if the sampler looks for what applications publish.
    pub published: u32,
    /// Bit `n` is set if each sample of event `n` says when it was taken.
    pub timed_events: u32,
    /// The index of the event that samples the threads which end waits, or `u32::MAX`.
    pub waker_event: u32,
    /// The only threads to sample, followed by zeros. All zeros for every thread.
    pub chosen_threads: [u32; MAX_CHOSEN_THREADS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ContextHeader {
    pub stack_id: StackId,
    pub time: u64,
    pub weight: u64,
    pub round: u64,
    pub thread_name: [u64; 2],
    /// The bytes of the trace's ID and then of the span's, or zeros.
    pub span: [u64; 3],
    /// Zero unless threads are asked for.
    pub tid: u32,
    /// From the process's [`Publishers`], or zero.
    pub declaration: u32,
    pub event: u16,
    pub attribute_bytes: u16,
    pub label_bytes: u16,
    /// Labels that were too long or too many.
    pub omitted_labels: u16,
}

impl ContextHeader {
    /// How the record of a wait or of a mapping call refers to this one sample.
    #[inline(always)]
    pub fn sample_id(&self) -> StackId {
        StackId(mix(mix(self.stack_id.0, self.time), self.tid.into()) | 1)
    }
}

/// Where the threads of a process, or of any that maps a file, publish what they are working on.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Publishers {
    pub open_telemetry: ThreadLocal,
    pub elastic: ThreadLocal,
    pub parca: ThreadLocal,
    /// Go's `g`. Without it, that is in the register which Go reserves on arm64.
    pub goroutine: ThreadLocal,
    pub go: GoLayout,
    /// The agent's number for what the process says of itself, such as its service's name, or zero.
    pub declaration: u32,
    pub padding: u32,
}

/// All zero if the process is not written in Go.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct GoLayout {
    /// The offset of `labels` in `g`.
    pub labels: u16,
    /// That of `curg` in `m`.
    pub current: u16,
    /// 1 if the labels are in a map, and 0 if they are in a slice.
    pub is_map: u32,
}
