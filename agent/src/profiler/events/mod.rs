//! Deferred weights: those that build up after their sample was taken, perhaps many rounds later.
//!
//! When a thread blocks, or maps or allocates memory, the sampler counts its stack as for any event. How long the
//! wait lasts, or the memory lives, comes later in records that refer to the stack by its ID.

mod deferred;
mod heap;
mod mappings;
mod origins;
mod regions;
#[cfg(test)]
mod tests;
mod victims;
mod waits;
mod wakers;

pub use deferred::{DeferredReader, DeferredRecords, DeferredRings, DeferredWeights};
pub use victims::CGROUP_LABEL;
