//! Steps from one function of an Erlang process to its caller.
//!
//! Each process has a stack of its own, on which every word is a tagged term or a return address. Where
//! that stack is, and whether the innermost function has a frame on it, depends on the architecture.

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::beam::{Description, Emulator};
use cairn_ebpf::runtimes::{CodeKind, Memory, VmFrame};
use cairn_ebpf::unwind::Truncation;

use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;
use crate::vm::{Outcome, describe, kind_of};

/// A frame has at most 1,024 variables.
const MAX_FRAME_WORDS: u32 = 1100;

#[repr(C)]
pub struct Walk {
    /// The last module that was found. Within one sample it cannot change.
    module: u64,
    module_end: u64,
    identity: u64,
    /// The scheduler that this CPU last ran, where its calls of C begin their stack, and its process.
    scheduler: u64,
    base: u64,
    process: u64,
    /// How far a search has got, and what it has found.
    bounds: [u64; 2],
    slot: u64,
    found: u64,
    code: arch::Code,
}

impl Walk {
    #[inline(always)]
    pub fn begin(&mut self) {
        self.module_end = 0;
    }

    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        self.module <= address && address < self.module_end
    }

    #[inline(never)]
    fn find_module(&mut self, emulator: &Emulator, address: u64) -> bool {
        if self.holds(address) {
            return true;
        }
        let (pairs, count) = emulator.modules(&mut UserMemory);
        self.bounds = [0, count];
        repeat(20, |_| {
            let middle = self.bounds[0].wrapping_add(self.bounds[1]) / 2;
            let pair = pairs.wrapping_add(16 * middle);
            (self.module, self.module_end) = (UserMemory.word(pair), UserMemory.field(pair, 8));
            if address < self.module {
                self.bounds[1] = middle;
            } else {
                self.bounds[0] = middle + 1;
            }
            let is_done = self.holds(address) || self.bounds[0] >= self.bounds[1];
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.identity = emulator.identity(&mut UserMemory, self.module);
        self.holds(address)
    }
}

#[inline(always)]
pub fn step(scratch: &mut Scratch, _: CodeKind) -> Outcome {
    arch::step(scratch)
}

#[inline(always)]
fn is_in_module(scratch: &mut Scratch, address: u64) -> bool {
    scratch.runtimes.beam.find_module(scratch.vm.entry.state(), address)
}

/// Returns whether the frame is a function's. The code that all modules share is not shown.
#[inline(never)]
fn name(scratch: &mut Scratch) -> bool {
    let address = scratch.header.registers.instruction();
    let is_function = is_in_module(scratch, address);
    if is_function {
        let Walk { module, identity, .. } = scratch.runtimes.beam;
        scratch.vm.description.words =
            bytemuck::cast(Description { module, identity, address, padding: [0; 2] });
        scratch.vm.frame = VmFrame::function(describe(scratch));
    }
    is_function
}

/// Searches from the walk's `slot`, and leaves that behind what it has `found`.
///
/// A return address has no tag. Nor has a frame pointer, which is an address on this very stack.
#[inline(never)]
fn find_return_address(scratch: &mut Scratch) {
    scratch.runtimes.beam.found = 0;
    repeat(MAX_FRAME_WORDS, |_| {
        let walk = &mut scratch.runtimes.beam;
        let Some(word) = scratch.window.read(walk.slot) else { return ControlFlow::Break(()) };
        walk.slot = walk.slot.wrapping_add(8);
        if word % 4 != 0 || word == 0 || word.wrapping_sub(walk.slot) < 1 << 16 {
            return ControlFlow::Continue(());
        }
        walk.found = word;
        ControlFlow::Break(())
    });
}

#[inline(never)]
fn return_to_found(scratch: &mut Scratch) -> Outcome {
    let Walk { found, slot, .. } = scratch.runtimes.beam;
    if found == scratch.vm.entry.state::<Emulator>().exit {
        scratch.vm.frame = scratch.vm.frame.outermost();
    } else if found == 0 || kind_of(scratch, found) != CodeKind::Generated {
        return Err(Truncation::VmFrame);
    }
    scratch.header.registers.step_to([found, slot, 0]);
    Ok(())
}

/// Finds the scheduler that has `address` near the base of its stack. If there is none, the walk's `base`
/// and `process` are zero.
#[inline(never)]
fn find_scheduler(scratch: &mut Scratch, address: u64) {
    let (emulator, walk): (&Emulator, _) = (scratch.vm.entry.state(), &mut scratch.runtimes.beam);
    (walk.base, walk.process) = (0, 0);
    repeat(emulator.scheduler_count, |_| {
        walk.scheduler = walk.scheduler.checked_rem(emulator.scheduler_count.into()).unwrap_or(0);
        let scheduler =
            emulator.schedulers.wrapping_add(walk.scheduler * u64::from(emulator.scheduler_bytes));
        let base = UserMemory.word(scheduler);
        if base.wrapping_sub(address) < 256 {
            walk.base = base;
            walk.process = UserMemory.field(scheduler, emulator.scheduler_process);
            return ControlFlow::Break(());
        }
        walk.scheduler += 1;
        ControlFlow::Continue(())
    });
}
