//! CPython.

mod code;
mod detect;
mod layouts;
mod lines;

use std::ops::Range;
use std::path::Path;

use cairn_ebpf::python::{ABSENT, Interpreter, Layout, OBJECT_BYTES};
use cairn_profile::units::FileOffset;
use serde::{Deserialize, Serialize};

use crate::profiler::model::Mapping;
pub use code::Code;
pub(super) use detect::detect;
#[cfg(any(test, fuzzing))]
pub use lines::fuzz;

const MAX_LOOP_PARTS: usize = 4;

type Offsets = [u16; size_of::<Layout>() / 2];

struct Version {
    minor: u16,
    layout: Layout,
    /// Where `_Py_DebugOffsets` has each offset.
    debug_offsets: Option<Layout>,
}

/// What one file's interpreter is like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    minor: u16,
    offsets: Offsets,
    /// `_PyEval_EvalFrameDefault`, and then the parts that the compiler has moved out of it.
    pub(super) loops: Vec<Range<FileOffset>>,
    /// From that function to `_PyRuntime` and to `PyCode_Type`, in memory. They may wrap around.
    to_runtime: u64,
    to_code_type: u64,
}

impl Build {
    pub(super) fn is_valid(&self) -> bool {
        (1..=MAX_LOOP_PARTS).contains(&self.loops.len()) && self.object_bytes().is_some()
    }

    /// What to tell the sampler, if this mapping of the file holds the interpreter's loop.
    pub fn interpreter(&self, mapping: &Mapping) -> Option<Interpreter> {
        let within = self.loops.first()?.start.0.checked_sub(mapping.offset.0)?;
        let start =
            mapping.range.start.0.checked_add(within).filter(|&at| at < mapping.range.end.0)?;
        let (frame_bytes, code_bytes) = self.object_bytes()?;
        Some(Interpreter {
            runtime: start.wrapping_add(self.to_runtime),
            code_type: start.wrapping_add(self.to_code_type),
            layout: bytemuck::cast(self.offsets),
            frame_bytes,
            code_bytes,
            minor_version: self.minor,
        })
    }

    /// No more is read than is needed, since the page behind an object may not be there.
    fn object_bytes(&self) -> Option<(u8, u8)> {
        let at: Layout = bytemuck::cast(self.offsets);
        let span = |fields: &[u16]| {
            let last = fields.iter().filter(|&&offset| offset != ABSENT).max()?;
            let end = (usize::from(*last) + 1).next_multiple_of(8);
            u8::try_from(end).ok().filter(|_| end < OBJECT_BYTES)
        };
        let frame = [
            at.frame_previous,
            at.frame_code,
            at.frame_instruction,
            at.frame_is_entry,
            at.frame_owner,
        ];
        span(&frame).zip(span(&[at.code_name, at.code_file, at.code_first_line, at.code_lines]))
    }
}

/// Whether this library runs coroutines that have only a part of their native stack's frames.
pub fn switches_stacks(library: &Path) -> bool {
    library.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_greenlet"))
}

pub fn supported() -> String {
    let minors = || layouts::VERSIONS.iter().map(|version| version.minor);
    let (oldest, newest) = (minors().min().unwrap_or(0), minors().max().unwrap_or(0));
    format!("CPython 3.{oldest} to 3.{newest} with the GIL")
}

/// `version` is what follows `python` in an executable's name, such as `3.13t`.
pub fn may_support(version: &str) -> bool {
    let Some((major, minor)) = version.split_once('.') else { return true };
    let minor = minor.trim_end_matches('d').parse();
    major == "3" && layouts::VERSIONS.iter().any(|known| Ok(known.minor) == minor)
}
