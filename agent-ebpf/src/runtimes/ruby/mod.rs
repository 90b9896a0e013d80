//! What the sampler needs to walk the frames of Ruby.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{RuntimeId, ThreadLocal};

pub const ID: RuntimeId = RuntimeId(5);

/// The `kind` of a method whose scope is the class that it is called on.
pub const SINGLETON: u32 = 1;

/// Where one version keeps each field, named `object_field`. `code` is Ruby's `iseq`, a `place` is an
/// entry of its `insns_info`, and an `entry` is a method's.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub context_stack: u16,
    pub context_words: u16,
    pub context_frame: u16,
    pub context_thread: u16,
    pub thread_context: u16,
    pub frame_bytes: u16,
    pub frame_pc: u16,
    pub frame_code: u16,
    pub frame_environment: u16,
    pub frame_jit_return: u16,
    pub code_body: u16,
    pub body_words: u16,
    pub body_instructions: u16,
    pub body_path: u16,
    pub body_label: u16,
    pub body_first_line: u16,
    /// 1 if that line is a tagged integer.
    pub first_line_shift: u16,
    pub body_places: u16,
    pub body_place_count: u16,
    pub body_place_index: u16,
    pub place_bytes: u16,
    pub entry_definition: u16,
    pub entry_owner: u16,
    pub definition_id: u16,
    /// Zero in a version that keeps a class's name among its variables.
    pub class_path: u16,
    pub class_attached: u16,
    pub singleton_flag: u16,
    pub string_length: u16,
    pub string_pointer: u16,
    /// Where a short string has its text. If that is `string_length`, its length is among its flags.
    pub string_embedded: u16,
    /// The highest ID that is its own index in the table of symbols.
    pub last_operator: u16,
    /// The first index that is free when the program starts.
    pub first_free_id: u16,
}

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Ruby {
    /// The first of the words that may point to the thread's context, and how many there are. A
    /// stripped file does not say which it is.
    pub context: ThreadLocal,
    pub candidates: u64,
    /// The address of the pointer to the table of symbols, or zero.
    pub symbols: u64,
    pub layout: Layout,
}

/// A table of places has a rank for each of its first instructions, and then blocks with a bit for each.
const FIRST_RANKS: u64 = 54;
const BLOCK_BYTES: u64 = 80;

/// How many places begin at or before this word of the code, from the index at `table`.
#[inline(always)]
pub fn places_up_to(memory: &mut impl super::Memory, table: u64, word: u64) -> u64 {
    let Some(word) = word.checked_sub(FIRST_RANKS) else {
        return memory.word(table.wrapping_add(word / 9 * 8)) >> (word % 9 * 7) & 0x7f;
    };
    let block = table.wrapping_add(FIRST_RANKS / 9 * 8 + word / 512 * BLOCK_BYTES);
    let ([before, in_parts, ..], part) = (memory.piece(block, 16), word % 512 / 64);
    let in_parts = if part == 0 { 0 } else { in_parts >> ((part - 1) * 9) & 0x1ff };
    let bits = memory.word(block.wrapping_add(16 + 8 * part)) << (63 - word % 64);
    u64::from(before as u32) + in_parts + u64::from(bits.count_ones())
}
