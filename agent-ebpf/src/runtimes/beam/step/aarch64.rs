//! On arm64 the process's stack is in `x20`, and the machine's stays the scheduler's.
//!
//! A function begins by pushing its return address, and pops it shortly before it leaves. The code
//! that all modules share keeps its own in `x30`, or in frame records on the scheduler's stack.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::beam::aarch64::Instruction;
use cairn_ebpf::runtimes::{CodeKind, Memory};
use cairn_ebpf::unwind::Truncation;

use super::{find_return_address, find_scheduler, is_in_module, name, return_to_found};
use crate::arch::LINK_REGISTER;
use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;
use crate::vm::{Outcome, kind_of};

/// How many instructions are searched for what the code is about to do, and for what it has done.
const AHEAD: u32 = 12;
const BEHIND: u32 = 24;

/// What the next instructions say of the current frame.
#[repr(C)]
pub struct Code {
    /// The field of the process from which they load `x20`, or zero. C code may have moved the stack.
    stack_field: u32,
    /// 1 if the return address is in `x30` only.
    is_frameless: u32,
    /// The bytes that they take off the stack.
    deallocated: u32,
    /// 1 if they only jump to shared code.
    is_veneer: u32,
}

#[inline(always)]
pub fn step(scratch: &mut Scratch) -> Outcome {
    let [_, sp, fp] = scratch.header.registers.position();
    if scratch.vm.certain != 0 && fp == 0 {
        // This frame was found on the process's stack.
        name(scratch);
        scratch.runtimes.beam.slot = sp;
        find_return_address(scratch);
        return return_to_found(scratch);
    }
    look_ahead(scratch);
    find_scheduler(scratch, fp);
    let walk = &mut scratch.runtimes.beam;
    if scratch.vm.certain == 0 {
        walk.slot = match walk.code.stack_field {
            0 => scratch.header.registers.x20(),
            field => UserMemory.field(walk.process, field as u16),
        };
    }
    if walk.code.is_veneer == 0 && name(scratch) {
        leave_function(scratch)
    } else {
        leave_shared_code(scratch)
    }
}

#[inline(always)]
fn leave_function(scratch: &mut Scratch) -> Outcome {
    let (in_register, walk) = (scratch.register(LINK_REGISTER), &mut scratch.runtimes.beam);
    if walk.slot == 0 {
        return Err(Truncation::VmFrame);
    }
    if in_register != 0 && walk.code.is_frameless == 1 {
        walk.slot = walk.slot.wrapping_add(walk.code.deallocated.into());
        walk.found = in_register;
    } else {
        skip_fresh_frame(scratch);
        find_return_address(scratch);
    }
    return_to_found(scratch)
}

#[inline(always)]
fn leave_shared_code(scratch: &mut Scratch) -> Outcome {
    let ([_, _, fp], base) = (scratch.header.registers.position(), scratch.runtimes.beam.base);
    if base == 0 {
        return Err(Truncation::VmFrame);
    }
    let mut caller = scratch.register(LINK_REGISTER);
    if fp != base {
        let callers_fp = UserMemory.word(fp);
        caller = UserMemory.field(fp, 8);
        if callers_fp != base {
            scratch.header.registers.step_to([caller, fp.wrapping_add(16), callers_fp]);
            let is_shared = callers_fp > fp && kind_of(scratch, caller) == CodeKind::Generated;
            return if is_shared { Ok(()) } else { Err(Truncation::VmFrame) };
        }
    }
    let has_caller = is_in_module(scratch, caller);
    if !has_caller && fp == base && scratch.runtimes.beam.code.stack_field == 0 {
        // This is the scheduler's own work.
        scratch.vm.frame = scratch.vm.frame.outermost();
        return Ok(());
    }
    let top = scratch.runtimes.beam.slot;
    find_return_address(scratch);
    // A function that has jumped here has left its own return address in `x30`.
    let scratch = black_box(scratch);
    if !has_caller || caller == scratch.runtimes.beam.found {
        return return_to_found(scratch);
    }
    scratch.runtimes.beam.slot = top;
    scratch.header.registers.step_to([caller, top, base]);
    if kind_of(scratch, caller) == CodeKind::Generated { Ok(()) } else { Err(Truncation::VmFrame) }
}

#[inline(always)]
fn instruction_at(address: u64) -> Instruction {
    Instruction::decode(UserMemory.word(address) as u32)
}

#[inline(never)]
fn look_ahead(scratch: &mut Scratch) {
    let ([ip, ..], code) = (scratch.header.registers.position(), &mut scratch.runtimes.beam.code);
    (code.stack_field, code.is_frameless, code.deallocated, code.is_veneer) = (0, 0, 0, 0);
    repeat(AHEAD, |index| {
        let address = ip.wrapping_add(4 * u64::from(index));
        match instruction_at(address) {
            Instruction::PushReturnAddress | Instruction::Return => code.is_frameless = 1,
            Instruction::Jump(distance) => {
                let target = instruction_at(address.wrapping_add_signed(distance.into()));
                code.is_frameless = (target == Instruction::PushReturnAddress).into();
            }
            Instruction::JumpFar => {
                let before = instruction_at(address.wrapping_sub(4));
                code.is_veneer = (before == Instruction::MakeFarTarget).into();
                code.is_frameless = 1;
            }
            Instruction::LoadStack(field) => code.stack_field = field,
            Instruction::LoadReturnAddress | Instruction::Call | Instruction::JumpByTable => {}
            Instruction::Deallocate(bytes) => {
                code.deallocated = bytes;
                return ControlFlow::Continue(());
            }
            _ => return ControlFlow::Continue(()),
        }
        ControlFlow::Break(())
    });
}

/// The words of a frame that has only just been made may be left over from earlier calls.
#[inline(never)]
fn skip_fresh_frame(scratch: &mut Scratch) {
    let current = scratch.header.registers.instruction() & !3;
    let slot = &mut scratch.runtimes.beam.slot;
    repeat(BEHIND, |index| {
        match instruction_at(current.wrapping_sub(4 + 4 * u64::from(index))) {
            Instruction::Allocate(bytes) => *slot = slot.wrapping_add(bytes.into()),
            Instruction::Other | Instruction::MakeFarTarget => return ControlFlow::Continue(()),
            _ => {}
        }
        ControlFlow::Break(())
    });
}
