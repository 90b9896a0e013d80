//! What the agent tells the programs when it loads them, and the counters that they keep for it.

use bytemuck::{Pod, Zeroable};

use crate::context::ContextSetup;
use crate::fatal::FatalSetup;
use crate::probe::ProbeSetup;

/// Every process in the agent's PID namespace is profiled.
pub const SCOPE_ALL: u32 = 0;
/// The tasks under the cgroup in `CGROUP` are.
pub const SCOPE_CGROUP: u32 = 1;
/// The processes whose bit is set in `FOLLOWED` are. A child inherits its parent's bit.
pub const SCOPE_FOLLOWED: u32 = 2;

/// The words of `FOLLOWED`: one bit for each PID that Linux can give out.
pub const FOLLOWED_WORDS: u32 = (1 << 22) / 64;

/// The smallest page. Stacks are read, and files' offsets counted, in these on every machine.
pub const PAGE_BYTES: u64 = 4096;

/// The most events that are sampled at once.
pub const MAX_EVENTS: usize = 8;

/// The entries of `RATES`: one for each event, and the rest for threads to share.
pub const RATE_SLOTS: u32 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Setup {
    pub cold_bytes_per_second: u64,
    /// This machine's own page size.
    pub page_bytes: u64,
    /// The bits that a user address can have.
    pub address_mask: u64,
    /// The nanoseconds between the ticks of `cpu_event`.
    pub cpu_period: u64,
    pub scope: u32,
    /// The inode number of the agent's PID namespace.
    pub pid_namespace: u32,
    /// A thread whose children are followed although it is not, or zero.
    pub launcher: u32,
    /// The most stack that a cold sample copies, in pieces of `COLD_STACK_BYTES`.
    pub cold_pieces: u32,
    /// The index of the event for CPU time, or else of that for wall time, or `u32::MAX`.
    pub cpu_event: u32,
    /// The index of the event that follows waits, or `u32::MAX`. If a clock samples that event too,
    /// it is wall time.
    pub off_cpu_event: u32,
    /// The index of the `mmap` event, if there is one.
    pub mapping_event: u32,
    /// One of the `MAPPINGS_*`.
    pub mappings: u32,
    /// Bit `n` is set if event `n` counts page faults.
    pub fault_events: u32,
    /// Bit `n` is set if event `n` must leave half of the cold ring to CPU time.
    pub yielding_events: u32,
    pub rates: [RateSetup; MAX_EVENTS],
    pub offsets: Offsets,
    pub lock: LockLayout,
    pub lookup: LookupLayout,
    /// The sampler wakes the agent when a round has this many keys, which is half of the room.
    pub keys_per_round: u32,
    /// Bit `n` is set if the frames of the runtime with that ID are walked.
    pub runtimes: u64,
    pub context: ContextSetup,
    pub probes: ProbeSetup,
    pub fatal: FatalSetup,
    /// Bit `n` is set if event `n` has a filter, which begins at predicate `n * MAX_PREDICATES`.
    pub filtered_events: u64,
}

/// How often an event is sampled, if the programs see every occurrence and choose among them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RateSetup {
    /// The occurrences or bytes for each sample, or zero to go by `interval`.
    pub period: u64,
    /// The mean nanoseconds between two samples on the node.
    pub interval: u64,
}

/// What changes while the programs run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    pub round: u64,
    /// Samples are taken only while this is 1.
    pub sampling: u64,
    /// The launcher's child until it has loaded the command: it is still Cairn's code.
    pub launching: u64,
    /// Those for which `PROCESSES` had no room. The first is logged.
    pub refused_processes: u64,
    /// 1 while the agent waits with no timer, and must be woken for a new stack.
    pub asleep: u64,
    /// At least the mapping calls that have an entry in `CALLS`. At zero, no hook looks there.
    pub calls: u64,
    /// The keys in the map of counts, for even and for odd rounds.
    pub keys: [u64; 2],
    /// With the `mmap_lock` hooks, rises before any address space on the node can gain code.
    pub code_epoch: u64,
}

