//! The records of the time that threads spend off the CPU.

use bytemuck::{Pod, Zeroable};

use crate::sampling::StackId;

/// A thread has left its CPU, is being woken, or is back on a CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct WaitRecord {
    pub time: u64,
    pub round: u64,
    /// No two living threads have the same.
    pub thread: u64,
    /// The stack that blocked or that wakes it, or [`StackId::NONE`] at the wait's end.
    pub stack_id: StackId,
    /// How many waits this one stands for. Zero in all records but the first.
    pub stride: u64,
    /// When the thread became runnable, or zero if it has not.
    pub woken: u64,
}
