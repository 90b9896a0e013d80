//! The frames that an interpreter keeps for itself, as a stack's record holds them.

use bytemuck::{Pod, Zeroable};

/// The most that one stack has. The rest of its room is for native frames.
pub const MAX_INTERPRETED_FRAMES: usize = 768;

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
