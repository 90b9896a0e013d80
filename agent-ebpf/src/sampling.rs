//! Counts, and the records that carry stacks.
//!
//! A record in the stack ring is a [`SampleHeader`], then the kernel's frames and the user frames,
//! leaf first. A record in the cold ring is a [`ColdHeader`], the same, and a copy of the stack.

use bytemuck::{Pod, Zeroable};

use crate::tracking::Generation;
use crate::unwind::Registers;

/// Kernel and user frames together: the most that Pyroscope keeps.
pub const MAX_FRAMES: usize = 1000;

/// The most stack that a cold sample carries.
pub const COLD_STACK_BYTES: usize = 32 << 10;

/// All samples under one key saw the same code at each of their addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CountKey {
    /// Which of the sampled events this is. CPU time is zero.
    pub event: u32,
    pub pid: u32,
    pub generation: Generation,
    pub cgroup: u64,
    /// A hash of the frames, and of the process's name and time of birth.
    pub stack: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Count {
    pub samples: u64,
    pub weight: u64,
    /// When the latest sample was taken.
    pub last: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleHeader {
    pub key: CountKey,
    pub time: u64,
    /// When the process was forked, which tells it from others that had its PID.
    pub born: u64,
    pub weight: u64,
    pub round: u64,
    pub comm: [u8; 16],
    pub tid: u32,
    /// The inode number of the thread's mount namespace.
    pub mount_namespace: u32,
    pub kernel_frames: u16,
    pub user_frames: u16,
    /// A `Truncation`, or zero.
    pub truncation: u16,
    /// 1 for a kernel thread.
    pub kernel_thread: u16,
}

/// Where the sampler stopped unwinding, for the agent to go on from.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ColdHeader {
    /// The first frame that is not in the record.
    pub registers: Registers,
    /// The address of the copy's first byte.
    pub stack_start: u64,
    /// Bit `n` is set if the `n`th page that the copy touches could not be read.
    pub missing_pages: u64,
    pub sample: SampleHeader,
}
