//! Walks the frames of PHP, from the innermost to each one's caller.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::php::{Php, USER_CODE};
use cairn_ebpf::runtimes::{Memory, Part};
use cairn_ebpf::setup::PAGE_BYTES;

use crate::arch::HAS_LINK_REGISTER;
use crate::functions::{add_function, read_counted_name};
use crate::helpers::{UserMemory, repeat};
use crate::interpreter::{Next, is_in_generated_code, walk_list};
use crate::scratch::Scratch;
use crate::task::Task;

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
    /// 1 until then if the frame is in compiled code, which does not keep its op up to date.
    is_compiled: u64,
    /// The interpreter's globals for this thread, or zero.
    globals: u64,
    /// With threads: where this one's candidates for its storage begin, and which was last found to be it.
    candidates: u64,
    candidate: u64,
    /// Where any thread's storage has the globals, and their index in its table.
    offset: u64,
    index: u64,
}

#[inline(never)]
pub fn walk(scratch: &mut Scratch) {
    find_globals(scratch);
    scratch.runtimes.php.is_compiled = is_in_generated_code().into();
    let (php, walk): (&Php, _) = (scratch.interpreter.entry.state.get(), &mut scratch.runtimes.php);
    let frame = if walk.globals == 0 {
        0
    } else {
        UserMemory.field(walk.globals, php.layout.globals_frame)
    };
    (walk.frame, walk.live_op) = (frame, scratch.saved.general(REGISTERS[1]));
    // The code of a regular expression has the subject's end there.
    let distance = scratch.saved.general(REGISTERS[0]).abs_diff(frame);
    scratch.interpreter.may_run_jit = (distance < 4096).into();
    walk_list(scratch, step);
}

/// With threads, each has a storage that holds its globals, and that begins with a pointer to a table
/// of what it holds. So a word points to the storage if both ways lead to the same globals.
#[inline(never)]
fn find_globals(scratch: &mut Scratch) {
    let (php, walk): (&Php, _) = (scratch.interpreter.entry.state.get(), &mut scratch.runtimes.php);
    walk.globals = php.globals.address(&mut UserMemory);
    if php.candidates == 0 {
        return;
    }
    (walk.offset, walk.globals) = (UserMemory.word(walk.globals), 0);
    let id = php.globals_id.address(&mut UserMemory);
    walk.index = (UserMemory.word(id) as u32).wrapping_sub(1).into();
    walk.candidates = php.storage.address(&mut UserMemory, Task::current().thread_pointer());
    let [_, thread_locals] = &mut scratch.interpreter.blocks;
    repeat(php.candidates as u32, |_| {
        walk.candidate = walk.candidate.checked_rem(php.candidates).unwrap_or(0);
        thread_locals.read_to(walk.candidates.wrapping_add(8 * walk.candidate), 0);
        let storage = thread_locals.field(0);
        if storage >= PAGE_BYTES {
            let listed = UserMemory.word(storage).wrapping_add(8 * walk.index);
            if UserMemory.word(listed) == storage.wrapping_add(walk.offset) {
                walk.globals = storage.wrapping_add(walk.offset);
                return ControlFlow::Break(());
            }
        }
        walk.candidate += 1;
        ControlFlow::Continue(())
    });
}

#[inline(always)]
fn step(scratch: &mut Scratch) -> Next {
    let (interpreter, walk) = (&mut scratch.interpreter, &mut scratch.runtimes.php);
    let (at, object) = (&interpreter.entry.state.get::<Php>().layout, &mut interpreter.object);
    let [frames, _] = &mut interpreter.blocks;
    if walk.frame == 0 {
        return Next::End;
    } else if !frames.read_to(walk.frame, at.frame_previous) {
        return Next::Broken;
    }
    let (function, mut op) = (frames.field(at.frame_function), frames.field(at.frame_op));
    let is_entry = frames.field(at.frame_flags) & CALL_TOP != 0;
    walk.frame = frames.field(at.frame_previous);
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
        if walk.is_compiled == 0 && op.wrapping_sub(ops) < bytes {
            line = UserMemory.field(op, at.op_line) as u32;
        }
        (record.kind, record.first_line) = (USER_CODE, object.field(at.function_first_line) as u32);
        file = object.field(at.function_file);
    }
    (walk.live_op, walk.is_compiled) = (0, 0);
    let class_name = if class == 0 { 0 } else { UserMemory.field(class, at.class_name) };
    read_string(scratch, Part::Scope, class_name);
    read_string(scratch, Part::Function, name);
    read_string(scratch, Part::File, file);
    add_function(line, (is_user && is_entry).into());
    Next::Caller
}

#[inline(always)]
fn read_string(scratch: &mut Scratch, part: Part, string: u64) {
    let at = &scratch.interpreter.entry.state.get::<Php>().layout;
    if scratch.interpreter.function.needs(part, string) {
        read_counted_name(part as u32, string.wrapping_add(at.string_length.into()), 0);
    }
}
