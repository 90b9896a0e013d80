//! The agent's half of unwinding: it keeps the sampler's tables, and finishes cold samples.

mod arena;
mod hot;
mod stack;
mod tables;

pub use hot::HotAddresses;
pub use stack::{StackCopy, StackPieces};
pub use tables::{RETRY_AFTER, UnwindTable};
