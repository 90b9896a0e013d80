use std::path::PathBuf;

use crate::units::Pid;

/// Which tasks are profiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Every process in the agent's PID namespace.
    All,
    /// A process and its descendants, present and future.
    Process(Pid),
    /// The tasks in and below a cgroup, given as a directory of the v2 hierarchy.
    Cgroup(PathBuf),
    /// The processes that the agent's main thread starts from now on, and their descendants.
    Launched,
}

/// The sizes of the maps and rings. Rings are rounded up to a power of two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Distinct stacks that the kernel counts between two cuts. At least 1.
    pub stacks: u32,
    /// Processes whose generation the kernel keeps. At least 1.
    pub processes: u32,
    /// For each CPU's mmap, comm, fork and exit records. At least 8 KiB.
    pub tracking_ring_bytes: u32,
    /// For Cairn's own records of munmap, mremap and the like. At least 4 KiB.
    pub change_ring_bytes: u32,
    /// For the frames of new stacks. At least 4 KiB.
    pub stack_ring_bytes: u32,
    /// For cold samples. At least 4 KiB.
    pub cold_ring_bytes: u32,
    /// What cold samples may send in a second.
    pub cold_bytes_per_second: u64,
    /// Sampled waits that may be under way at once. At least 1.
    pub waits: u32,
    /// For the records of waits, and again for those of mapping calls. At least 4 KiB.
    pub event_ring_bytes: u32,
    /// Mappings whose stacks the `mmap` event remembers.
    pub mappings: u32,
    /// For the names of generated code.
    pub jit_names_bytes: u32,
    /// For unwind rows. At least 64 KiB.
    pub unwind_rows_bytes: u32,
}

impl Limits {
    pub const DAEMON: Self = Self {
        stacks: 16_384,
        processes: 16_384,
        tracking_ring_bytes: 128 << 10,
        change_ring_bytes: 256 << 10,
        stack_ring_bytes: 1 << 20,
        cold_ring_bytes: 4 << 20,
        cold_bytes_per_second: 32 << 20,
        waits: 16_384,
        event_ring_bytes: 1 << 20,
        mappings: 131_072,
        jit_names_bytes: 32 << 20,
        unwind_rows_bytes: 8 << 20,
    };

    /// One profile at a high frequency: room for a burst of a thousand cold samples.
    pub const RECORD: Self = Self {
        stacks: 65_536,
        tracking_ring_bytes: 512 << 10,
        change_ring_bytes: 1 << 20,
        stack_ring_bytes: 8 << 20,
        cold_ring_bytes: 64 << 20,
        cold_bytes_per_second: 512 << 20,
        event_ring_bytes: 16 << 20,
        mappings: 1 << 20,
        jit_names_bytes: 256 << 20,
        unwind_rows_bytes: 16 << 20,
        ..Self::DAEMON
    };
}
