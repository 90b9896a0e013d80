//! What the agent tells the programs when it loads them, and the counters that they keep for it.

use bytemuck::{Pod, Zeroable};

/// Every process in the agent's PID namespace is profiled.
pub const SCOPE_ALL: u32 = 0;
/// The tasks under the cgroup in `CGROUP` are.
pub const SCOPE_CGROUP: u32 = 1;
/// The processes whose bit is set in `FOLLOWED` are. A child inherits its parent's bit.
pub const SCOPE_FOLLOWED: u32 = 2;

/// The words of `FOLLOWED`: one bit for each PID that Linux can give out.
pub const FOLLOWED_WORDS: u32 = (1 << 22) / 64;

pub const PAGE_BYTES: u64 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Setup {
    pub cold_bytes_per_second: u64,
    pub scope: u32,
    /// The inode number of the agent's PID namespace.
    pub pid_namespace: u32,
    /// A thread whose children are followed although it is not, or zero.
    pub launcher: u32,
    pub padding: u32,
    pub offsets: Offsets,
}

/// Where the running kernel keeps the fields that the programs read, named `struct_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_cgroups: u32,
    pub task_comm: u32,
    pub task_flags: u32,
    pub task_group_leader: u32,
    pub task_mm: u32,
    pub task_nsproxy: u32,
    pub task_personality: u32,
    pub task_self_exec_id: u32,
    pub task_signal: u32,
    pub task_start_time: u32,
    pub task_thread_pid: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_nr: u32,
    pub upid_ns: u32,
    pub upid_size: u32,
    pub pid_namespace_inum: u32,
    pub nsproxy_mnt_ns: u32,
    pub mnt_namespace_inum: u32,
    /// Of the `pids` controller's entry in `subsys`, or `u32::MAX` if the kernel has none.
    pub css_set_pids: u32,
    pub css_cgroup: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub mm_end_code: u32,
    pub mm_exec_vm: u32,
    pub vma_end: u32,
    pub vma_file: u32,
    pub vma_flags: u32,
    pub vma_ops: u32,
}

/// One CPU's counters, which only rise. The agent reads them through shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Tally {
    /// For even and for odd rounds, so that a round's figures stand still once it has ended.
    pub rounds: [RoundTally; 2],
    pub changes_sent: u64,
    pub changes_lost: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RoundTally {
    pub taken: u64,
    pub counts_full: u64,
    pub stack_ring_full: u64,
}
