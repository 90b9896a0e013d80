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

/// The slots of `IGNORED`. A key can only be in the one that [`ignored_slot`] gives.
pub const IGNORED_SLOTS: u32 = 8192;

#[inline(always)]
pub fn ignored_slot(key: u64) -> u32 {
    (key % IGNORED_SLOTS as u64) as u32
}

/// The key in `IGNORED` of all tasks that are in both cgroups. That of a process is its identity.
#[inline(always)]
pub fn cgroups_key(unified: u64, pids: u64) -> u64 {
    mix(mix(1, unified), pids)
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

/// All samples under one key saw the same code at each of their addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CountKey {
    /// Which of the sampled events this is. CPU time is zero.
    pub event: u32,
    pub pid: u32,
    pub generation: Generation,
    pub cgroup: u64,
    /// A hash of the frames, and of the process's identity.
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
    /// The ID of the task's cgroup for the `pids` controller, which may be in a v1 hierarchy.
    pub pids_cgroup: u64,
    /// A hash that changes with the process's PID, birth, program, name and cgroups.
    pub identity: u64,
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
