//! What the sampler needs to walk the frames of PHP.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{Memory, RuntimeId, ThreadLocal};

pub const ID: RuntimeId = RuntimeId(3);

/// The `kind` of a function that is written in PHP, and of a file's own code.
pub const USER_CODE: u32 = 1;

/// Where one version keeps each field, named `object_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub globals_frame: u16,
    pub frame_op: u16,
    pub frame_function: u16,
    pub frame_flags: u16,
    pub frame_previous: u16,
    pub function_name: u16,
    pub function_class: u16,
    pub function_ops: u16,
    pub function_op_count: u16,
    pub function_file: u16,
    pub function_first_line: u16,
    pub class_name: u16,
    pub op_bytes: u16,
    pub op_line: u16,
    /// A string's text follows its length.
    pub string_length: u16,
}

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Php {
    /// `executor_globals` or, in a build with threads (ZTS), `executor_globals_offset`.
    pub globals: Global,
    /// With threads, `executor_globals_id`.
    pub globals_id: Global,
    /// With threads, the first of the words that may point to the thread's storage, and how many there
    /// are. A stripped file does not say which it is. Without threads there are none.
    pub storage: ThreadLocal,
    pub candidates: u64,
    pub layout: Layout,
    pub padding: u16,
}

/// A variable that the interpreter exports.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Global {
    pub place: u64,
    /// 1 if `place` is the library's own pointer to it. A program that links the library in may have the
    /// variable itself, and the library's copy is then unused.
    pub is_indirect: u64,
}

impl Global {
    #[inline(always)]
    pub fn address(&self, memory: &mut impl Memory) -> u64 {
        if self.is_indirect == 1 { memory.word(self.place) } else { self.place }
    }
}
