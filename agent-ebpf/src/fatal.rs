//! What ends a process against its will: a crash, or the OOM killer.

use bytemuck::{Pod, Zeroable};

use crate::sampling::StackId;

/// Of a crashed stack that is too deep to be whole, so many frames stay at the leaf's end.
pub const INNERMOST_FRAMES: usize = 500;

/// A victim's cgroup has a path of at most so many names, of so many bytes with their zero.
pub const CGROUP_DEPTH: usize = 12;
pub const CGROUP_NAME_BYTES: usize = 160;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FatalSetup {
    /// The index of the `crash` event, or `u32::MAX`.
    pub crash_event: u32,
    /// The index of the `oom` event, or `u32::MAX`.
    pub oom_event: u32,
    /// The most stack that a crash copies, in pieces of `COLD_STACK_BYTES`.
    pub crash_pieces: u32,
    /// Offsets, named as in `Offsets`.
    pub task_pid: u32,
    pub task_signal_stack: u32,
    pub task_signal_stack_size: u32,
    pub css_set_unified: u32,
    /// Zero if the kernel has no memory controller.
    pub css_set_memory: u32,
    pub kernfs_node_name: u32,
    pub kernfs_node_parent: u32,
}

/// A process that the OOM killer has killed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct VictimRecord {
    pub round: u64,
    /// The stack that asked for the memory, which may be another process's.
    pub stack_id: StackId,
    pub born: u64,
    pub cgroup: u64,
    pub pids_cgroup: u64,
    pub comm: [u8; 16],
    pub pid: u32,
    /// The process that asked, or zero if it is no target.
    pub allocator: u32,
    /// The names in the path of its memory cgroup, from the last on. An empty one ends them.
    pub memory_cgroup: [[u8; CGROUP_NAME_BYTES]; CGROUP_DEPTH],
}
