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

/// The largest frame that a frame pointer is believed to span. Many fibers' stacks are no larger.
const MAX_LINKED_FRAME_BYTES: u64 = 16 << 10;

/// Where a return address leads.
///
/// Zero is the base of many coroutines' stacks, but a wrong rule often finds it too. Wrong rules are
/// those of assembly that calls nothing, so zero is believed of a frame that `has_called`.
#[inline(always)]
fn follow(return_address: u64, has_called: bool) -> Result<Step, Truncation> {
    match return_address {
        0 if has_called => Ok(Step::Outermost),
        0 => Err(Truncation::NullReturn),
        _ if is_user_address(return_address) => Ok(Step::Caller),
        _ => Err(Truncation::UnreadableStack),
    }
}

/// Whether a frame pointer can be that of the frame at `sp`.
///
/// A coroutine begins with its creator's frame pointer, and a stack that has been moved keeps
/// pointers into its old place. Both lead to well-formed frames that are not this stack's callers.
#[inline(always)]
fn is_in_frame(pointer: u64, sp: u64) -> bool {
    pointer.is_multiple_of(8)
        && is_user_address(pointer)
        && pointer.wrapping_sub(sp) <= MAX_LINKED_FRAME_BYTES
}

/// The stack pointer that a goroutine had when it called C, from what Go's `asmcgocall` has noted.
///
/// A callback may move the goroutine's stack, so the note is the goroutine and its stack's depth.
/// For a call that was made on the system stack, it is zero and the stack pointer itself.
#[inline(always)]
fn goroutine_sp(
    goroutine: u64,
    depth: u64,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    const TOP_OF_STACK: u64 = 8;
    if goroutine == 0 {
        return Some(depth);
    }
    Some(read(goroutine.wrapping_add(TOP_OF_STACK))?.wrapping_sub(depth))
}

#[inline(always)]
fn is_user_address(address: u64) -> bool {
    (4096..1 << 56).contains(&address)
}
