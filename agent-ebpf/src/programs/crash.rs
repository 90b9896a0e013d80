//! Samples a thread as it receives a signal that will kill its process.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cairn_ebpf::sampling::{Tag, mix};

use crate::arch::SavedRegisters;
use crate::helpers::read_kernel;
use crate::maps::{CRASHED, FAULTS, setup};
use crate::registers;
use crate::sampler::{Occurrence, Target};
use crate::start::Start;
use crate::task::{Task, field};

const SIG_DFL: u64 = 0;
const SIG_IGN: u64 = 1;

#[raw_tracepoint]
fn signalled(ctx: RawTracePointContext) {
    let tag = Tag::code_of_signal(ctx.arg::<u64>(0) as u32);
    match read_kernel(ctx.arg(2)) {
        SIG_DFL if tag != 0 => {}
        SIG_DFL | SIG_IGN => return,
        _ => {
            enter_handler(tag.into());
            return;
        }
    }
    let Some(target) = Target::current() else { return };
    if is_first_to_crash() == 1 {
        let occurrence = Occurrence::new(setup!(fatal.crash_event), 1);
        let start = Start::Fault;
        target.sample(&ctx, &Occurrence { tag, in_kernel: false, start, ..occurrence });
    }
}

/// Several threads may run into one bug at once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_first_to_crash() -> u32 {
    CRASHED.insert(key_of(Task::current().leader()), 0, BPF_NOEXIST.into()).is_ok().into()
}

/// A handler may report a fault and then raise the signal again. If it runs on a stack of its own,
/// a copy of that stack does not lead back to the fault. So the fault's registers are kept, until
/// the thread enters another handler. Returns zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enter_handler(tag: u32) -> u32 {
    let task = Task::current();
    if field::<u64>(task.0, setup!(fatal.task_signal_stack_size)) == 0 || is_on_signal_stack() {
        return 0;
    }
    if tag == 0 {
        let _ = FAULTS.remove(key_of(task));
    } else {
        let mut saved = core::mem::MaybeUninit::<SavedRegisters>::uninit();
        // SAFETY: reading fills all of it.
        let saved = unsafe { &mut *saved.as_mut_ptr() };
        saved.read_current();
        // The map evicts, and so always has room.
        let _ = FAULTS.insert(key_of(task), &*saved, 0);
    }
    0
}

/// Replaces the registers of a handler on its own stack with those of the fault that it handles.
#[inline(always)]
pub fn return_to_fault(saved: &mut SavedRegisters) {
    if is_on_signal_stack()
        && let Some(fault) = FAULTS.get_ptr(key_of(Task::current()))
    {
        saved.read_from(fault);
    }
}

#[inline(always)]
fn is_on_signal_stack() -> bool {
    let task = Task::current();
    let start: u64 = field(task.0, setup!(fatal.task_signal_stack));
    registers::stack_pointer().wrapping_sub(start)
        < field(task.0, setup!(fatal.task_signal_stack_size))
}

#[inline(always)]
fn key_of(task: Task) -> u64 {
    mix(task.0, task.start_time())
}
