use bytemuck::{Pod, Zeroable};

use super::PackedRule;

/// One frame's registers. Zero stands for an `fp`, an `lr` or an `x20` that is not known.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    pub(super) ip: u64,
    pub(super) sp: u64,
    /// `x29`
    pub(super) fp: u64,
    /// `x30`. Only an interrupted frame has it.
    pub(super) lr: u64,
    pub(super) x20: u64,
    /// The bits of an address. Pointer authentication keeps its signature in the others.
    pub(super) address_mask: u64,
    /// 1 if `ip` is a return address, 0 if it is the instruction that was interrupted.
    pub(super) returns: u32,
    /// 1 after a step by frame pointer, which does not tell how large the callee's frame was.
    pub(super) sp_is_lower_bound: u32,
}

impl Registers {
    #[inline(always)]
    pub const fn interrupted(ip: u64, sp: u64, fp: u64, lr: u64, address_mask: u64) -> Self {
        Self { ip, sp, fp, lr, x20: 0, address_mask, returns: 0, sp_is_lower_bound: 0 }
    }

    #[inline(always)]
    pub const fn with_x20(self, x20: u64) -> Self {
        Self { x20, ..self }
    }

    #[inline(always)]
    pub const fn x20(&self) -> u64 {
        self.x20
    }

    /// An address inside the instruction that the frame is executing.
    ///
    /// For a caller that is the call itself: the return address may belong to the next function.
    #[inline(always)]
    pub const fn instruction(&self) -> u64 {
        self.ip.wrapping_sub(self.returns as u64)
    }

    /// The address that stands for this frame in a stack, once its `rule` is known.
    ///
    /// A signal handler returns to the first byte of its trampoline, which made no call.
    #[inline(always)]
    pub fn frame_address(&self, rule: &PackedRule) -> u64 {
        if rule.is_signal() { self.ip } else { self.instruction() }
    }

    #[inline(always)]
    pub const fn stack_pointer(&self) -> u64 {
        self.sp
    }

    /// Whether this frame was reached by a return address.
    #[inline(always)]
    pub const fn has_called(&self) -> bool {
        self.returns != 0
    }

    /// `ip`, `sp` and `fp`.
    #[inline(always)]
    pub const fn position(&self) -> [u64; 3] {
        [self.ip, self.sp, self.fp]
    }

    /// Whether this is the frame that another walk has found at a position. That walk's `sp` may be
    /// only a lower bound.
    pub fn is_at(&self, [ip, _, fp]: [u64; 3]) -> bool {
        (self.ip, self.fp) == (ip, fp)
    }

    /// Becomes the caller that a VM's step has found.
    #[inline(always)]
    pub fn step_to(&mut self, [ip, sp, fp]: [u64; 3]) {
        self.return_to(ip & self.address_mask, sp, fp);
    }

    /// Becomes the caller that another walk has found at `position`.
    pub fn resume_at(&mut self, position: [u64; 3]) {
        self.step_to(position);
        self.sp_is_lower_bound = 1;
    }

    /// Whether the stack pointer is the frame's own, and not only a lower bound.
    #[inline(always)]
    pub const fn has_exact_sp(&self) -> bool {
        self.sp_is_lower_bound == 0
    }

    #[inline(always)]
    pub(super) fn return_to(&mut self, ip: u64, sp: u64, fp: u64) {
        *self = Self { returns: 1, ..Self::interrupted(ip, sp, fp, 0, self.address_mask) };
    }
}
