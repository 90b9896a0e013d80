//! The frames of a JIT that belongs to an interpreter, and keeps no frame pointer.

use bytemuck::{Pod, Zeroable};

use crate::tracking::Span;
use crate::unwind::{PackedRule, Registers, Step, drop_jit_padding, step};

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct JitFrames {
    /// The interpreter's own code, which is what calls the JIT's. Empty if it has no such JIT.
    pub callers: Span,
    /// An address in the interpreter's loop, if the JIT's code is jumped to and runs in that frame.
    /// Otherwise zero, and the code has a frame of three saved registers.
    pub in_loop: u64,
}

impl JitFrames {
    /// Takes a step by `rule`, and returns whether it has led into the interpreter. If not, the code
    /// was another JIT's, and the caller must put the registers back.
    #[inline(always)]
    pub fn step(
        &self,
        rule: &PackedRule,
        registers: &mut Registers,
        read: impl FnMut(u64) -> Option<u64>,
    ) -> bool {
        drop_jit_padding(rule, registers);
        matches!(step(rule, registers, read), Ok(Step::Caller))
            && (self.callers.start..self.callers.end).contains(&registers.instruction())
    }
}
