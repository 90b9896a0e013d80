//! From an address to its rule: hot range, then chunk, then row.
//!
//! The searches take a fixed number of steps and do not branch on what they read, so that the
//! verifier has one path to follow through them.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use super::PackedRule;
use crate::setup::PAGE_BYTES;
use crate::tracking::Generation;

/// A file's rows are loaded in chunks, each covering this many bytes of the file.
pub const CHUNK_BYTES: u64 = 1 << 15;

pub const HOT_RANGES: usize = 128;

pub const ROWS_PER_CELL: usize = 4;

/// The code that one process has been seen in, during one generation.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct HotRanges {
    pub generation: Generation,
    pub pid: u64,
    /// Sorted, and filled up with [`HotRange::UNUSED`].
    pub ranges: [HotRange; HOT_RANGES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct HotRange {
    pub start: u64,
    pub end: u64,
    /// The page of the file that is mapped at `start`.
    pub page: u32,
    /// A file's ID, or one of the constants below.
    pub file: u32,
}

impl HotRange {
    /// The range holds no file-backed code at all.
    pub const NO_FILE: u32 = 0;
    pub const UNREADABLE_FILE: u32 = 1;
    /// A file that a JIT writes its code to.
    pub const GENERATED_FILE: u32 = 2;

    pub const UNUSED: Self = Self { start: 1 << 62, end: 0, page: 0, file: Self::NO_FILE };

    #[inline(always)]
    pub const fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.page as u64 * PAGE_BYTES)
    }
}

impl HotRanges {
    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<HotRange> {
        // The barrier keeps the modulo: older verifiers know no bounds for the result of an `|`.
        let at = |index: u64| &self.ranges[black_box(index) as usize % HOT_RANGES];
        let mut index = 0;
        for bit in (0..HOT_RANGES.ilog2()).rev() {
            index |= one_if_at_most(at(index | 1 << bit).start, address) << bit;
        }
        let range = *at(index);
        (range.start <= address && address < range.end).then_some(range)
    }
}

/// From `start` up to the next row, one rule finds the caller.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    /// Bytes from the start of the chunk.
    pub start: u16,
    /// An index into the chunk's rules.
    pub rule: u16,
}

/// The unit of the arena that holds all chunks: four rows, or one rule.
pub type Cell = [Row; ROWS_PER_CELL];

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ChunkKey {
    pub file: u32,
    pub index: u32,
}

impl ChunkKey {
    #[inline(always)]
    pub const fn containing(file: u32, offset: u64) -> Self {
        Self { file, index: (offset / CHUNK_BYTES) as u32 }
    }
}

/// Where a chunk lies in the arena.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ChunkPlace {
    /// The cell of the first row. The last cell of rows repeats the last row until it is full.
    pub rows: u32,
    /// The cell of the first rule, which is the one after the rows.
    pub rules: u32,
}

impl ChunkPlace {
    /// The rule for a file offset within this chunk.
    #[inline(always)]
    pub fn rule<'a>(
        self,
        offset: u64,
        cell: impl Fn(u32) -> Option<&'a Cell>,
    ) -> Option<PackedRule> {
        let offset = offset % CHUNK_BYTES;
        let last = u64::from(self.rules.wrapping_sub(1));
        let mut index = u64::from(self.rows);
        for bit in (0..(CHUNK_BYTES / ROWS_PER_CELL as u64).ilog2()).rev() {
            let stride = one_if_at_most(index + (1 << bit), last) << bit;
            let start = cell((index + stride) as u32)?[0].start;
            index += stride * one_if_at_most(start.into(), offset);
        }
        let mut rule = 0;
        for row in cell(index as u32)? {
            rule ^= (rule ^ u64::from(row.rule)) * one_if_at_most(row.start.into(), offset);
        }
        cell(self.rules.wrapping_add(rule as u32)).map(|&cell| bytemuck::cast(cell))
    }
}

/// One if `a <= b`, else zero, for numbers below 2⁶³. Not a mask of all ones: for each `&` with such
/// a mask, newer verifiers follow two paths.
#[inline(always)]
fn one_if_at_most(a: u64, b: u64) -> u64 {
    // Without the barrier the compiler sees a comparison, and BPF compares by branching.
    black_box(b.wrapping_sub(a) >> 63) ^ 1
}
