//! Walks the frames of PHP, from the innermost to each one's caller.

use cairn_ebpf::runtimes::php::{Php, USER_CODE};
use cairn_ebpf::runtimes::{Memory, Part};

use crate::arch::HAS_LINK_REGISTER;
use crate::functions::{add_function, read_name};
use crate::helpers::UserMemory;
use crate::interpreter::{Next, walk_list};
use crate::scratch::Scratch;

/// A function's first byte, if it is written in C.
const INTERNAL_FUNCTION: u8 = 1;
/// Among a frame's flags: C has called it.
const CALL_TOP: u64 = 1 << 17;
/// Where the interpreter and its JIT keep the frame and the op while they run.
const REGISTERS: [usize; 2] = if HAS_LINK_REGISTER { [27, 28] } else { [14, 15] };

#[repr(C)]
pub struct Walk {
    frame: u64,
    /// The op in its register, until the innermost frame has been left.
    live_op: u64,
}

#[inline(never)]
pub fn walk(scratch: &mut Scratch) {
    let php: &Php = scratch.interpreter.entry.state.get();
    let frame = UserMemory.field(php.globals, php.layout.globals_frame);
    scratch.runtimes.php = Walk { frame, live_op: scratch.saved.general(REGISTERS[1]) };
    // The code of a regular expression has the subject's end there.
    let distance = scratch.saved.general(REGISTERS[0]).abs_diff(frame);
    scratch.interpreter.may_run_jit = (distance < 4096).into();
    walk_list(scratch, step);
}

#[inline(always)]
fn step(scratch: &mut Scratch) -> Next {
    let (interpreter, walk) = (&mut scratch.interpreter, &mut scratch.runtimes.php);
    let (at, object) = (&interpreter.entry.state.get::<Php>().layout, &mut interpreter.object);
    if walk.frame == 0 {
        return Next::End;
    } else if !object.read_to(walk.frame, at.frame_previous) {
        return Next::Broken;
    }
    let (function, mut op) = (object.field(at.frame_function), object.field(at.frame_op));
    let is_entry = object.field(at.frame_flags) & CALL_TOP != 0;
    walk.frame = object.field(at.frame_previous);
    // Such a frame stands for the generators that have delegated to the next.
    if function == 0 {
        return Next::Caller;
    }
    // One that is written in C is shorter.
    if !object.read_to(function, at.function_first_line)
        && !object.read_to(function, at.function_class)
    {
        return Next::Broken;
    }
    let is_user = object.field(0) as u8 != INTERNAL_FUNCTION;
    let (name, class) = (object.field(at.function_name), object.field(at.function_class));
    // A fiber's stack begins with such a function. Its caller is on another stack.
    if !is_user && name == 0 {
        return Next::End;
    }
    let record = &mut interpreter.function.record;
    let (mut line, mut file) = (0, 0);
    (record.kind, record.first_line) = (0, 0);
    if is_user {
        let ops = object.field(at.function_ops);
        let bytes = u64::from(object.field(at.function_op_count) as u32) * u64::from(at.op_bytes);
        if walk.live_op.wrapping_sub(ops) < bytes {
            op = walk.live_op;
        }
        if op.wrapping_sub(ops) < bytes {
            line = UserMemory.field(op, at.op_line) as u32;
        }
        (record.kind, record.first_line) = (USER_CODE, object.field(at.function_first_line) as u32);
        file = object.field(at.function_file);
    }
    walk.live_op = 0;
    let class_name = if class == 0 { 0 } else { UserMemory.field(class, at.class_name) };
    read_string(scratch, Part::Scope, class_name);
    read_string(scratch, Part::Function, name);
    read_string(scratch, Part::File, file);
    add_function(line, (is_user && is_entry).into());
    Next::Caller
}

#[inline(never)]
fn read_string(scratch: &mut Scratch, part: Part, string: u64) {
    let at = &scratch.interpreter.entry.state.get::<Php>().layout;
    if scratch.interpreter.function.needs(part, string) {
        let length = UserMemory.field(string, at.string_length);
        read_name(part as u32, string.wrapping_add(at.string_text.into()), length);
    }
}
