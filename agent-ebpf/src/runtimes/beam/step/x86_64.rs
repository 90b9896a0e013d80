//! On x86-64 the process's stack is the machine's. C code runs on its scheduler's stack, and the code
//! that has called it says where the process's is.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::Memory;

use super::{find_return_address, find_scheduler, name, return_to_found};
use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;
use crate::vm::Outcome;

/// `rbx` points just above the scheduler's stack, and `r13` to the process.
const REGISTERS: usize = 3;
const PROCESS: usize = 13;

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

/// Nothing is kept of the code.
pub type Code = ();

#[inline(always)]
pub fn step(scratch: &mut Scratch) -> Outcome {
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
    find_return_address(scratch);
    return_to_found(scratch)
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
    let [ip, sp, fp] = scratch.header.registers.position();
    let process = if scratch.header.registers.has_called() {
        find_scheduler(scratch, sp);
        scratch.runtimes.beam.process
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
