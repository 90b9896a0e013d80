//! Unwinding, written once: the sampler runs it on live stacks and the agent on copied ones.

mod truncation;
mod x86_64;

use bytemuck::{Pod, Zeroable};

pub use truncation::Truncation;
pub use x86_64::*;

/// A file's rows are loaded in chunks, each covering this many bytes of the file.
pub const CHUNK_BYTES: u64 = 1 << 15;

/// From `start` up to the next row, one rule finds the caller.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    /// Bytes from the start of the chunk.
    pub start: u16,
    /// An index into the chunk's rules.
    pub rule: u16,
}
