use bytemuck::{Pod, Zeroable};

use super::PackedRule;

/// A general-purpose register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u8);

impl Register {
    pub const BX: Self = Self(3);
    pub const BP: Self = Self(6);
    pub const SP: Self = Self(7);

    pub const fn from_dwarf(number: u16) -> Option<Self> {
        if number < 16 { Some(Self(number as u8)) } else { None }
    }

    pub const fn dwarf(self) -> u8 {
        self.0
    }

    pub(super) const fn from_low_bits(bits: u8) -> Self {
        Self(bits & 15)
    }

    const fn bit(self) -> u32 {
        1 << self.0
    }
}

/// One frame's registers, as far as they are known.
///
/// An interrupted frame has them all. Its callers have `rsp`, and `rbp` and `rbx` for as long as
/// the rules say where those were saved.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    pub(super) ip: u64,
    pub(super) general: [u64; 16],
    /// One bit for each of `general`.
    known: u32,
    /// 1 if `ip` is a return address, 0 if it is the instruction that was interrupted.
    returns: u32,
}

impl Registers {
    /// The registers of an interrupted frame, with `general` in DWARF order.
    #[inline(always)]
    pub const fn interrupted(ip: u64, general: [u64; 16]) -> Self {
        Self { ip, general, known: u16::MAX as u32, returns: 0 }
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
    /// A signal handler returns to the first byte of its trampoline, which made no call. So does the
    /// first function of a coroutine.
    #[inline(always)]
    pub fn frame_address(&self, rule: &PackedRule) -> u64 {
        if rule.makes_no_call() { self.ip } else { self.instruction() }
    }

    /// Whether this frame was reached by a return address.
    #[inline(always)]
    pub const fn has_called(&self) -> bool {
        self.returns != 0
    }

    #[inline(always)]
    pub const fn stack_pointer(&self) -> u64 {
        self.general[Register::SP.0 as usize]
    }

    #[inline(always)]
    pub const fn get(&self, register: Register) -> Option<u64> {
        if self.known & register.bit() == 0 {
            return None;
        }
        Some(self.general[register.0 as usize & 15])
    }

    /// `ip`, `rsp` and `rbp`, which is zero if it is not known.
    #[inline(always)]
    pub const fn position(&self) -> [u64; 3] {
        let is_known = self.known & Register::BP.bit() != 0;
        let bp = if is_known { self.general[Register::BP.0 as usize] } else { 0 };
        [self.ip, self.stack_pointer(), bp]
    }

    /// Whether this is the frame that another walk has found at `position`.
    pub fn is_at(&self, position: [u64; 3]) -> bool {
        self.position() == position
    }

    /// Becomes the caller that a VM's step has found.
    #[inline(always)]
    pub fn step_to(&mut self, [ip, sp, bp]: [u64; 3]) {
        self.known = 0;
        self.set(Register::BP, Some(bp));
        self.return_to(ip, sp);
    }

    /// Becomes the caller that another walk has found at `position`.
    pub fn resume_at(&mut self, position: [u64; 3]) {
        self.step_to(position);
    }

    /// Whether the stack pointer is the frame's own, and not only a lower bound.
    #[inline(always)]
    pub const fn has_exact_sp(&self) -> bool {
        true
    }

    /// Becomes the caller, once `rbp` and `rbx` have been restored.
    #[inline(always)]
    pub(super) fn return_to(&mut self, return_address: u64, sp: u64) {
        self.ip = return_address;
        self.returns = 1;
        self.known &= Register::BP.bit() | Register::BX.bit();
        self.set(Register::SP, Some(sp));
    }

    /// Declares that `ip` and `general` have been filled in from an interrupted frame.
    #[inline(always)]
    pub(super) fn mark_interrupted(&mut self) {
        self.known = u16::MAX.into();
        self.returns = 0;
    }

    #[inline(always)]
    pub(super) fn set(&mut self, register: Register, value: Option<u64>) {
        match value {
            Some(value) => {
                self.general[register.0 as usize & 15] = value;
                self.known |= register.bit();
            }
            None => self.known &= !register.bit(),
        }
    }
}
