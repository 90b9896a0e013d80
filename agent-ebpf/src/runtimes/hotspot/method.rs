//! Identifies a method by its names, so that one which is unloaded lends nothing to the next at its
//! address. The sampler does this for each interpreted frame, and the agent again once it has read
//! the names.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::Memory;
use crate::sampling::mix;

/// Named `object_field`. `code` is HotSpot's `ConstMethod`, and `pool` its `ConstantPool`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MethodLayout {
    pub method_code: u16,
    pub code_pool: u16,
    pub code_size: u16,
    pub code_name_index: u16,
    pub code_bytecode: u16,
    pub pool_class: u16,
    pub pool_entries: u16,
    pub class_name: u16,
    /// This and the next lie in a symbol's first word.
    pub symbol_length: u16,
    pub symbol_references: u16,
    pub symbol_text: u16,
    pub padding: [u16; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// Zero if there is no method at the address.
    pub identity: u64,
    /// The address of its bytecode.
    pub bytecode: u64,
    pub bytecode_size: u64,
}

impl Method {
    #[inline(always)]
    pub fn read(memory: &mut impl Memory, at: &MethodLayout, address: u64) -> Self {
        let code = memory.field(address, at.method_code);
        let pool = memory.field(code, at.code_pool);
        let index = u64::from(memory.field(code, at.code_name_index) as u16);
        let name = memory.field(pool.wrapping_add(8 * index), at.pool_entries);
        let name = hash_symbol(memory, at, name);
        let class = memory.field(pool, at.pool_class);
        let class_name = memory.field(class, at.class_name);
        let class_name = hash_symbol(memory, at, class_name);
        let bytecode_size = u64::from(memory.field(code, at.code_size) as u16);
        let identity = mix(mix(mix(code, bytecode_size), name), class_name) | 1;
        Self {
            identity: if name == 0 || class_name == 0 { 0 } else { identity },
            bytecode: code.wrapping_add(at.code_bytecode.into()),
            bytecode_size,
        }
    }

    #[inline(always)]
    pub fn holds(&self, bytecode_pointer: u64) -> bool {
        bytecode_pointer.wrapping_sub(self.bytecode) < self.bytecode_size
    }
}

/// Of the symbol's address, the random number that it was made with, its length and the end of its
/// text, where generated names differ. Zero if there is no symbol.
#[inline(always)]
fn hash_symbol(memory: &mut impl Memory, at: &MethodLayout, symbol: u64) -> u64 {
    let header = memory.word(symbol) & !(0xffff << (at.symbol_references % 8 * 8));
    let length = header >> (at.symbol_length % 8 * 8) & 0xffff;
    let text = symbol.wrapping_add(at.symbol_text.into());
    let tail = memory.piece(text.wrapping_add(length.saturating_sub(32)), length);
    // In a short symbol, the rest of the first word is padding.
    let header = header & !(u64::MAX << 48);
    if tail[0] == 0 { 0 } else { tail.into_iter().fold(mix(symbol, header), mix) | 1 }
}