/// The pivots of a maple tree's leaves, and of its other nodes.
pub const LEAF_PIVOTS: usize = 15;
pub const BRANCH_PIVOTS: usize = 9;

/// What the `mmap_lock` hooks need to know of the running kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LockLayout {
    /// 1 if the tracepoints' second argument is a cgroup's path, which the kernel is slow to make.
    pub has_cgroup_path: u32,
    /// The offset of the tree in `mm_struct`.
    pub mm_tree: u32,
    /// That of the root in the tree.
    pub tree_root: u32,
    /// Values of `enum maple_type`.
    pub leaf_kind: u32,
    pub branch_kind: u32,
}

/// What the programs for Linux 5.15 and 5.10 need in order to find a mapping, and those for 5.10 to
/// find the user registers. All but the first are offsets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LookupLayout {
    /// 1 if the mappings are in a red-black tree, as before Linux 6.1.
    pub is_red_black: u32,
    pub mm_lock_count: u32,
    pub mm_map_count: u32,
    /// Of a number that changes when a mapping is removed.
    pub mm_sequence: u32,
    pub mm_root: u32,
    pub vma_node: u32,
    pub node_left: u32,
    pub node_right: u32,
    pub task_stack: u32,
    /// From the bottom of a task's kernel stack.
    pub stack_registers: u32,
}

/// Where the running kernel keeps the fields that the programs read, named `struct_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_cgroups: u32,
    pub task_comm: u32,
    pub task_files: u32,
    pub task_flags: u32,
    pub task_group_leader: u32,
    pub task_mm: u32,
    pub task_nsproxy: u32,
    pub task_personality: u32,
    pub task_self_exec_id: u32,
    pub task_signal: u32,
    pub task_start_time: u32,
    pub task_state: u32,
    pub task_thread_pid: u32,
    pub task_thread_pointer: u32,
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
    pub mm_brk: u32,
    pub mm_end_code: u32,
    pub mm_exe_file: u32,
    pub mm_exec_vm: u32,
    pub mm_start_brk: u32,
    pub mm_start_stack: u32,
    pub vma_start: u32,
    pub vma_end: u32,
    pub vma_file: u32,
    pub vma_flags: u32,
    pub vma_ops: u32,
    pub vma_pgoff: u32,
    pub files_fdt: u32,
    pub fdtable_max_fds: u32,
    pub fdtable_fd: u32,
    pub file_dentry: u32,
    pub file_mnt: u32,
    pub dentry_name: u32,
    pub dentry_parent: u32,
    pub vfsmount_root: u32,
    pub mount_mnt: u32,
    pub mount_parent: u32,
    pub mount_mountpoint: u32,
}

/// One CPU's counters, which only rise. The agent reads them through shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CpuCounters {
    /// For even and for odd rounds, so that a round's figures stand still once it has ended.
    pub rounds: [[RoundCounters; MAX_EVENTS]; 2],
    pub changes_sent: u64,
    pub changes_lost: u64,
    /// Waits that were sampled, and whose beginning found no room.
    pub waits_refused: u64,
    pub wait_ends_lost: u64,
    /// Heap blocks that were sampled, and found no room.
    pub blocks_refused: u64,
    /// Samples whose context found its ring full.
    pub contexts_lost: u64,
    /// Samples that were drawn by chance, and stand for others.
    pub thinned: u64,
    /// Ticks of the CPU clock for which the kernel did not run the sampler on a profiled task.
    pub skipped: u64,
    /// When the next tick is due, or zero if that is not known. This is no counter.
    pub next_tick: u64,
    /// The last task that had the kernel send SIGKILL, and to whom. These are no counters either.
    pub killer: u64,
    pub killed: u64,
    /// For an event that goes by a period, its occurrences.
    pub occurrences: [u64; MAX_EVENTS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RoundCounters {
    pub taken: u64,
    pub counts_full: u64,
    pub stack_ring_full: u64,
    pub sampler_busy: u64,
}
