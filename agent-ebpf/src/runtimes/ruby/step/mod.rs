//! Walks the frames of Ruby, which are an array in the current thread's or fiber's context.

mod names;

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::ruby::{Ruby, places_up_to};
use cairn_ebpf::runtimes::{Memory, Part};

use crate::functions::add_function;
use crate::helpers::{UserMemory, repeat};
use crate::interpreter::{Next, walk_list};
use crate::scratch::Scratch;
use crate::task::Task;

// Among the flags in the first word of a frame's environment.
const KIND: u64 = 0x7fff_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const DUMMY: u64 = 0x7999_0001;
const IS_ENTRY: u64 = 0x20;
const IS_C: u64 = 0x80;

#[repr(C)]
pub struct Walk {
    frame: u64,
    end: u64,
    /// Where the thread's candidates for its context begin, and which was last found to be it.
    candidates: u64,
    candidate: u64,
    context: u64,
    /// How far the search for a frame's method has got, and whether it has found one.
    environment: u64,
    has_method: u64,
}

#[inline(always)]
pub fn walk(scratch: &mut Scratch) {
    find_frames(scratch);
    walk_list(scratch, step);
}

#[inline(never)]
fn find_frames(scratch: &mut Scratch) {
    let (ruby, walk): (&Ruby, _) =
        (scratch.interpreter.entry.state.get(), &mut scratch.runtimes.ruby);
    let (at, object) = (&ruby.layout, &mut scratch.interpreter.object);
    walk.end = 0;
    walk.candidates = ruby.context.address(&mut UserMemory, Task::current().thread_pointer());
    // A context has its frame within its stack, and a thread that points back to it.
    repeat(ruby.candidates as u32, |_| {
        walk.candidate = walk.candidate.checked_rem(ruby.candidates).unwrap_or(0);
        walk.context = UserMemory.word(walk.candidates.wrapping_add(8 * walk.candidate));
        object.read_to(walk.context, at.context_thread);
        let (stack, words) = (object.field(at.context_stack), object.field(at.context_words));
        // The outermost frame is a dummy.
        walk.end = stack.wrapping_add(words.wrapping_mul(8)).saturating_sub(at.frame_bytes.into());
        walk.frame = object.field(at.context_frame);
        let is_within = walk.frame.wrapping_sub(stack) / 8 < words && words < 1 << 28;
        if is_within
            && UserMemory.field(object.field(at.context_thread), at.thread_context) == walk.context
        {
            return ControlFlow::Break(());
        }
        (walk.end, walk.candidate) = (0, walk.candidate + 1);
        ControlFlow::Continue(())
    });
}

#[inline(always)]
fn step(scratch: &mut Scratch) -> Next {
    let (interpreter, walk) = (&mut scratch.interpreter, &mut scratch.runtimes.ruby);
    let at = &interpreter.entry.state.get::<Ruby>().layout;
    let [frames, environments] = &mut interpreter.blocks;
    if walk.frame >= walk.end {
        return Next::End;
    } else if !frames.read_to(walk.frame, at.frame_jit_return) {
        return Next::Broken;
    }
    walk.frame = walk.frame.wrapping_add(at.frame_bytes.into());
    walk.environment = frames.field(at.frame_environment);
    let (code, mut pc) = (frames.field(at.frame_code), frames.field(at.frame_pc));
    // Compiled code stores its place only before a call.
    if scratch.header.sample.interpreted_frames == 0 && frames.field(at.frame_jit_return) != 0 {
        pc = 0;
    }
    environments.read_to(walk.environment.wrapping_sub(16), 16);
    let flags = environments.field(16);
    if flags & KIND == C_FUNCTION {
        if names::of_c_function(scratch) {
            add_function(0, 0);
        }
    } else if flags & IS_C == 0 && flags & KIND != DUMMY {
        if at.class_path == 0 {
            // The method would only lead to a class whose name cannot be read.
            interpreter.function.record.kind = 0;
            names::read(scratch, Part::Scope, 0);
        } else {
            names::of_class(scratch);
        }
        add_function(read_code(scratch, code, pc), (flags & IS_ENTRY != 0).into());
    }
    Next::Caller
}

/// Reads the code's label, path and first line, and returns the line of `pc`, or zero.
#[inline(never)]
fn read_code(scratch: &mut Scratch, code: u64, pc: u64) -> u32 {
    let (interpreter, memory) = (&mut scratch.interpreter, &mut UserMemory);
    let (at, body) = (&interpreter.entry.state.get::<Ruby>().layout, &mut interpreter.object);
    body.read_to(code, at.code_body);
    let is_code = names::is_internal(body.field(0), names::CODE);
    body.read_to(if is_code { body.field(at.code_body) } else { 0 }, at.body_place_index);
    interpreter.function.record.first_line =
        body.field(at.body_first_line) as u32 >> (at.first_line_shift % 2);

    // It points behind the instruction that runs.
    let word = pc.wrapping_sub(body.field(at.body_instructions)) / 8;
    let mut line = 0;
    if pc != 0 && word <= u64::from(body.field(at.body_words) as u32) {
        let place = match body.field(at.body_place_count) as u32 {
            1 => 1,
            _ => places_up_to(memory, body.field(at.body_place_index), word.saturating_sub(1)),
        };
        let offset = place.wrapping_sub(1).wrapping_mul(at.place_bytes.into());
        line = memory.word(body.field(at.body_places).wrapping_add(offset)) as u32;
    }
    let (label, path) = (body.field(at.body_label), body.field(at.body_path));
    names::read(scratch, Part::Function, label);
    names::read(scratch, Part::File, path);
    line
}
