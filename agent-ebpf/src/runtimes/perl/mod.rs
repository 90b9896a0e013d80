//! What the sampler needs to walk the contexts of Perl.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{RuntimeId, ThreadLocal};

pub const ID: RuntimeId = RuntimeId(4);

// The `kind` of a function.
pub const SUB: u32 = 0;
pub const EVAL: u32 = 1;
pub const MAIN: u32 = 2;

/// Where one version keeps each field, named `object_field`. A `statement` is Perl's `COP`, and a
/// `stack` its `PERL_SI`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub interpreter_statement: u16,
    pub interpreter_stack: u16,

    pub stack_contexts: u16,
    pub stack_previous: u16,
    pub stack_top: u16,
    pub stack_top_call: u16,
    pub context_bytes: u16,
    pub context_statement: u16,
    pub context_return: u16,
    pub context_sub: u16,
    pub statement_line: u16,
    pub statement_file: u16,
    pub sub_stash: u16,
    pub sub_glob: u16,
    pub sub_flags: u16,
    pub glob_name: u16,
    pub glob_stash: u16,
    pub stash_max: u16,
    /// Where a stash's body has its extra fields, or zero if they follow its buckets.
    pub stash_extra: u16,
    pub extra_name_count: u16,
}

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Perl {
    /// The pointer to the thread's interpreter, in a build with threads from 5.36 on.
    pub current: ThreadLocal,
    /// The address of the pointer to the main thread's, in any build with threads.
    pub first: u64,
    /// In a build without, the addresses of the current statement and stack, and of the
    /// statement that is being compiled.
    pub globals: [u64; 3],
    /// The bytes of an interpreter, which has that statement within it.
    pub interpreter_bytes: u64,
    pub layout: Layout,
}
