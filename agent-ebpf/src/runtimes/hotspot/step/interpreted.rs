//! A frame of the interpreter, which has a frame pointer.

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::hotspot::{Description, Jvm, Method, arch};
use cairn_ebpf::unwind::Truncation;

use super::name;
use crate::helpers::UserMemory;
use crate::scratch::Scratch;
use crate::vm::{Outcome, describe};

// In words below the frame pointer.
const SENDER_SP: u64 = 1;
/// The top of the frame while it calls another Java method, and else zero.
const LAST_SP: u64 = 2;
const METHOD: u64 = 3;

/// A method has at most 65,535 words of operands, and its callee as many locals.
const MAX_FRAME_BYTES: u64 = 1 << 20;

#[inline(never)]
pub fn step(scratch: &mut Scratch) -> Outcome {
    let [_, sp, fp] = scratch.header.registers.position();
    let bcp_slot = u64::from(scratch.vm.entry.state::<Jvm>().bcp_slot);
    let bytes = fp.wrapping_sub(sp);
    if bytes > MAX_FRAME_BYTES {
        return Err(Truncation::VmFrame);
    }
    // A frame that is still being made counts as a part of the call.
    if bytes >= 8 * bcp_slot {
        identify(scratch, fp, bcp_slot)?;
    }
    let sender_sp = match bytes {
        0 => scratch.register(arch::SENDER_SP_REGISTERS[0]),
        _ => slot(scratch, fp, SENDER_SP),
    };
    // On arm64, a frame is made within the room that its caller has left for operands.
    if sender_sp.abs_diff(fp) > MAX_FRAME_BYTES {
        return Err(Truncation::VmFrame);
    }
    let caller = [scratch.window.word(fp.wrapping_add(8)), sender_sp, scratch.window.word(fp)];
    scratch.header.registers.step_to(caller);
    Ok(())
}

#[inline(always)]
fn slot(scratch: &mut Scratch, fp: u64, slot: u64) -> u64 {
    scratch.window.word(fp.wrapping_sub(8 * slot))
}

#[inline(always)]
fn identify(scratch: &mut Scratch, fp: u64, bcp_slot: u64) -> Outcome {
    // The lowest slot first, so that the window has the others.
    let mut bcp = slot(scratch, fp, bcp_slot);
    let address = slot(scratch, fp, METHOD);
    if address != scratch.runtimes.hotspot.method_address {
        read_method(scratch, address);
    }
    let method = scratch.runtimes.hotspot.method;
    let is_native = method.bytecode_size == 0;
    if bcp < method.bytecode_size {
        // During a collection, Java 8 keeps an index in its place.
        bcp = bcp.wrapping_add(method.bytecode);
    }
    if method.identity == 0 {
        have_paged_in(scratch, address);
        return Err(Truncation::VmFrame);
    } else if !is_native && !method.holds(bcp) {
        return Err(Truncation::VmFrame);
    }
    if !scratch.header.registers.has_called() {
        // The slot is written only before a call.
        let live = scratch.register(arch::BCP_REGISTER);
        let last_sp = slot(scratch, fp, LAST_SP);
        if method.holds(live) || last_sp == 0 {
            bcp = live;
        } else if !is_sender(scratch, fp, last_sp) {
            // A callee has no frame yet, and compiled code may lie between it and this one.
            return Err(Truncation::VmFrame);
        }
    }
    let index = bcp.wrapping_sub(method.bytecode) as u32;
    let description = Description {
        kind: Description::INTERPRETED,
        position: if method.holds(bcp) { index } else { Description::NO_POSITION },
        subject: address,
        identity: method.identity,
        block: 0,
        padding: 0,
    };
    name(scratch, description);
    Ok(())
}

/// The JDK's own methods and names lie in a mapped file. The kernel takes its pages back once they are
/// idle, and only the agent can fault them in.
#[inline(always)]
fn have_paged_in(scratch: &mut Scratch, method: u64) {
    let description =
        Description { kind: Description::ABSENT, subject: method, ..Description::zeroed() };
    scratch.vm.description.words = bytemuck::cast(description);
    describe(scratch);
}

/// Whether the frame at `fp` is the direct caller of the method that is being entered. From Java 22,
/// `last_sp` is a number of words from `fp`.
#[inline(always)]
fn is_sender(scratch: &Scratch, fp: u64, last_sp: u64) -> bool {
    let relative = fp.wrapping_add(last_sp.wrapping_mul(8));
    let is_top = |sender| sender == last_sp || sender == relative;
    let [first, second] = arch::SENDER_SP_REGISTERS;
    is_top(scratch.register(first)) || is_top(scratch.register(second))
}

#[inline(never)]
fn read_method(scratch: &mut Scratch, address: u64) {
    let layout = &scratch.vm.entry.state::<Jvm>().methods;
    scratch.runtimes.hotspot.method = Method::read(&mut UserMemory, layout, address);
    scratch.runtimes.hotspot.method_address = address;
}
