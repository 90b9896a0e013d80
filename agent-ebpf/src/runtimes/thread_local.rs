//! Finds the current thread's copy of a thread-local variable.

use bytemuck::{Pod, Zeroable};

use super::Memory;

const IS_ARM64: bool = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadLocal {
    /// One of the constants below, or zero if there is no such variable.
    pub kind: u32,
    pub offset: i32,
    /// The address of a word that the dynamic linker has filled in.
    pub slot: u64,
}

impl ThreadLocal {
    /// In a program: `offset` from the thread pointer.
    pub const FIXED: u32 = 1;
    /// In a library that was loaded at the start: the slot has a further offset.
    pub const STATIC: u32 = 2;
    /// In any library: the slot has its number in the thread's table of blocks, which each C library
    /// lays out in its own way.
    pub const GLIBC_BLOCK: u32 = 3;
    pub const MUSL_BLOCK: u32 = 4;

    /// If the thread has no copy yet, nothing can be read at the result.
    #[inline(always)]
    pub fn address(&self, memory: &mut impl Memory, thread_pointer: u64) -> u64 {
        let base = match self.kind {
            Self::FIXED => thread_pointer,
            Self::STATIC => thread_pointer.wrapping_add(memory.word(self.slot)),
            kind => {
                let is_musl = kind == Self::MUSL_BLOCK;
                let to_table = if IS_ARM64 { -8 * i64::from(is_musl) } else { 8 };
                let table = memory.word(thread_pointer.wrapping_add_signed(to_table));
                let entry = memory.word(self.slot).wrapping_mul(if is_musl { 8 } else { 16 });
                memory.word(table.wrapping_add(entry))
            }
        };
        base.wrapping_add_signed(self.offset.into())
    }
}
