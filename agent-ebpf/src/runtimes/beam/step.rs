//! Steps from one function of an Erlang process to its caller.
//!
//! Each process has a stack of its own, on which every word is a tagged term or a return address. C
//! code runs on its scheduler's stack, and the code that has called it says where the process's is.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::beam::{Description, Emulator};
use cairn_ebpf::runtimes::{CodeKind, Memory, VmFrame};
use cairn_ebpf::unwind::Truncation;

use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;
use crate::vm::{Outcome, describe};

/// `rbx` points just above the scheduler's stack, and `r13` to the process.
const REGISTERS: usize = 3;
const PROCESS: usize = 13;

/// A frame has at most 1,024 variables.
const MAX_FRAME_WORDS: u32 = 1100;
/// How far from an instruction the code that moves the stack pointer is looked for.
const NEARBY_BYTES: u32 = 48;

// The first three bytes of some instructions.
/// `mov %rbp, %rsp`
const FROM_RBP: u64 = 0xec_8948;
/// `mov n(%r13), %rsp`
const FROM_PROCESS: u64 = 0x65_8b49;
/// `sub $n, %rsp`
const ALLOCATE: u64 = 0xec_8348;
/// `add $n, %rsp`
const DEALLOCATE: u64 = 0xc4_8348;

#[repr(C)]
pub struct Walk {
    /// The last module that was found. Within one sample it cannot change.
    module: u64,
    module_end: u64,
    identity: u64,
    /// The scheduler that this CPU last ran.
    scheduler: u64,
    /// How far a search has got, and what it has found.
    bounds: [u64; 2],
    slot: u64,
    found: u64,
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
    name(scratch);
    let [_, sp, _] = scratch.header.registers.position();
    let has_called = scratch.header.registers.has_called();
    let is_in_c = match has_called {
        true => scratch.vm.certain == 0,
        false => scratch.register(REGISTERS).wrapping_sub(sp) < 4096,
    };
    scratch.runtimes.beam.slot = match (is_in_c, has_called) {
        (true, _) => process_stack(scratch),
        (false, true) => sp,
        (false, false) => sp.wrapping_add(fresh_frame(scratch)),
    };
    if scratch.runtimes.beam.slot == 0 {
        // This is the scheduler's own work.
        scratch.vm.frame = scratch.vm.frame.outermost();
        return Ok(());
    }

    next_return_address(scratch)
}

/// Code that all modules share has no frame.
#[inline(never)]
fn name(scratch: &mut Scratch) {
    let (address, walk) = (scratch.header.registers.instruction(), &mut scratch.runtimes.beam);
    if walk.find_module(scratch.vm.entry.state(), address) {
        let frame =
            Description { module: walk.module, identity: walk.identity, address, padding: [0; 2] };
        scratch.vm.description.words = bytemuck::cast(frame);
        scratch.vm.frame = VmFrame::function(describe(scratch));
    }
}

/// A return address has no tag. Nor has a frame pointer, which is an address on this very stack.
#[inline(never)]
fn next_return_address(scratch: &mut Scratch) -> Outcome {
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
    let Walk { found, slot, .. } = scratch.runtimes.beam;
    if found == scratch.vm.entry.state::<Emulator>().exit {
        scratch.vm.frame = scratch.vm.frame.outermost();
    } else if found == 0 || crate::vm::kind_of(scratch, found) != CodeKind::Generated {
        return Err(Truncation::VmFrame);
    }
    scratch.header.registers.step_to([found, slot, 0]);
    Ok(())
}

/// The bytes of a frame that has only just been made. Its words may be left over from earlier calls.
#[inline(never)]
fn fresh_frame(scratch: &mut Scratch) -> u64 {
    let ([ip, ..], walk) = (scratch.header.registers.position(), &mut scratch.runtimes.beam);
    walk.found = 0;
    repeat(2 * NEARBY_BYTES, |back| {
        let code = UserMemory.word(ip.wrapping_sub(4 + u64::from(back)));
        match code & 0xff_ffff {
            ALLOCATE => walk.found = code >> 24 & 0x78,
            DEALLOCATE => {}
            _ => return ControlFlow::Continue(()),
        }
        ControlFlow::Break(())
    });
    walk.found
}

/// From the instruction with which the code will go back to it. Zero if there is none.
#[inline(never)]
fn process_stack(scratch: &mut Scratch) -> u64 {
    let [ip, _, fp] = scratch.header.registers.position();
    let process = if scratch.header.registers.has_called() {
        current_process(scratch)
    } else {
        scratch.register(PROCESS)
    };
    let walk = &mut scratch.runtimes.beam;
    walk.found = 0;
    repeat(NEARBY_BYTES, |ahead| {
        let code = UserMemory.word(ip.wrapping_add(ahead.into()));
        match code & 0xff_ffff {
            FROM_RBP => walk.found = fp,
            FROM_PROCESS => walk.found = UserMemory.field(process, (code >> 24) as u8 as u16),
            _ => return ControlFlow::Continue(()),
        }
        ControlFlow::Break(())
    });
    walk.found
}

#[inline(always)]
fn current_process(scratch: &mut Scratch) -> u64 {
    let (emulator, walk): (&Emulator, _) = (scratch.vm.entry.state(), &mut scratch.runtimes.beam);
    let sp = scratch.header.registers.stack_pointer();
    walk.found = 0;
    repeat(emulator.scheduler_count, |_| {
        walk.scheduler = walk.scheduler.checked_rem(emulator.scheduler_count.into()).unwrap_or(0);
        let scheduler =
            emulator.schedulers.wrapping_add(walk.scheduler * u64::from(emulator.scheduler_bytes));
        if UserMemory.word(scheduler).wrapping_sub(sp) < 256 {
            walk.found = UserMemory.field(scheduler, emulator.scheduler_process);
            return ControlFlow::Break(());
        }
        walk.scheduler += 1;
        ControlFlow::Continue(())
    });
    walk.found
}
