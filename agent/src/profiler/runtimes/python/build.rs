//! Where one build of the interpreter keeps its state.

use cairn_ebpf::runtimes::python::{ABSENT, Interpreter, Layout, OBJECT_BYTES};
use cairn_profile::units::Address;
use serde::{Deserialize, Serialize};

pub type Offsets = [u16; size_of::<Layout>() / 2];

pub struct Version {
    pub minor: u16,
    pub layout: Layout,
    /// Where `_Py_DebugOffsets` has each offset.
    pub debug_offsets: Option<Layout>,
}

#[derive(Serialize, Deserialize)]
pub struct Build {
    pub minor: u16,
    pub offsets: Offsets,
    /// The distances in memory from `_PyEval_EvalFrameDefault` to `_PyRuntime` and to
    /// `PyCode_Type`. They may wrap around.
    pub to_runtime: u64,
    pub to_code_type: u64,
}

impl Build {
    /// What to tell the sampler, for a process that has `_PyEval_EvalFrameDefault` at `main_loop`.
    pub fn interpreter(&self, Address(main_loop): Address) -> Option<Interpreter> {
        let (frame_bytes, code_bytes) = self.object_bytes()?;
        Some(Interpreter {
            runtime: main_loop.wrapping_add(self.to_runtime),
            code_type: main_loop.wrapping_add(self.to_code_type),
            layout: bytemuck::cast(self.offsets),
            frame_bytes,
            code_bytes,
            minor_version: self.minor,
        })
    }

    /// No more is read than is needed, since the page behind an object may not be there.
    pub fn object_bytes(&self) -> Option<(u8, u8)> {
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
