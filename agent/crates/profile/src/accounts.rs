use std::collections::BTreeMap;

/// What became of a batch's samples. Each figure is counted where it happens, so that
/// `taken = the batch's counts + dropped` is a check and not a definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampleCounts {
    /// Runs of the sampler on a profiled task.
    pub taken: u64,
    pub dropped: BTreeMap<DropReason, u64>,
}

/// Why a sample that was taken is in no batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DropReason {
    /// The kernel's map of counts had no room for another stack.
    CountsFull,
    /// The ring that carries a new stack's frames was full.
    StackRingFull,
    /// The agent held as many distinct stacks as it may.
    StackTableFull,
    /// It interrupted another event's sample on the same CPU.
    SamplerBusy,
}

impl DropReason {
    pub const ALL: [Self; 4] =
        [Self::CountsFull, Self::StackRingFull, Self::StackTableFull, Self::SamplerBusy];

    pub fn name(self) -> &'static str {
        match self {
            Self::CountsFull => "counts_full",
            Self::StackRingFull => "stack_ring_full",
            Self::StackTableFull => "stack_table_full",
            Self::SamplerBusy => "sampler_busy",
        }
    }
}
