//! Unwinding, written once: the sampler runs it on live stacks and the agent on copied ones.

pub mod aarch64;
mod tables;
mod truncation;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64::*;
pub use tables::{
    CHUNK_BYTES, Cell, ChunkKey, ChunkPlace, HOT_RANGES, HotRange, HotRanges, ROWS_PER_CELL, Row,
};
pub use truncation::Truncation;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::*;

/// Where a step led.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's.
    Caller,
    /// The frame has no caller: the stack is whole.
    Outermost,
}

#[inline(always)]
fn check_return_address(address: u64) -> Result<(), Truncation> {
    match address {
        // Some coroutines' stacks end so, but so does a walk by a wrong rule.
        0 => Err(Truncation::NullReturn),
        _ if is_user_address(address) => Ok(()),
        _ => Err(Truncation::UnreadableStack),
    }
}

#[inline(always)]
fn is_user_address(address: u64) -> bool {
    (4096..1 << 56).contains(&address)
}
