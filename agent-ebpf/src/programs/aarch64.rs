//! The user registers that the kernel saved on entry.

use core::mem::offset_of;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs,
};
use aya_ebpf::programs::PerfEventContext;
use cairn_ebpf::unwind::Registers;

use crate::helpers::{opaque, read_kernel};
use crate::maps::setup;

/// The bytes below the stack pointer that a rule may read: Go keeps its frame pointer there.
pub const RED_ZONE: u64 = 16;

/// How far below the thread pointer `pthread_self()` may be.
pub const THREAD_DESCRIPTOR_BYTES: u64 = 4096;

/// System calls ignore the tag in an address's top byte.
pub const UNTAGGED: u64 = u64::MAX >> 8;

const EXECVE: u32 = 221;
const EXECVEAT: u32 = 281;
const EXCEPTION_LEVEL: u64 = 0xc;
const MODE_32_BIT: u64 = 0x10;

#[inline(always)]
pub fn interrupted_the_kernel(ctx: &PerfEventContext) -> bool {
    // SAFETY: the context is the event's.
    unsafe { (&raw const (*ctx.ctx).regs.pstate).read_volatile() & EXCEPTION_LEVEL != 0 }
}

/// The arguments of the system call that the current thread is entering.
#[inline(always)]
pub fn system_call_arguments() -> [u64; 6] {
    // SAFETY: the task is the current one.
    read_kernel(opaque(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64))
}

/// Where the current thread will go on in user mode.
#[inline(always)]
pub fn next_instruction() -> u64 {
    // SAFETY: the task is the current one.
    let saved = opaque(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64);
    read_kernel(saved.wrapping_add(offset_of!(SavedRegisters, ip) as u64))
}

/// The start of the kernel's `struct pt_regs`.
#[repr(C)]
pub struct SavedRegisters {
    x0_to_x28: [u64; 29],
    fp: u64,
    lr: u64,
    sp: u64,
    ip: u64,
    state: u64,
    first_argument: u64,
    system_call: u32,
}

impl SavedRegisters {
    #[inline(always)]
    pub fn read_current(&mut self) {
        // SAFETY: the helper writes no more than `self` holds, and any bytes are valid for it.
        unsafe {
            let saved = bpf_task_pt_regs(bpf_get_current_task_btf());
            bpf_probe_read_kernel(
                core::ptr::from_mut(self).cast(),
                size_of::<Self>() as u32,
                saved as *const _,
            );
        }
    }

    /// Not so inside `execve`, where the registers and the address space are of different
    /// programs, nor in a thread that the kernel made for its own use.
    #[inline(always)]
    pub fn describe_a_stack(&self) -> bool {
        self.ip != 0 && self.system_call != EXECVE && self.system_call != EXECVEAT
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        self.state & MODE_32_BIT != 0
    }

    #[inline(always)]
    pub fn to_registers(&self) -> Registers {
        Registers::interrupted(self.ip, self.sp, self.fp, self.lr, setup!(address_mask))
    }
}
