//! A frame of anything else in the code cache: stubs, intrinsics and adapters.

use cairn_ebpf::runtimes::Memory;
use cairn_ebpf::runtimes::hotspot::{Description, Jvm, arch};
use cairn_ebpf::unwind::{Truncation, call_target, ends_in_call};

use super::{ensure_in_code_cache, leave, name, whole_frame};
use crate::arch::{HAS_LINK_REGISTER, LINK_REGISTER};
use crate::helpers::UserMemory;
use crate::scratch::Scratch;
use crate::vm::{Outcome, follow_frame_pointer};

// How the names of some blobs begin, whose code makes no frame.
const ADAPTERS: u32 = u32::from_le_bytes(*b"I2C/");
const DISPATCHERS: u32 = u32::from_le_bytes(*b"vtab");
const CACHE_FLUSHER: u32 = u32::from_le_bytes(*b"flus");

#[inline(never)]
pub fn step(scratch: &mut Scratch) -> Outcome {
    let (jvm, blob): (&Jvm, _) = (scratch.vm.entry.state(), &scratch.runtimes.hotspot.blob);
    let (size, subject) = (blob.frame_bytes(jvm), blob.field(jvm.blobs.name));
    let [ip, sp, fp] = scratch.header.registers.position();
    let has_called = scratch.header.registers.has_called();
    // The oldest mounted frame of a virtual thread returns to the start of a stub, which brings the
    // next one back from the heap.
    if has_called && size == 0 && !ends_in_call(UserMemory.word(ip.wrapping_sub(8))) {
        return Err(Truncation::VirtualThread);
    }
    let (kind, position) = (Description::STUB, Description::NO_POSITION);
    name(scratch, Description { kind, position, subject, identity: 0, block: 0, padding: 0 });
    // The barrier at a method's entry has a word of all ones between its frame and its return address.
    let linked = fp.wrapping_add(16).wrapping_sub(sp);
    if size == 0 && linked < 4096 && scratch.window.word(fp.wrapping_add(8)) == u64::MAX {
        let caller = [
            scratch.window.word(fp.wrapping_add(16)),
            fp.wrapping_add(24),
            scratch.window.word(fp),
        ];
        scratch.header.registers.step_to(caller);
        return Ok(());
    }
    match (has_called, size) {
        (true, 0) => follow_frame_pointer(scratch).map_err(|_| Truncation::VmFrame),
        (true, _) => leave(scratch, whole_frame(scratch), true),
        (false, _) => match UserMemory.word(subject) as u32 {
            ADAPTERS => leave_adapter(scratch),
            DISPATCHERS | CACHE_FLUSHER => leave_without_frame(scratch),
            _ => leave_interrupted(scratch, linked, size),
        },
    }
}

/// An adapter is jumped to, with its caller's return address on top. On its way to the interpreter it
/// moves that address down, and notes the caller's stack pointer.
#[inline(always)]
fn leave_adapter(scratch: &mut Scratch) -> Outcome {
    let [_, sp, _] = scratch.header.registers.position();
    let noted = scratch.register(arch::SENDER_SP_REGISTERS[1]);
    let has_moved = noted.wrapping_sub(sp) < 4096;
    leave_without_frame(scratch)?;
    let [ip, _, fp] = scratch.header.registers.position();
    if has_moved {
        scratch.header.registers.step_to([ip, noted, fp]);
    }
    ensure_in_code_cache(scratch)
}

#[inline(always)]
fn leave_without_frame(scratch: &mut Scratch) -> Outcome {
    leave(scratch, arch::NO_FRAME.bytes, false)?;
    let [ip, ..] = scratch.header.registers.position();
    ends_in_call(UserMemory.word(ip.wrapping_sub(8))).then_some(()).ok_or(Truncation::VmFrame)
}

/// A stub has a frame pointer, a frame of its blob's size, no frame, or what it begins by pushing.
/// Nothing says which it has at this instruction. The place that it was called from does.
#[inline(always)]
fn leave_interrupted(scratch: &mut Scratch, linked: u64, size: u64) -> Outcome {
    let [_, sp, fp] = scratch.header.registers.position();
    if linked < 4096 && was_called_from(scratch, fp.wrapping_add(8)) {
        return leave(scratch, linked, true);
    } else if size != 0 && was_called_from(scratch, sp.wrapping_add(size - 8)) {
        return leave(scratch, size, true);
    }
    let mut pushed = 0;
    if !was_called_from(scratch, if HAS_LINK_REGISTER { 0 } else { sp }) {
        let code = scratch.runtimes.hotspot.blob.code(scratch.vm.entry.state());
        pushed = arch::pushed_at(UserMemory.word(code).to_le_bytes());
        if pushed == 0 || !was_called_from(scratch, sp.wrapping_add(pushed)) {
            return Err(Truncation::VmFrame);
        }
    }
    leave(scratch, arch::NO_FRAME.bytes + pushed, false)?;
    let [ip, sp, fp] = scratch.header.registers.position();
    let popped = arch::popped_at(UserMemory.word(ip).to_le_bytes());
    scratch.header.registers.step_to([ip, sp.wrapping_add(popped), fp]);
    Ok(())
}

/// Whether the word at `slot`, or for zero the link register, follows a call of this stub.
#[inline(always)]
fn was_called_from(scratch: &mut Scratch, slot: u64) -> bool {
    let address = match slot {
        0 => scratch.register(LINK_REGISTER),
        _ => scratch.window.word(slot),
    };
    follows_its_call(scratch, address)
}

#[inline(never)]
fn follows_its_call(scratch: &Scratch, address: u64) -> bool {
    let [first, second, ..] = UserMemory.piece(address.wrapping_sub(16), 16);
    let target = call_target([first, second], address);
    let [ip, ..] = scratch.header.registers.position();
    target <= ip && scratch.runtimes.hotspot.blob.holds(scratch.vm.entry.state(), target)
}
