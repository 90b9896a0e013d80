//! The agent's half of unwinding: it keeps the sampler's tables, and finishes cold samples.

mod arena;
pub mod chunk;
mod hot;
mod rows;
mod stack;

pub use hot::HotAddresses;
pub use rows::{RETRY_AFTER, Rows};
pub use stack::StackCopy;
