//! Steps out of one frame of HotSpot's code cache.
//!
//! Compiled code keeps no frame pointer, so its frames are crossed by their sizes. That goes wrong
//! where code has pushed more than its size says. A wrong step soon leaves the code cache, which a
//! right one does only through a stub, and the walk then takes back the frames since the first.

mod blob;
mod compiled;
mod interpreted;
mod stub;

use cairn_ebpf::runtimes::hotspot::{Description, Extent, Jvm, Method, PROLOGUE_BYTES};
use cairn_ebpf::runtimes::{CodeKind, VmFrame};
use cairn_ebpf::unwind::Truncation;

use crate::scratch::Scratch;
use crate::vm::{Outcome, describe, follow_frame_pointer};

#[repr(C)]
pub struct Walk {
    blob: blob::Blob,
    /// The last interpreted method, and its address. Within one sample it cannot change.
    method: Method,
    method_address: u64,
    code: [u64; PROLOGUE_BYTES / 8],
}

impl Walk {
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.blob.block, self.method_address, self.method.identity) = (0, 0, 0);
    }
}

#[inline(always)]
pub fn step(scratch: &mut Scratch, _: CodeKind) -> Outcome {
    let jvm: &Jvm = scratch.vm.entry.state();
    let [ip, ..] = scratch.header.registers.position();
    if ip == jvm.call_stub_return {
        return follow_frame_pointer(scratch).map_err(|_| Truncation::VmFrame);
    }
    let blob = &mut scratch.runtimes.hotspot.blob;
    if !blob.find(jvm, scratch.header.registers.instruction()) {
        return Err(Truncation::VmFrame);
    }
    if blob.is_interpreter(jvm) {
        interpreted::step(scratch)?;
    } else if blob.is_method(jvm) {
        compiled::step(scratch)?;
    } else {
        return stub::step(scratch);
    }
    ensure_in_code_cache(scratch)
}

#[inline(always)]
fn ensure_in_code_cache(scratch: &Scratch) -> Outcome {
    let caller = scratch.header.registers.instruction();
    let code = scratch.vm.entry.code;
    if code.start <= caller && caller < code.end { Ok(()) } else { Err(Truncation::VmFrame) }
}

#[inline(always)]
fn name(scratch: &mut Scratch, description: Description) {
    scratch.vm.description.words = bytemuck::cast(description);
    scratch.vm.frame = VmFrame::function(describe(scratch));
}

/// Leaves a frame that has this much on the stack.
#[inline(never)]
fn leave(scratch: &mut Scratch, bytes: u64, has_link: bool) -> Outcome {
    let [_, sp, fp] = scratch.header.registers.position();
    let top = sp.wrapping_add(bytes);
    let ip = if has_link || !crate::arch::HAS_LINK_REGISTER {
        scratch.window.word(top.wrapping_sub(8))
    } else {
        scratch.register(crate::arch::LINK_REGISTER)
    };
    let fp = if has_link { scratch.window.word(top.wrapping_sub(16)) } else { fp };
    if bytes == Extent::UNKNOWN.bytes || ip == 0 {
        return Err(Truncation::VmFrame);
    }
    scratch.header.registers.step_to([ip, top, fp]);
    Ok(())
}

/// The size of a blob's whole frame. Where the stack pointer is only a bound, the frame's code has
/// called C++, and so has set its frame pointer.
#[inline(always)]
fn whole_frame(scratch: &Scratch) -> u64 {
    let [_, sp, fp] = scratch.header.registers.position();
    if scratch.header.registers.has_exact_sp() {
        scratch.runtimes.hotspot.blob.frame_bytes(scratch.vm.entry.state())
    } else {
        fp.wrapping_add(16).wrapping_sub(sp)
    }
}
