//! Notes a VM's frames beyond the point at which a sample has gone cold. See [`ScoutedFrame`].

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::{CodeKind, MAX_SCOUTED_FRAMES, ScoutedFrame};
use cairn_ebpf::sampling::MAX_RECORD_FRAMES;
use cairn_ebpf::unwind::{Registers, Truncation};

use crate::helpers::repeat;
use crate::scratch::{Scratch, own_scratch};
use crate::vm::{self, follow_frame_pointer};

const WORDS: usize = size_of::<ScoutedFrame>() / 8;

#[repr(C)]
pub struct Scout {
    /// Where the walk has stopped.
    cold: Registers,
    notes: u64,
}

/// Puts the notes behind the sample's frames, and returns how many bytes they take.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scout_vm_frames() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    (scratch.scout.cold, scratch.scout.notes) = (scratch.header.registers, 0);
    (scratch.vm.is_scouting, scratch.vm.certain) = (1, 0);
    repeat(MAX_SCOUTED_FRAMES as u32, |_| {
        let kind = vm::kind_of(scratch, scratch.header.registers.instruction());
        if kind != CodeKind::Native || scratch.vm.certain != 0 {
            *next_note(scratch) = ScoutedFrame::new(scratch.header.registers.position());
        }
        let outcome = if kind == CodeKind::Native {
            scratch.scout.notes += u64::from(scratch.vm.certain != 0);
            scratch.vm.certain = 0;
            follow_frame_pointer(scratch)
        } else {
            note_frame(scratch, kind)
        };
        let is_outermost = kind != CodeKind::Native && scratch.vm.frame.is_outermost();
        if outcome.is_ok() && !is_outermost {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    scratch.header.registers = scratch.scout.cold;
    (scratch.scout.notes as usize * size_of::<ScoutedFrame>()) as u32
}

#[inline(always)]
fn note_frame(scratch: &mut Scratch, kind: CodeKind) -> vm::Outcome {
    let outcome = vm::leave_frame(kind);
    // The step has written to the scratch behind the compiler's back.
    let scratch = black_box(scratch);
    let frame = scratch.vm.frame;
    next_note(scratch).set(kind, frame);
    scratch.scout.notes += 1;
    if scratch.vm.certain == 0 {
        scratch.vm.certain = scratch.scout.notes;
    }
    if outcome == Err(Truncation::VmFrame) {
        scratch.scout.notes = scratch.vm.certain;
    }
    outcome
}

#[inline(always)]
fn next_note(scratch: &mut Scratch) -> &mut ScoutedFrame {
    const LAST: usize = MAX_RECORD_FRAMES + (MAX_SCOUTED_FRAMES - 1) * WORDS;
    const { assert!(LAST + WORDS <= Scratch::WORDS) };
    let at = black_box(scratch.frames() + scratch.scout.notes as usize * WORDS).min(LAST);
    // SAFETY: the words have room for a note at `LAST`, and any bytes are one.
    unsafe { &mut *scratch.words.as_mut_ptr().add(at).cast() }
}
