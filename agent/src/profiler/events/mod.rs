//! Deferred weights: those that build up after their sample was taken, perhaps many rounds later.
//!
//! When a thread blocks or maps memory, the sampler counts its stack as for any event. How long the
//! wait lasts, or the mapping lives, comes later in records that refer to the stack by its ID.

mod deferred;
mod mappings;
mod origins;
mod regions;
#[cfg(test)]
mod tests;
mod waits;
mod wakers;

pub use deferred::{DeferredReader, DeferredRecords, DeferredWeights};
