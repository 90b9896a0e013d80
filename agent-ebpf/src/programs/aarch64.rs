//! What is particular to this architecture: its saved registers and its system calls.

use aya_ebpf::programs::PerfEventContext;
use cairn_ebpf::unwind::Registers;

use crate::maps::setup;

/// The bytes below the stack pointer that a rule may read: Go keeps its frame pointer there.
pub const RED_ZONE: u64 = 16;

/// How far below the thread pointer `pthread_self()` may be.
pub const THREAD_DESCRIPTOR_BYTES: u64 = 4096;

/// System calls ignore the tag in an address's top byte.
pub const UNTAGGED: u64 = u64::MAX >> 8;

/// A call leaves its return address in a register.
pub const HAS_LINK_REGISTER: bool = true;
pub const LINK_REGISTER: usize = 30;

/// A breakpoint's trap leaves the instruction pointer where it is.
pub const BREAKPOINT_BYTES: u64 = 0;

/// The numbers of system calls.
pub mod call {
    pub const BRK: u32 = 214;
    pub const MMAP: u32 = 222;
    pub const MUNMAP: u32 = 215;
    pub const MREMAP: u32 = 216;
    pub const MPROTECT: u32 = 226;
    pub const PKEY_MPROTECT: u32 = 288;
    pub const FORKS: [u32; 2] = [220, 435];
    pub const EXECS: [u32; 2] = [221, 281];
}

const EXCEPTION_LEVEL: u64 = 0xc;
const MODE_32_BIT: u64 = 0x10;

#[inline(always)]
pub fn interrupted_the_kernel(ctx: &PerfEventContext) -> bool {
    // SAFETY: the context is the event's.
    unsafe { (&raw const (*ctx.ctx).regs.pstate).read_volatile() & EXCEPTION_LEVEL != 0 }
}

/// The start of the kernel's `struct pt_regs`.
#[repr(C)]
pub struct SavedRegisters {
    x0_to_x28: [u64; 29],
    fp: u64,
    lr: u64,
    sp: u64,
    pub ip: u64,
    state: u64,
    first_argument: u64,
    pub system_call: u32,
}

impl SavedRegisters {
    /// The offsets of a system call's arguments, and of a function's.
    pub const ARGUMENTS: [usize; 6] = [0, 8, 16, 24, 32, 40];

    pub const RESULT: usize = 0;
    pub const STACK_POINTER: usize = core::mem::offset_of!(Self, sp);

    #[inline(always)]
    pub fn has_return_address_on_top(&self) -> bool {
        false
    }

    /// Does what `ret` would.
    #[inline(always)]
    pub fn return_to_caller(&mut self) {
        self.ip = self.lr;
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        self.state & MODE_32_BIT != 0
    }

    /// `number` must be a constant.
    #[inline(always)]
    pub fn general(&self, number: usize) -> u64 {
        self.x0_to_x28.get(number).copied().unwrap_or(self.lr & setup!(address_mask))
    }

    #[inline(always)]
    pub fn to_registers(&self) -> Registers {
        Registers::interrupted(self.ip, self.sp, self.fp, self.lr, setup!(address_mask))
            .with_x20(self.general(20))
    }
}
