//! The user registers that the kernel saved on entry.

use core::mem::offset_of;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs,
};
use aya_ebpf::programs::PerfEventContext;
use cairn_ebpf::unwind::Registers;

use crate::helpers::{opaque, read_kernel};

/// The bytes below the stack pointer that a function may use, and a rule may therefore read.
pub const RED_ZONE: u64 = 128;

/// How far below the thread pointer `pthread_self()` may be.
pub const THREAD_DESCRIPTOR_BYTES: u64 = 0;

/// The bits of an address that system calls heed.
pub const UNTAGGED: u64 = u64::MAX;

const EXECVE: u64 = 59;
const EXECVEAT: u64 = 322;
const USER_32_CS: u16 = 0x23;
const LOCAL_SEGMENT: u16 = 0x4;

#[inline(always)]
pub fn interrupted_the_kernel(ctx: &PerfEventContext) -> bool {
    const PRIVILEGE_LEVEL: u64 = 0x3;
    // SAFETY: the context is the event's.
    let selector = unsafe { (&raw const (*ctx.ctx).regs.cs).read_volatile() };
    selector & PRIVILEGE_LEVEL == 0
}

/// The arguments of the system call that the current thread is entering.
#[inline(always)]
pub fn system_call_arguments() -> [u64; 6] {
    // SAFETY: the task is the current one.
    let saved = opaque(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64);
    let [r10, r9, r8, _, _, dx, si, di]: [u64; 8] =
        read_kernel(saved.wrapping_add(offset_of!(SavedRegisters, r10) as u64));
    [di, si, dx, r10, r8, r9]
}

/// Where the current thread will go on in user mode.
#[inline(always)]
pub fn next_instruction() -> u64 {
    // SAFETY: the task is the current one.
    let saved = opaque(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64);
    read_kernel(saved.wrapping_add(offset_of!(SavedRegisters, ip) as u64))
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
    system_call: u64,
    ip: u64,
    cs: u64,
    flags: u64,
    sp: u64,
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
        let selector = self.cs as u16;
        selector == USER_32_CS || selector & LOCAL_SEGMENT != 0
    }

    #[inline(always)]
    pub fn to_registers(&self) -> Registers {
        Registers::interrupted(
            self.ip,
            [
                self.ax, self.dx, self.cx, self.bx, self.si, self.di, self.bp, self.sp, self.r8,
                self.r9, self.r10, self.r11, self.r12, self.r13, self.r14, self.r15,
            ],
        )
    }
}
