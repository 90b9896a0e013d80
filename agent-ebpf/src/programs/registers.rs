//! The user registers that the kernel saved on entry.

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs,
};

use bytemuck::Pod;

use crate::arch::{SavedRegisters, call};
use crate::helpers::{IS_FOR_5_10, read_kernel};
use crate::maps::setup;
use crate::task::{Task, field};

/// They are at the top of the task's kernel stack.
#[inline(always)]
fn current() -> *const SavedRegisters {
    if IS_FOR_5_10 {
        let stack: u64 = field(Task::current().0, setup!(lookup.task_stack));
        return stack.wrapping_add(setup!(lookup.stack_registers).into()) as *const _;
    }
    // SAFETY: the task is the current one.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as *const _ }
}

/// After Linux 5.10, the verifier knows what [`current`] points to, and allows plain loads.
///
/// # Safety
///
/// `field` must be a whole field of that.
#[inline(always)]
unsafe fn load<T: Pod>(field: *const T) -> T {
    // SAFETY: the registers last as long as the task.
    if IS_FOR_5_10 { read_kernel(field as u64) } else { unsafe { field.read_volatile() } }
}

/// The number and arguments of the system call that the current thread is in. Outside one, the
/// number is no call's.
#[inline(always)]
pub fn system_call() -> (u32, [u64; 6]) {
    let saved = current();
    // SAFETY: these are whole fields.
    unsafe {
        let argument = |at| load(saved.byte_add(at).cast::<u64>());
        let number = load(&raw const (*saved).system_call) as _;
        (number, SavedRegisters::ARGUMENTS.map(argument))
    }
}

/// The first three, if the current thread is at the start of a function.
#[inline(always)]
pub fn function_arguments() -> [u64; 3] {
    let [first, second, third, ..] = SavedRegisters::ARGUMENTS;
    [first, second, third].map(saved_at)
}

/// If the current thread is about to return from a function.
#[inline(always)]
pub fn function_result() -> u64 {
    saved_at(SavedRegisters::RESULT)
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    saved_at(SavedRegisters::STACK_POINTER)
}

#[inline(always)]
fn saved_at(offset: usize) -> u64 {
    // SAFETY: as in `system_call`.
    unsafe { load(current().byte_add(offset).cast::<u64>()) }
}

/// Where the current thread will go on in user mode.
#[inline(always)]
pub fn next_instruction() -> u64 {
    // SAFETY: as in `system_call`.
    unsafe { load(&raw const (*current()).ip) }
}

impl SavedRegisters {
    #[inline(always)]
    pub fn read_current(&mut self) {
        self.read_from(current());
    }

    #[inline(always)]
    pub fn read_from(&mut self, from: *const Self) {
        let (to, bytes) = (core::ptr::from_mut(self).cast(), size_of::<Self>() as u32);
        // SAFETY: the helper writes no more than `self` holds, and any bytes are valid for it.
        unsafe { bpf_probe_read_kernel(to, bytes, from.cast()) };
    }

    /// Not so inside `execve`, where the registers and the address space are of different
    /// programs, nor in a thread that the kernel made for its own use.
    #[inline(always)]
    pub fn describe_a_stack(&self) -> bool {
        self.ip != 0 && !call::EXECS.iter().any(|&number| self.system_call == number as _)
    }
}
