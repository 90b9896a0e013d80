//! On x86-64 the process's stack is the machine's. C code runs on its scheduler's stack, and the code
//! that has called it says where the process's is.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::{CodeKind, Memory};

use super::{find_return_address, find_scheduler, is_in_module, name, return_to_found};
use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;
use crate::vm::{Outcome, kind_of};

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

// The first of an instruction's five bytes. The other four are the distance.
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The assembler puts this before a jump that might have needed a longer form.
const EMPTY_PREFIX: u8 = 0x40;

/// Nothing is kept of the code.
pub type Code = ();

#[inline(always)]
pub fn step(scratch: &mut Scratch) -> Outcome {
    let is_function = !is_leaving_module(scratch) && name(scratch);
    let [ip, sp, _] = scratch.header.registers.position();
    let has_called = scratch.header.registers.has_called();
    let is_in_c = match has_called {
        true => scratch.vm.certain == 0,
        false => scratch.register(REGISTERS).wrapping_sub(sp) < 4096,
    };
    scratch.runtimes.beam.slot = match (is_in_c, has_called) {
        (true, _) => process_stack(scratch),
        (false, _) if !is_function => sp,
        // A function fills its frame before any call whose return address is aligned.
        (false, true) if ip % 4 == 0 => sp,
        (false, _) => sp.wrapping_add(fresh_frame(scratch)),
    };
    if scratch.runtimes.beam.slot == 0 {
        // This is the scheduler's own work.
        scratch.vm.frame = scratch.vm.frame.outermost();
        return Ok(());
    }
    if is_function || !find_unaligned_return_address(scratch) {
        find_return_address(scratch);
    }
    return_to_found(scratch)
}

/// A module may call shared code through jumps behind its last function, which are no part of that.
#[inline(never)]
fn is_leaving_module(scratch: &mut Scratch) -> bool {
    let [ip, ..] = scratch.header.registers.position();
    if scratch.header.registers.has_called() || !is_in_module(scratch, ip) {
        return false;
    }
    let code = UserMemory.word(ip);
    let prefix = u64::from(code as u8 == EMPTY_PREFIX);
    let code = code >> (8 * prefix);
    let target = ip.wrapping_add(prefix + 5).wrapping_add_signed(((code >> 8) as i32).into());
    code as u8 == JUMP && !scratch.runtimes.beam.holds(target)
}

/// Shared code that never starts the collector is called with a return address that looks like a term.
/// That is on top of the stack, or just above a frame pointer.
#[inline(never)]
fn find_unaligned_return_address(scratch: &mut Scratch) -> bool {
    let top = scratch.runtimes.beam.slot;
    let has_frame_pointer = scratch.window.word(top).wrapping_sub(top) < 1 << 16;
    let slot = top.wrapping_add(8 * u64::from(has_frame_pointer));
    let word = scratch.window.word(slot);
    let is_one = !word.is_multiple_of(4)
        && kind_of(scratch, word) == CodeKind::Generated
        && UserMemory.word(word.wrapping_sub(5)) as u8 == CALL;
    if is_one {
        (scratch.runtimes.beam.found, scratch.runtimes.beam.slot) = (word, slot.wrapping_add(8));
    }
    is_one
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
