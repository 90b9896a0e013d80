//! What the sampler needs to step through the stacks of Erlang's processes.

pub mod aarch64;
// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{Memory, RuntimeId};

pub const ID: RuntimeId = RuntimeId(7);

/// One emulator.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Emulator {
    /// The address of the lists of modules, and of the number of the one that is in use.
    pub module_lists: u64,
    pub active_list: u64,
    /// What a process's first function returns to.
    pub exit: u64,
    /// The array of schedulers. Each begins with the address at which its calls of C begin their stack.
    pub schedulers: u64,
    pub scheduler_count: u32,
    pub scheduler_bytes: u32,
    pub scheduler_process: u16,
    /// Where a module's header lists its functions.
    pub module_functions: u16,
    pub padding: u32,
}

impl Emulator {
    /// The address of the sorted pairs of each module's start and end, and their number.
    #[inline(always)]
    pub fn modules(&self, memory: &mut impl Memory) -> (u64, u64) {
        let list = self.module_lists.wrapping_add(memory.word(self.active_list) % 4 * 32);
        let [pairs, count, ..] = memory.piece(list, 16);
        (pairs, count)
    }

    /// The start of the module's digest. New code may get the place of old code that was purged.
    #[inline(always)]
    pub fn identity(&self, memory: &mut impl Memory, module: u64) -> u64 {
        let digest = memory.field(module, self.module_functions.wrapping_sub(16));
        memory.word(digest)
    }
}

/// One frame, as the sampler describes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    /// The address of its module's header.
    pub module: u64,
    /// [`Emulator::identity`]
    pub identity: u64,
    pub address: u64,
    pub padding: [u64; 2],
}
