//! Generations, and the records for what perf does not report.

use bytemuck::{Pod, Zeroable};

/// Which file-backed code a process had: the time of its last change.
///
/// An odd generation is the time of a sample that was taken during a change. No two samples share
/// one, so each is dated by itself.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Generation(pub u64);

impl Generation {
    /// The generation after a change that was over by `time`.
    pub const fn settled(time: u64) -> Self {
        Self((time | 1).wrapping_add(1))
    }

    pub const fn changing(time: u64) -> Self {
        Self(time | 1)
    }

    pub const fn is_settled(self) -> bool {
        self.0 & 1 == 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ProcessState {
    pub generation: Generation,
    /// The calls under way that may remove or move code.
    pub calls: u64,
    /// The process whose address space this one shares, as after `vfork`, or zero.
    pub owner: u64,
}

impl ProcessState {
    pub const fn settled(time: u64) -> Self {
        Self { generation: Generation::settled(time), calls: 0, owner: 0 }
    }

    /// The generation, unless the code may be changing.
    pub const fn settled_generation(&self) -> Option<Generation> {
        if self.calls == 0 && self.owner == 0 { Some(self.generation) } else { None }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const EMPTY: Self = Self { start: 0, end: 0 };
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ChangeRecord {
    pub time: u64,
    /// A [`ChangeKind`].
    pub kind: u64,
    pub pid: u32,
    pub tid: u32,
    pub first: Span,
    pub second: Span,
}

/// A call that may remove code sends `Began` before it does, then what it learns of the outcome,
/// then `Finished` or `FinishedInDoubt`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The code in `first` and `second` is about to be unmapped, replaced or moved.
    Began,
    /// `first` is code that is about to be moved onto other mappings.
    Leaving,
    /// `first` has moved to `second`, and taken its length.
    Moved,
    /// `first` is code after the call.
    Survived,
    /// What was neither moved nor survived is gone.
    Finished,
    /// What survived could not be found out.
    FinishedInDoubt,
    /// A new process shares the address space of the one that forked it.
    Shared,
    /// A new process was copied while its parent's code was changing.
    ForkedInDoubt,
    /// The process has loaded a new program, whose code ends with `first`. It starts in a mapping
    /// that ends with `second`.
    Executed,
    /// The process's last thread is leaving.
    Ended,
    /// `first` and `second` hold code of any kind, and are about to be unmapped or replaced. This
    /// ends the names that a JIT has given to what was there.
    Vacated,
    /// Says nothing, and wakes the agent, which is waiting for a fork or an exec.
    Nudge,
}

impl ChangeKind {
    /// The inverse of `as u64`.
    pub fn from_code(code: u64) -> Option<Self> {
        [
            Self::Began,
            Self::Leaving,
            Self::Moved,
            Self::Survived,
            Self::Finished,
            Self::FinishedInDoubt,
            Self::Shared,
            Self::ForkedInDoubt,
            Self::Executed,
            Self::Ended,
            Self::Vacated,
            Self::Nudge,
        ]
        .into_iter()
        .find(|&kind| kind as u64 == code)
    }
}
