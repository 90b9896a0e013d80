//! Unwinds the user stack, for as long as the agent has published what it takes.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::fatal::INNERMOST_FRAMES;
use cairn_ebpf::runtimes::CodeKind;
use cairn_ebpf::sampling::{MAX_FRAMES, SLICE_NANOSECONDS};
use cairn_ebpf::unwind::{Step, step, trampoline_rule};

use crate::helpers::repeat;
use crate::interpreter::{JitFrame, is_at_trampoline, leave_jit_frame};
use crate::maps::setup;
use crate::scratch::{Scratch, call_in_loop};
use crate::vm;

/// Adds frames from the scratch's registers on. Returns whether the stack is finished, whole or
/// truncated; if not, the registers are those of the frame whose rule is not known here.
#[inline(always)]
pub fn walk(scratch: &mut Scratch) -> bool {
    (scratch.finished, scratch.callee) = (0, 0);
    scratch.window.clear();
    vm::begin(scratch);
    // Some of a VM's frames take a turn and add nothing to the stack.
    repeat(2 * MAX_FRAMES as u32, |_| {
        if call_in_loop!(leave_frame(scratch)) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    scratch.finished == 1
}

/// Adds one frame, and returns whether the walk goes on at its caller.
#[inline(always)]
fn leave_frame(scratch: &mut Scratch) -> bool {
    let address = scratch.header.registers.instruction();
    let kind = vm::kind_of(scratch, address);
    if kind != CodeKind::Native {
        match vm::add_frame(scratch, kind) {
            Ok(()) if scratch.vm.frame.is_outermost() => {}
            Ok(()) => return true,
            Err(reason) => scratch.truncate(reason),
        }
        scratch.finished = 1;
        return false;
    }
    scratch.vm.certain = 0;
    if is_deep_crash(scratch) {
        return false;
    }
    let Some(&(mut rule)) = scratch.rules.rule(address, &scratch.header.sample) else {
        return false;
    };
    if rule.is_frame_pointer() {
        match leave_jit_frame(scratch) {
            JitFrame::Left => return true,
            JitFrame::Cold => return false,
            JitFrame::Foreign => {}
        }
    }
    if rule.is_frame_pointer() && is_at_trampoline(scratch) {
        // By way of the map, so that the verifier sees a rule like any other.
        scratch.trampoline = trampoline_rule(&scratch.header.registers).pack();
        rule = *black_box(&scratch.trampoline);
    }
    scratch.callee = address;
    if rule.is_frame_pointer() {
        scratch.mix(scratch.header.sample.time / SLICE_NANOSECONDS);
    }
    let address = scratch.header.registers.frame_address(&rule);
    let outcome = scratch.push(address).and_then(|()| {
        step(&rule, &mut scratch.header.registers, |address| scratch.window.read(address))
    });
    match outcome {
        Ok(Step::Caller) => return true,
        Ok(Step::Outermost) => {}
        Err(reason) => scratch.truncate(reason),
    }
    scratch.finished = 1;
    false
}

/// The agent can leave out the middle of an overflowed stack, and so reach its root.
#[inline(always)]
fn is_deep_crash(scratch: &Scratch) -> bool {
    setup!(fatal.crash_event) != u32::MAX
        && scratch.header.sample.key.event == setup!(fatal.crash_event)
        && usize::from(scratch.header.sample.user_frames) >= INNERMOST_FRAMES
        && scratch.vm.is_present == 0
}
