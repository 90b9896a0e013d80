//! The sizes that the budget hands down to the kernel and the engine.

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
    /// For the address spaces in the model.
    pub model_bytes: u32,
    /// For the names of generated code.
    pub jit_names_bytes: u32,
    /// For unwind rows. At least 64 KiB.
    pub unwind_rows_bytes: u32,
}
