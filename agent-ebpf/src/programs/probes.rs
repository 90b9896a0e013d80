//! Runs at every probed instruction. The cookie of each attachment is a [`Cookie`].

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use cairn_ebpf::probe::{BREAKPOINT_SLOTS, Cookie, Role};
use cairn_ebpf::sampling::{StackId, mix};

use crate::arch::{BREAKPOINT_BYTES, SavedRegisters};
use crate::helpers::{Shared, now, shared};
use crate::maps::{BREAKPOINTS, PROBED, setup};
use crate::sampler::{Occurrence, Target};
use crate::start::Start;
use crate::task::{Task, field};
use crate::{heap, rate, registers};

/// The room that the kernel has for an instruction that it runs out of line.
const SLOT_BYTES: u64 = 128;

#[uprobe]
fn probed(ctx: ProbeContext) {
    // SAFETY: the context is the program's own.
    let cookie = Cookie(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    let Some(target) = Target::current() else { return };
    let (event, in_kernel) = (cookie.event(), cookie.role() == Role::KernelHit as u8);
    if !in_kernel && enter_breakpoint(target.pid, cookie.cost()) == 0 {
        return;
    }
    let (is_heap, began) = (event == setup!(probes.heap_event), now());
    let weight = match is_heap {
        true => heap::reach_allocator(cookie.role().into(), target.pid),
        false => rate::weigh_hit(event, began),
    };
    if weight == 0 {
        return;
    }
    let occurrence = Occurrence {
        in_kernel,
        start: if is_heap { Start::Caller } else { Start::Here },
        ..Occurrence::new(event, if is_heap { 0 } else { weight })
    };
    match target.sample(&ctx, &occurrence) {
        StackId::NONE => {}
        stack_id if is_heap => _ = heap::follow_block(stack_id.0, weight, target.round),
        _ => rate::charge(event, rate::of(event).interval, began, weight),
    }
    if !in_kernel {
        add_probe_cost(target.pid, now().wrapping_sub(began));
    }
}

/// Returns 1 if the process is still to be probed.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enter_breakpoint(pid: u32, cost: u64) -> u32 {
    if let Some((slot, key)) = breakpoint(pid, registers::next_instruction())
        && slot.get() != key
    {
        slot.set(key);
    }
    add_probe_cost(pid, cost)
}

/// Returns 1 if the process has an entry.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_probe_cost(pid: u32, nanoseconds: u64) -> u32 {
    PROBED.get_ptr_mut(pid).map(|process| shared!(process.cost).add(nanoseconds)).is_some().into()
}

/// A slot of `BREAKPOINTS`, and what it holds if the process has lately met one at `address`.
#[inline(always)]
fn breakpoint(pid: u32, address: u64) -> Option<(Shared, u64)> {
    let key = mix(address, pid.into());
    let slot = BREAKPOINTS.get_ptr_mut((key % u64::from(BREAKPOINT_SLOTS)) as u32)?;
    Some((shared!(slot), key))
}

/// For a sample of any event that finds a thread on its way past a breakpoint: makes the saved
/// instruction pointer what it would be without the probe, since the unwind rules go by that.
#[inline(always)]
pub fn hide_breakpoint(saved: &mut SavedRegisters, pid: u32, is_in_kernel: bool) {
    let state: u64 = field(Task::current().0, setup!(probes.task_utask));
    if state != 0 && field::<u64>(state, setup!(probes.utask_active)) != 0 {
        // The kernel runs a copy of the instruction that the breakpoint has replaced.
        let done = saved.ip.wrapping_sub(field(state, setup!(probes.utask_slot)));
        if done < SLOT_BYTES {
            saved.ip = field::<u64>(state, setup!(probes.utask_address)).wrapping_add(done);
        }
    } else if BREAKPOINT_BYTES != 0 && is_in_kernel && saved.has_return_address_on_top() {
        // The trap has left the pointer behind the breakpoint. It is also there once the kernel has
        // emulated a one-byte `push`, but then the stack pointer has moved.
        let address = saved.ip.wrapping_sub(BREAKPOINT_BYTES);
        if breakpoint(pid, address).is_some_and(|(slot, key)| slot.get() == key) {
            saved.ip = address;
        }
    }
}
