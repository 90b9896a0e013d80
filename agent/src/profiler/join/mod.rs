//! Joins samples with the model: from a process's addresses to places in files.
//!
//! Nothing here blocks, or calls the kernel or a worker. The [`Joiner`] gets samples and replies as
//! values, and returns what it needs as [`Actions`].

mod backlog;
mod found;
mod joiner;
mod known;
mod locate;
mod resolve;
mod round;
mod sample;
#[cfg(test)]
mod tests;
mod trace;

pub use joiner::{Actions, Joiner};
pub use round::{RoundLimits, RoundStacks};
pub use sample::{Description, RawSample};
pub use trace::{RawFrame, Source, Trace};
