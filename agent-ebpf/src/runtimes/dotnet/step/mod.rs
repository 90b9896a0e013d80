//! Steps out of one frame of the code that .NET has compiled.
//!
//! Most methods have a frame pointer. On x86-64 the smallest have none, and their prologue says how
//! large their frame is.

mod heap;

use cairn_ebpf::runtimes::dotnet::{Description, Method};
use cairn_ebpf::runtimes::{CodeKind, Memory, VmFrame};
use cairn_ebpf::unwind::ends_in_call;

use crate::arch::{HAS_LINK_REGISTER, LINK_REGISTER};
use crate::helpers::UserMemory;
use crate::scratch::Scratch;
use crate::vm::{Outcome, describe, follow_frame_pointer};

/// In place of the pointer to a header, a stub has a number up to this.
const LAST_STUB: u64 = 15;
/// `mov (%rbp), %rax`, with which optimised code begins that takes over a running method's frame.
const TAKES_OVER: u32 = 0x0045_8b48;
/// `call *(%r11)`
const CALLS_INTERFACE: u64 = 0x13_ff41;
const PUSH_RBP: u8 = 0x55;
const HAS_FRAME_POINTER: u64 = u64::MAX;

#[repr(C)]
pub struct Walk {
    heap: heap::Heap,
    /// 1 if the last frame has taken over the next.
    has_taken_over: u64,
}

impl Walk {
    #[inline(always)]
    pub fn begin(&mut self) {
        self.heap.forget();
        self.has_taken_over = 0;
    }
}

#[inline(always)]
pub fn step(scratch: &mut Scratch, _: CodeKind) -> Outcome {
    let address = scratch.header.registers.instruction();
    let start = scratch.runtimes.dotnet.heap.start_of_code(scratch.vm.entry.state(), address);
    leave_code(scratch, start)
}

#[inline(never)]
fn leave_code(scratch: &mut Scratch, start: u64) -> Outcome {
    let (address, has_called) =
        (scratch.header.registers.instruction(), scratch.header.registers.has_called());
    let walk = &mut scratch.runtimes.dotnet;

    let [header, code, ..] = UserMemory.piece(start.wrapping_sub(8), 16);
    let is_taken_over =
        core::mem::replace(&mut walk.has_taken_over, (code as u32 == TAKES_OVER).into()) == 1;
    if header <= LAST_STUB {
        scratch.vm.frame = VmFrame::NATIVE;
        if !has_called && (leave(scratch, 0) || is_resolving(scratch) && leave(scratch, 8)) {
            name(scratch, 0, 0);
            return Ok(());
        }
        return follow_frame_pointer(scratch);
    }
    if !is_taken_over {
        name(scratch, header, address.wrapping_sub(start));
    }
    let bytes = if HAS_LINK_REGISTER {
        const RET: u32 = 0xd65f_03c0;
        if !has_called && (address == start || UserMemory.word(address) as u32 == RET) {
            0
        } else {
            HAS_FRAME_POINTER
        }
    } else {
        let is_linked = code as u8 == PUSH_RBP && !is_taken_over || code as u32 == TAKES_OVER;
        frame_bytes(start, if has_called { 0 } else { address }, is_linked.into())
    };
    if bytes != HAS_FRAME_POINTER && leave(scratch, bytes) {
        Ok(())
    } else {
        follow_frame_pointer(scratch)
    }
}

/// Whether this is the stub that looks an interface's method up in a cache, which pushes one register.
#[inline(always)]
fn is_resolving(scratch: &mut Scratch) -> bool {
    if HAS_LINK_REGISTER {
        return false;
    }
    let caller = scratch.window.word(scratch.header.registers.stack_pointer().wrapping_add(8));
    UserMemory.word(caller.wrapping_sub(8)) >> 40 == CALLS_INTERFACE
}

#[inline(never)]
fn name(scratch: &mut Scratch, header: u64, offset: u64) {
    let mut frame = Description { header, identity: 0, offset, build: 0, padding: 0 };
    if header != 0 {
        let method = Method::read(&mut UserMemory, scratch.vm.entry.state(), header);
        frame.identity = method.identity;
        if method.row != 0 && scratch.runtimes.dotnet.heap.is_collectible() {
            frame.build = method.build(&mut UserMemory, scratch.vm.entry.state());
        }
    }
    scratch.vm.description.words = bytemuck::cast(frame);
    scratch.vm.frame = VmFrame::function(describe(scratch));
}

/// What the method at `start` has on the stack below its return address. `interrupted` is the address
/// at which it was, or zero. If it `is_linked`, its frame pointer holds once its prologue has run.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn frame_bytes(start: u64, interrupted: u64, is_linked: u32) -> u64 {
    if interrupted != 0 {
        // An epilogue pops registers and returns.
        let (end, popped) = skip_registers(interrupted, 0x58, 0);
        if UserMemory.word(end) as u8 == 0xc3 && (is_linked == 0 || popped == 0) {
            return popped;
        }
    } else if is_linked != 0 {
        return HAS_FRAME_POINTER;
    }
    // A prologue pushes registers, and then may subtract from the stack pointer.
    let (end, pushed) = skip_registers(start, 0x50, interrupted);
    let code = UserMemory.word(end);
    let (length, amount) = match code.to_le_bytes() {
        [0x48, 0x83, 0xec, amount, ..] => (4, amount.into()),
        [0x48, 0x81, 0xec, ..] => (7, u64::from((code >> 24) as u32)),
        _ => (0, 0),
    };
    if interrupted == end {
        pushed
    } else if is_linked == 0 || interrupted == end.wrapping_add(length) {
        pushed + amount
    } else {
        HAS_FRAME_POINTER
    }
}

/// Goes past the pushes or pops at `at`, but not past `stop`. Returns where it is, and their bytes.
#[inline(always)]
fn skip_registers(mut at: u64, opcode: u8, stop: u64) -> (u64, u64) {
    let mut bytes = 0;
    for _ in 0..7 {
        let [first, second, ..] = UserMemory.word(at).to_le_bytes();
        let has_prefix = first == 0x41;
        if at == stop || if has_prefix { second } else { first } & !7 != opcode {
            break;
        }
        (at, bytes) = (at.wrapping_add(1 + u64::from(has_prefix)), bytes + 8);
    }
    (at, bytes)
}

/// Leaves a frame of this size, and returns whether it has a return address there.
#[inline(never)]
fn leave(scratch: &mut Scratch, bytes: u64) -> bool {
    let [_, sp, fp] = scratch.header.registers.position();
    let slot = sp.wrapping_add(bytes);
    let caller = match HAS_LINK_REGISTER {
        true => [scratch.register(LINK_REGISTER), sp, fp],
        false => [scratch.window.word(slot), slot.wrapping_add(8), fp],
    };
    let before = UserMemory.word(caller[0].wrapping_sub(8));
    let is_return = ends_in_call(before) || !HAS_LINK_REGISTER && ends_in_other_call(before) == 1;
    if is_return {
        scratch.header.registers.step_to(caller);
    }
    is_return
}

/// The forms of `call` on x86-64 that other VMs do not generate. An interface's method is called by
/// `call *(%r11)`, and an address in `r12` takes an extra byte. Returns 1 if the code ends with one.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ends_in_other_call(before: u64) -> u32 {
    matches!(
        before.to_le_bytes(),
        [.., 0xff, 0x10..=0x13 | 0x16 | 0x17]
            | [.., 0xff, 0x14, _]
            | [.., 0xff, 0x54, _, _]
            | [_, 0xff, 0x94, ..]
    )
    .into()
}
