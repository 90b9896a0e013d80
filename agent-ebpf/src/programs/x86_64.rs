//! What is particular to this architecture: its saved registers and its system calls.

use core::mem::offset_of;

use aya_ebpf::programs::PerfEventContext;
use cairn_ebpf::unwind::Registers;

use crate::helpers::read_user;

/// The bytes below the stack pointer that a function may use, and a rule may therefore read.
pub const RED_ZONE: u64 = 128;

/// How far below the thread pointer `pthread_self()` may be.
pub const THREAD_DESCRIPTOR_BYTES: u64 = 0;

/// The bits of an address that system calls heed.
pub const UNTAGGED: u64 = u64::MAX;

/// A call pushes its return address.
pub const HAS_LINK_REGISTER: bool = false;
pub const LINK_REGISTER: usize = 0;

/// How far a breakpoint's trap moves the instruction pointer.
pub const BREAKPOINT_BYTES: u64 = 1;

/// The numbers of system calls.
pub mod call {
    pub const BRK: u32 = 12;
    pub const MMAP: u32 = 9;
    pub const MUNMAP: u32 = 11;
    pub const MREMAP: u32 = 25;
    pub const MPROTECT: u32 = 10;
    pub const PKEY_MPROTECT: u32 = 329;
    pub const FORKS: [u32; 3] = [56, 57, 435];
    pub const EXECS: [u32; 2] = [59, 322];
}

const USER_32_CS: u16 = 0x23;
const LOCAL_SEGMENT: u16 = 0x4;

#[inline(always)]
pub fn interrupted_the_kernel(ctx: &PerfEventContext) -> bool {
    const PRIVILEGE_LEVEL: u64 = 0x3;
    // SAFETY: the context is the event's.
    let selector = unsafe { (&raw const (*ctx.ctx).regs.cs).read_volatile() };
    selector & PRIVILEGE_LEVEL == 0
}

/// The kernel's `struct pt_regs`.
#[repr(C)]
pub struct SavedRegisters {
    r15: u64,
    r14: u64,
    r13: u64,
    r12: u64,
    bp: u64,
    bx: u64,
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    ax: u64,
    cx: u64,
    dx: u64,
    si: u64,
    di: u64,
    pub system_call: u64,
    pub ip: u64,
    cs: u64,
    flags: u64,
    sp: u64,
}

impl SavedRegisters {
    /// The offsets of a system call's arguments. A function has the same first three.
    pub const ARGUMENTS: [usize; 6] = [
        offset_of!(Self, di),
        offset_of!(Self, si),
        offset_of!(Self, dx),
        offset_of!(Self, r10),
        offset_of!(Self, r8),
        offset_of!(Self, r9),
    ];

    pub const RESULT: usize = offset_of!(Self, ax);
    pub const STACK_POINTER: usize = offset_of!(Self, sp);

    /// Whether the stack is aligned as it is where a function begins and where it returns.
    #[inline(always)]
    pub fn has_return_address_on_top(&self) -> bool {
        self.sp % 16 == 8
    }

    /// Does what `ret` would.
    #[inline(always)]
    pub fn return_to_caller(&mut self) {
        (self.ip, self.sp) = (read_user(self.sp).unwrap_or(0), self.sp.wrapping_add(8));
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        let selector = self.cs as u16;
        selector == USER_32_CS || selector & LOCAL_SEGMENT != 0
    }

    /// In DWARF's order.
    #[inline(always)]
    fn all_general(&self) -> [u64; 16] {
        [
            self.ax, self.dx, self.cx, self.bx, self.si, self.di, self.bp, self.sp, self.r8,
            self.r9, self.r10, self.r11, self.r12, self.r13, self.r14, self.r15,
        ]
    }

    /// `number` must be a constant.
    #[inline(always)]
    pub fn general(&self, number: usize) -> u64 {
        self.all_general()[number % 16]
    }

    #[inline(always)]
    pub fn to_registers(&self) -> Registers {
        Registers::interrupted(self.ip, self.all_general())
    }
}
