//! Walks the current thread's CPython frames.
//!
//! Nothing here trusts the agent's word that a process is Python: a thread's state must name this
//! very thread, and each frame's code must have the type of code.

mod code;
mod thread;

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::python::{ABSENT, Interpreter};
use cairn_ebpf::runtimes::{CodeId, InterpretedFrame};
use cairn_ebpf::sampling::MAX_FRAMES;

use crate::helpers::{copy_words, repeat};
use crate::interpreter::mark_cut;
use crate::object::Object;
use crate::scratch::Scratch;

/// From this `owner` on, a frame lies on the C stack and only marks a call of the interpreter.
const OWNED_BY_C: u8 = 3;
/// From 3.14 a frame's pointer to its code has flags in these bits.
const TAG_BITS: u64 = 7;

#[repr(C)]
pub struct Walk {
    interpreter: Interpreter,
    /// The address of the next frame, or zero.
    frame: u64,
    object: Object,
    search: thread::Search,
    code: code::Reader,
}

#[inline(always)]
pub fn walk(scratch: &mut Scratch) {
    copy_words(&mut scratch.runtimes.python.interpreter, scratch.interpreter.entry.state.get());
    walk_frames(scratch);
}

#[inline(never)]
fn walk_frames(scratch: &mut Scratch) {
    let walk = &mut scratch.runtimes.python;
    walk.frame = walk.search.innermost_frame(&walk.interpreter, scratch.header.sample.key.pid);
    walk.code.begin(&walk.interpreter, scratch.header.sample.round);
    repeat(MAX_FRAMES as u32, |_| {
        if scratch.runtimes.python.frame == 0 {
            return ControlFlow::Break(());
        }
        let frame = step(&mut scratch.runtimes.python);
        if frame.0 == 0 {
            return ControlFlow::Break(());
        }
        scratch.push_interpreted(frame);
        ControlFlow::Continue(())
    });
    if scratch.runtimes.python.frame != 0 {
        mark_cut(scratch);
    }
}

/// Moves to the caller, and returns the frame that it has left. If it cannot, that is all zeros.
#[inline(always)]
fn step(walk: &mut Walk) -> InterpretedFrame {
    let (interpreter, layout) = (&walk.interpreter, &walk.interpreter.layout);
    if !walk.object.read(walk.frame, interpreter.frame_bytes) {
        return InterpretedFrame(0);
    }
    let frame = &walk.object;
    let previous = frame.field(layout.frame_previous);
    let has_owner = layout.frame_owner != ABSENT;
    if has_owner && frame.field(layout.frame_owner) as u8 >= OWNED_BY_C {
        walk.frame = previous;
        return InterpretedFrame::new(CodeId::NONE, 0, true);
    }
    let is_entry = !has_owner
        && (layout.frame_is_entry == ABSENT || frame.field(layout.frame_is_entry) as u8 != 0);
    let code = frame.field(layout.frame_code) & !TAG_BITS;
    let instruction = frame.field(layout.frame_instruction);
    let position = match layout.code_bytecode {
        ABSENT => (instruction as u32).into(),
        start => instruction.wrapping_sub(code).wrapping_sub(start.into()) / 2,
    };
    let id = walk.code.identify(interpreter, &mut walk.object, code);
    if id == CodeId::NONE {
        return InterpretedFrame(0);
    }
    walk.frame = previous;
    InterpretedFrame::new(id, position, is_entry)
}
