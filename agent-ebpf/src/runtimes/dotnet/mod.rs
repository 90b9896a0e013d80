//! What the sampler needs to step through the code that .NET compiles, and what it says of it.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{Memory, RuntimeId};
use crate::sampling::mix;

pub const ID: RuntimeId = RuntimeId(6);

// These are the same from .NET 6 to 10. A method's descriptor lies in a chunk of them.
const HEADER_METHOD: u16 = 24;
const CHUNK_BYTES: u64 = 24;
const TYPE_MODULE: u16 = 24;
/// The kind of a method that has no metadata.
const DYNAMIC: u64 = 7;

pub const UNKNOWN_BUILD: u64 = 1;

/// One process's runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Clr {
    /// The address of the tree of all ranges of code or, before .NET 8, of the pointer to their list.
    pub ranges: u64,
    pub major_version: u16,
    /// How many bits of its token a method has itself. Its chunk has the rest.
    pub token_bits: u16,
    pub module_name: u16,
    pub dynamic_name: u16,
    /// Where a module has the address of its file. Zero before .NET 9, which does not say.
    pub module_base: u64,
}

/// One frame, as the sampler describes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    /// The address of its code's header, or zero for a stub.
    pub header: u64,
    /// [`Method::identity`]
    pub identity: u64,
    /// From the code's start.
    pub offset: u64,
    /// For code that can be unloaded, [`Method::build`]. Otherwise zero.
    pub build: u64,
    pub padding: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// A hash of the rest, and of the name.
    pub identity: u64,
    /// Its row in its assembly's table of methods, or zero if it is dynamic.
    pub row: u64,
    /// The address of its type.
    pub owner: u64,
    /// The address of its own name if it is dynamic, and else of its type's module's.
    pub name: u64,
}

impl Method {
    #[inline(always)]
    pub fn read(memory: &mut impl Memory, clr: &Clr, header: u64) -> Self {
        let method = memory.field(header, HEADER_METHOD);
        let fields = memory.word(method);
        let chunk = method.wrapping_sub(8 * (fields >> 16 & 0xff) + CHUNK_BYTES);
        let [owner, _, in_chunk, _] = memory.piece(chunk, CHUNK_BYTES);
        let bits = clr.token_bits % 16;
        let (row, name) = if fields >> 48 & 7 == DYNAMIC {
            (0, memory.field(method, clr.dynamic_name))
        } else {
            let module = memory.field(owner, TYPE_MODULE);
            let row = (in_chunk >> 16 << bits | fields & ((1 << bits) - 1)) & 0xff_ffff;
            (row, memory.field(module, clr.module_name))
        };
        let identity = mix(mix(mix(mix(method, row), owner), name), hash_text(memory, name));
        Self { identity, row, owner, name }
    }

    /// Tells its assembly from another of the same name, by the stamp in its file's header.
    #[inline(always)]
    pub fn build(&self, memory: &mut impl Memory, clr: &Clr) -> u64 {
        if clr.module_base == 0 {
            return UNKNOWN_BUILD;
        }
        let module = memory.field(self.owner, TYPE_MODULE);
        let file = memory.word(module.wrapping_add(clr.module_base));
        let header = file.wrapping_add(u64::from(memory.field(file, 60) as u32));
        memory.field(header, 8) << 32 | UNKNOWN_BUILD
    }
}

/// Of a C string's first 128 bytes.
#[inline(always)]
fn hash_text(memory: &mut impl Memory, address: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    let mut hash = 0;
    for index in 0..16 {
        let word = memory.word(address.wrapping_add(8 * index));
        // The lowest bit of these is at the top of the first byte that is zero.
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        hash = mix(hash, word & (zeros ^ zeros.wrapping_sub(1)));
        if zeros != 0 {
            break;
        }
    }
    hash
}
