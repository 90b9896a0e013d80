//! Finds the current thread's copy of a thread-local variable.

use bytemuck::{Pod, Zeroable};

use super::Memory;

const IS_ARM64: bool = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));

/// No program is loaded lower, so a smaller number in a descriptor is no pointer.
const LOWEST_ADDRESS: i64 = 4 << 20;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadLocal {
    /// One of the constants below, or zero if there is no such variable.
    pub kind: u16,
    /// 1 for musl and 0 for glibc. Each lays out a thread's table of blocks in its own way.
    pub is_musl: u16,
    pub offset: i32,
    /// The address of a word that the dynamic linker has filled in.
    pub slot: u64,
}

impl ThreadLocal {
    /// In a program: `offset` from the thread pointer.
    pub const FIXED: u16 = 1;
    /// In a library that was loaded at the start: the slot has a further offset.
    pub const STATIC: u16 = 2;
    /// In any library: the slot has its number in the thread's table of blocks.
    pub const BLOCK: u16 = 3;
    /// As `STATIC` if the dynamic linker found room for that. Otherwise the slot points to a block's
    /// number and a further offset.
    pub const DESCRIPTOR: u16 = 4;

    /// If the thread has no copy yet, nothing can be read at the result.
    #[inline(always)]
    pub fn address(&self, memory: &mut impl Memory, thread_pointer: u64) -> u64 {
        let slot = if self.kind == Self::FIXED { 0 } else { memory.word(self.slot) };
        let is_dynamic = self.kind == Self::DESCRIPTOR && slot.cast_signed() >= LOWEST_ADDRESS;
        let base = if is_dynamic || self.kind == Self::BLOCK {
            let number = if is_dynamic { memory.word(slot) } else { slot };
            let block = self.block(memory, thread_pointer, number);
            // glibc marks a block that it has yet to allocate with -1.
            if block.cast_signed() <= 0 {
                return 0;
            }
            block.wrapping_add(if is_dynamic { memory.word(slot.wrapping_add(8)) } else { 0 })
        } else {
            thread_pointer.wrapping_add(slot)
        };
        base.wrapping_add_signed(self.offset.into())
    }

    /// Zero if the thread's table is older than the library, and too short for it.
    #[inline(always)]
    fn block(&self, memory: &mut impl Memory, thread_pointer: u64, number: u64) -> u64 {
        let is_musl = self.is_musl == 1;
        let to_table = if IS_ARM64 { -8 * i64::from(is_musl) } else { 8 };
        let table = memory.word(thread_pointer.wrapping_add_signed(to_table));
        if number > memory.word(table.wrapping_sub(if is_musl { 0 } else { 16 })) {
            return 0;
        }
        memory.word(table.wrapping_add(number.wrapping_mul(if is_musl { 8 } else { 16 })))
    }
}
