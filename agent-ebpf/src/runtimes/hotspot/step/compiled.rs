//! A frame of a compiled method, or of the wrapper around a native one.

use cairn_ebpf::runtimes::hotspot::{Description, Extent, Jvm, PROLOGUE_BYTES, arch};

use super::{leave, name, whole_frame};
use crate::helpers::copy_from_user;
use crate::scratch::Scratch;
use crate::vm::Outcome;

#[inline(never)]
pub fn step(scratch: &mut Scratch) -> Outcome {
    let (jvm, blob): (&Jvm, _) = (scratch.vm.entry.state(), &scratch.runtimes.hotspot.blob);
    let [mut ip, sp, _] = scratch.header.registers.position();
    let has_called = scratch.header.registers.has_called();
    // A frame that waits to be deoptimised returns to a handler among the method's stubs.
    if has_called && ip >= blob.at(jvm, jvm.blobs.stubs) {
        let slot = sp.wrapping_add((blob.field(jvm.blobs.original_pc) as u32).into());
        ip = scratch.window.word(slot);
    }
    let has_position = (has_called || jvm.has_exact_leaves == 1) && blob.holds(jvm, ip);
    let position = ip.wrapping_sub(blob.code(jvm)) as u32;
    let description = Description {
        kind: if has_called { Description::CALLING } else { Description::RUNNING },
        position: if has_position { position } else { Description::NO_POSITION },
        subject: blob.field(jvm.blobs.method),
        identity: (blob.field(jvm.blobs.compile_id) as u32).into(),
        block: blob.block,
        padding: 0,
    };
    name(scratch, description);
    if has_called {
        return leave(scratch, whole_frame(scratch), true);
    }
    let Extent { bytes, has_link } = extent(scratch);
    leave(scratch, bytes, has_link)
}

/// Of code that was interrupted, perhaps while it made its frame or left it.
#[inline(always)]
fn extent(scratch: &mut Scratch) -> Extent {
    let (jvm, walk): (&Jvm, _) = (scratch.vm.entry.state(), &mut scratch.runtimes.hotspot);
    let [ip, ..] = scratch.header.registers.position();
    let size = walk.blob.frame_bytes(jvm);
    let complete = i64::from(walk.blob.field(jvm.blobs.frame_complete) as i16);
    let complete = walk.blob.code(jvm).wrapping_add_signed(complete);
    let start = if ip < complete { complete.wrapping_sub(PROLOGUE_BYTES as u64) } else { ip };
    if size == 0 {
        arch::NO_FRAME
    } else if !copy_from_user(&mut walk.code, PROLOGUE_BYTES as u64, start) {
        Extent::UNKNOWN
    } else if ip < complete {
        arch::in_prologue(bytemuck::cast_ref(&walk.code), complete - ip, size)
    } else {
        arch::in_body(bytemuck::cast_ref(&walk.code), size)
    }
}
