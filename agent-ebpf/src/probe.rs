//! Probes: breakpoints in a target's code, for `heap`, `uprobe` and `usdt`.
//!
//! Cairn uses no return probes. One replaces a return address on the workload's stack, which breaks
//! exceptions and Go's moving stacks, and is fatal under some seccomp filters. To learn where an
//! allocator has put a block, Cairn probes each instruction by which the allocator returns.

use bytemuck::{Pod, Zeroable};

use crate::sampling::StackId;

/// The scratches beyond one for each CPU. A probe's program can be preempted during its sample.
pub const SPARE_SCRATCHES: u32 = 32;

/// The slots of `BREAKPOINTS`.
pub const BREAKPOINT_SLOTS: u32 = 1024;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProbeSetup {
    /// The index of the first spare scratch, or zero if no process is to be probed.
    pub first_spare: u32,
    /// The index of the `heap` event, or `u32::MAX`.
    pub heap_event: u32,
    /// 1 if the agent is to be woken for each fork and exec.
    pub wakes: u32,
    /// Offsets: of `utask` in `task_struct`, and of three fields of that `uprobe_task`.
    pub task_utask: u32,
    pub utask_active: u32,
    pub utask_address: u32,
    pub utask_slot: u32,
    pub padding: u32,
}

/// What it means that a thread has come to a probed instruction.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// An occurrence of a `uprobe` or `usdt` event.
    Hit,
    /// An occurrence of a `kprobe` event.
    KernelHit,
    /// A function like `malloc(size)` begins.
    Malloc,
    /// `calloc(count, size)`
    Calloc,
    /// `realloc(block, size)`
    Realloc,
    /// `reallocarray(block, count, size)`
    ReallocArray,
    /// `memalign(alignment, size)`
    Memalign,
    /// `posix_memalign(&block, alignment, size)`
    PosixMemalign,
    /// `free(block)`
    Free,
    /// One of the functions that allocate may be returning.
    Return,
    /// Likewise, by a jump to a function that returns its first argument, such as `memset`.
    ReturnArgument,
}

impl Role {
    /// The inverse of `as u8`.
    #[inline(always)]
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0 => Self::Hit,
            1 => Self::KernelHit,
            2 => Self::Malloc,
            3 => Self::Calloc,
            4 => Self::Realloc,
            5 => Self::ReallocArray,
            6 => Self::Memalign,
            7 => Self::PosixMemalign,
            8 => Self::Free,
            9 => Self::Return,
            10 => Self::ReturnArgument,
            _ => return None,
        })
    }
}

/// What the agent tells the program about one probed instruction.
#[derive(Clone, Copy, Debug)]
pub struct Cookie(pub u64);

impl Cookie {
    /// `cost` is the nanoseconds that the kernel takes to get a thread past the breakpoint.
    pub const fn new(role: Role, event: u8, cost: u32) -> Self {
        Self(role as u64 | (event as u64) << 8 | (cost as u64) << 32)
    }

    /// A [`Role`].
    #[inline(always)]
    pub const fn role(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub const fn event(self) -> u32 {
        (self.0 >> 8) as u8 as u32
    }

    #[inline(always)]
    pub const fn cost(self) -> u64 {
        self.0 >> 32
    }
}

/// A process's entry in `PROBED`. Without one, its probes do nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProbedProcess {
    /// Stands for its heap from the attach or an exec until the next, or is zero if that is not
    /// followed.
    pub heap: u64,
    /// The nanoseconds that probes have cost it.
    pub cost: u64,
}

/// A key of `BLOCKS`, which holds the sampled blocks that are in use.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Block {
    /// As in [`ProbedProcess`].
    pub heap: u64,
    pub address: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct HeapRecord {
    pub round: u64,
    pub block: Block,
    pub stack_id: StackId,
    pub bytes: u64,
    /// How many blocks of that size this one stands for.
    pub stride: u64,
    pub pid: u32,
    /// One of the `HEAP_*`.
    pub step: u32,
}

pub const HEAP_ALLOCATED: u32 = 0;
pub const HEAP_FREED: u32 = 1;
/// An exec has discarded the heap.
pub const HEAP_REPLACED: u32 = 2;
/// The process has exited.
pub const HEAP_ENDED: u32 = 3;
