//! A tracepoint's filter, compiled to a list of comparisons.
//!
//! The kernel applies a perf event's filter only after it has run the BPF programs, so the programs
//! must evaluate their own.

use bytemuck::{Pod, Zeroable};

/// In one filter.
pub const MAX_PREDICATES: usize = 16;

/// Of a text in a record, so many bytes are compared.
pub const MAX_TEXT_BYTES: u32 = 256;

/// In place of the index of the next predicate.
pub const ACCEPT: u32 = u32::MAX;
pub const REJECT: u32 = u32::MAX - 1;

// What a predicate looks at.

pub const FIELD_UNSIGNED: u32 = 0;
pub const FIELD_SIGNED: u32 = 1;
/// An array of characters.
pub const FIELD_TEXT: u32 = 2;
/// A word with the offset of a text in the record, and its length.
pub const FIELD_TEXT_AT: u32 = 3;
/// The current thread's ID, name and CPU, which a program's record lacks.
pub const FIELD_THREAD: u32 = 4;
pub const FIELD_COMM: u32 = 5;
pub const FIELD_CPU: u32 = 6;

// How a number is compared with a predicate's value. The other ways are negations of these.

pub const EQUAL: u32 = 0;
pub const LESS: u32 = 1;
pub const GREATER: u32 = 2;
pub const SHARES_A_BIT: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Predicate {
    /// One of the `FIELD_*`.
    pub field: u32,
    pub offset: u32,
    pub size: u32,
    pub comparison: u32,
    /// Where to go on if it holds, and if it does not.
    pub if_true: u32,
    pub if_false: u32,
    pub value: u64,
    pub glob: Glob,
}

impl Predicate {
    /// `word` begins with the field's bytes.
    #[inline(always)]
    pub fn holds_for(&self, word: u64) -> bool {
        let unused = 64_u32.wrapping_sub(self.size.wrapping_mul(8)) % 64;
        // With the field's sign bit at the top and flipped, both kinds compare as unsigned.
        let sign = u64::from(self.field == FIELD_SIGNED) << 63;
        let (number, value) = (word << unused, self.value << unused);
        match self.comparison {
            EQUAL => number == value,
            LESS => number ^ sign < value ^ sign,
            GREATER => number ^ sign > value ^ sign,
            _ => number & value != 0,
        }
    }
}

/// A pattern of at most 63 characters, and any number of stars. Bit `n` of a state says that the
/// text so far matches the pattern's first `n` characters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Glob {
    /// The bits that a star follows.
    pub stars: u64,
    /// The bit of the whole pattern.
    pub end: u64,
    /// For each byte, the bits that it may lead to.
    pub steps: [u64; 256],
}

impl Glob {
    pub const START: u64 = 1;

    #[inline(always)]
    pub fn step(&self, state: u64, byte: u8) -> u64 {
        state << 1 & self.steps[usize::from(byte)] | state & self.stars
    }
}
