//! What the sampler needs to walk CPython's frames, and what it says of their code.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::RuntimeId;

pub const ID: RuntimeId = RuntimeId(0);

/// In a [`Layout`], a field that this version lacks.
pub const ABSENT: u16 = u16::MAX;

/// The fields of a frame and of a code object lie within this many bytes.
pub const OBJECT_BYTES: usize = 256;
/// A longer name or path is cut.
pub const TEXT_BYTES: usize = 256;
/// Lines that a longer table holds are unknown.
pub const LINE_TABLE_BYTES: usize = 4096;

/// Where one version keeps each field, named `object_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    pub thread_frame: u16,
    /// Where `thread_frame` points at a `_PyCFrame`, the frame's place in that.
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// An index or, where there is `code_bytecode`, a pointer.
    pub frame_instruction: u16,
    /// With neither this nor `frame_owner`, native code calls every frame.
    pub frame_is_entry: u16,
    pub frame_owner: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_first_line: u16,
    pub code_lines: u16,
    pub code_bytecode: u16,
    pub text_length: u16,
    pub text_state: u16,
    /// The characters of an ASCII string.
    pub text_ascii: u16,
    /// Those of any other.
    pub text_wide: u16,
    pub bytes_data: u16,
}

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
    pub layout: Layout,
    /// How much of each must be read.
    pub frame_bytes: u8,
    pub code_bytes: u8,
    pub minor_version: u16,
}

/// The description of a code object. Its line table follows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeRecord {
    pub minor_version: u32,
    pub first_line: u32,
    pub name: Text,
    pub file: Text,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Text {
    /// The bytes of each character, or zero if the string could not be read.
    pub width: u32,
    /// Of the whole string.
    pub bytes: u32,
    pub hash: u64,
    pub words: [u64; TEXT_BYTES / 8],
}
