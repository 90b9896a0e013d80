//! What all interpreters have in common: how the sampler is told of one, and how it sends frames.

use bytemuck::{Pod, Zeroable};

use super::JitFrames;
use crate::tracking::Span;

/// The first four bytes of a [`DescriptionHeader`], where a stack's record has its event.
pub const DESCRIPTION_MARK: u32 = u32::MAX;

/// A runtime's number, from 0 to 31.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuntimeId(pub u32);

/// Says that a process runs an interpreter, and where.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct InterpreterEntry {
    pub runtime: RuntimeId,
    pub padding: u32,
    pub state: State,
    /// The interpreter's loops, if it may call them through trampolines. Otherwise empty.
    pub behind_trampolines: [Span; 4],
    pub jit: JitFrames,
}

/// Addresses and offsets, in a layout of the runtime's own.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct State([u64; 22]);

impl State {
    pub fn new<T: Pod>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut state = Self::zeroed();
        bytemuck::bytes_of_mut(&mut state)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(value));
        state
    }

    #[inline(always)]
    pub fn get<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<Self>() && align_of::<T>() <= 8) };
        // SAFETY: the state is large enough and aligned, and any bytes are a `T`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Begins a record of the stack ring that says what a [`CodeId`] stands for. The runtime's own
/// description follows.
///
/// It is sent once in each round. It is read with a sample, while the thread is stopped in that
/// function, so the function cannot have been freed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DescriptionHeader {
    pub mark: u32,
    pub runtime: RuntimeId,
    pub round: u64,
    pub id: CodeId,
}

/// A function, as long as it exists: a hash of its address and of what it is called.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CodeId(u64);

impl CodeId {
    /// Of a frame that only marks where native code called the interpreter.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn from_hash(hash: u64) -> Self {
        Self(hash >> 17 | 1)
    }

    /// From the low 47 bits.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits << 17 >> 17)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }
}

/// From the top: a [`CodeId`], whether native code called it, and 16 bits of position.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InterpretedFrame(pub u64);

impl InterpretedFrame {
    const UNKNOWN_POSITION: u64 = 0xffff;

    #[inline(always)]
    pub fn new(code: CodeId, position: u64, is_entry: bool) -> Self {
        Self(code.0 << 17 | u64::from(is_entry) << 16 | position.min(Self::UNKNOWN_POSITION))
    }

    pub const fn code(self) -> CodeId {
        CodeId(self.0 >> 17)
    }

    /// Whether it is the outermost frame of one call of the interpreter's loop.
    pub const fn is_entry(self) -> bool {
        self.0 >> 16 & 1 == 1
    }

    /// Where in its bytecode it is, in the runtime's own unit.
    pub fn position(self) -> Option<u32> {
        Some(self.0 & 0xffff).filter(|&at| at != Self::UNKNOWN_POSITION).map(|at| at as u32)
    }
}
