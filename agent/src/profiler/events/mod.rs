//! Weights that build up after their sample was taken, perhaps many rounds later. Pure.
//!
//! The sampler counts the stack as for any event. Records of their own refer to it by a stack ID.

mod deferred;
mod mappings;
mod origins;
mod regions;
#[cfg(test)]
mod tests;
mod waits;

pub use deferred::{DeferredReader, DeferredRecords, DeferredWeights};
