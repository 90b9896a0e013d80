//! What the sampler needs to walk the frames of PHP.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::RuntimeId;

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
    pub string_length: u16,
    pub string_text: u16,
}

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Php {
    /// The address of `executor_globals`.
    pub globals: u64,
    pub layout: Layout,
}
