//! Walks the contexts of Perl: down each stack of them, and then on to the stack before.
//!
//! A context has its caller's statement, so each frame's file and line come from the context above.

use cairn_ebpf::runtimes::perl::{EVAL, MAIN, Perl, SUB};
use cairn_ebpf::runtimes::{CodeId, InterpretedFrame, Memory, Part};

use cairn_ebpf::tracking::Span;

use crate::functions::{TO_FIRST_ZERO, add_function, read_counted_name, read_name};
use crate::helpers::{UserMemory, is_main_thread};
use crate::interpreter::{Next, walk_list};
use crate::scratch::Scratch;
use crate::task::Task;

// The low half of a context's first byte is its type, and the rest has flags.
const SORT_BLOCK: u8 = 0;
const SUB_CONTEXT: u8 = 9;
const FORMAT_CONTEXT: u8 = 10;
const EVAL_CONTEXT: u8 = 11;
const IS_BLOCK: u8 = 0x40;
/// A regular expression's double of a sub, or a `try`.
const IS_NO_CALL: u8 = 0x80;

// A value begins with its body, has its type and flags at 12, and then a pointer.
const CODE_TYPES: [u8; 2] = [13, 14];
const HAS_EXTRA: u64 = 0x0200_0000;
/// Among a sub's flags: it has a name in place of a glob.
const IS_NAMED: u64 = 0x8000;

#[repr(C)]
pub struct Walk {
    statement: u64,
    /// The stack before the current one.
    stack: u64,
    contexts: u64,
    /// How many contexts are left, and how many of those are at or below the last complete call.
    left: u64,
    calls: u64,
    /// Within these is the statement that is being compiled.
    compiling: Span,
}

#[inline(never)]
pub fn walk(scratch: &mut Scratch) {
    let (perl, memory): (&Perl, _) = (scratch.interpreter.entry.state.get(), &mut UserMemory);
    let [mut statement, mut stack, mut compiling] = perl.globals;
    if perl.first != 0 {
        let own = match perl.current.kind {
            0 if is_main_thread() => memory.word(perl.first),
            0 => return,
            _ => {
                let address = perl.current.address(memory, Task::current().thread_pointer());
                memory.word(address)
            }
        };
        statement = own.wrapping_add(perl.layout.interpreter_statement.into());
        stack = own.wrapping_add(perl.layout.interpreter_stack.into());
        compiling = own;
    }
    let walk = &mut scratch.runtimes.perl;
    (walk.statement, walk.stack, walk.left) = (memory.word(statement), memory.word(stack), 0);
    walk.compiling = Span { start: compiling, end: compiling.wrapping_add(perl.interpreter_bytes) };
    walk_list(scratch, step);
}

#[inline(always)]
fn step(scratch: &mut Scratch) -> Next {
    let (interpreter, walk) = (&mut scratch.interpreter, &mut scratch.runtimes.perl);
    let (at, object) = (&interpreter.entry.state.get::<Perl>().layout, &mut interpreter.object);
    if walk.left == 0 {
        if walk.stack == 0 {
            if walk.statement != 0
                && !(walk.compiling.start..walk.compiling.end).contains(&walk.statement)
            {
                add_unnamed(scratch, MAIN, true);
            }
            return Next::End;
        } else if !object.read_to(walk.stack, at.stack_top_call) {
            return Next::Broken;
        }
        let count = |field| (object.field(field) as u32).wrapping_add(1).into();
        (walk.left, walk.calls) = (count(at.stack_top), count(at.stack_top_call));
        (walk.contexts, walk.stack) =
            (object.field(at.stack_contexts), object.field(at.stack_previous));
        return Next::Caller;
    }
    walk.left -= 1;
    let context = walk.contexts.wrapping_add(walk.left * u64::from(at.context_bytes));
    let [contexts, _] = &mut interpreter.blocks;
    if !contexts.read_to(context, at.context_sub) {
        return Next::Broken;
    }
    let (kind, caller) = (contexts.field(0) as u8, contexts.field(at.context_statement));
    let (sub, is_entry) = (contexts.field(at.context_sub), contexts.field(at.context_return) == 0);
    // Until its first statement begins, a call counts as its caller.
    let is_innermost = scratch.header.sample.interpreted_frames == 0;
    let has_begun = walk.left < walk.calls && !(is_innermost && caller == walk.statement);
    match kind & 0xf {
        SORT_BLOCK if walk.left == 0 => mark_entry(scratch),
        _ if kind & IS_NO_CALL != 0 => return Next::Caller,
        EVAL_CONTEXT if has_begun => add_unnamed(scratch, EVAL, is_entry && kind & IS_BLOCK == 0),
        SUB_CONTEXT | FORMAT_CONTEXT if has_begun && read_sub(scratch, sub) => {
            add(scratch, SUB, is_entry)
        }
        SUB_CONTEXT | FORMAT_CONTEXT if is_entry => mark_entry(scratch),
        SUB_CONTEXT | FORMAT_CONTEXT | EVAL_CONTEXT => {}
        _ => return Next::Caller,
    }
    scratch.runtimes.perl.statement = caller;
    Next::Caller
}

#[inline(always)]
fn mark_entry(scratch: &mut Scratch) {
    scratch.push_interpreted(InterpretedFrame::new(CodeId::NONE, 0, true));
}

#[inline(never)]
fn add_unnamed(scratch: &mut Scratch, kind: u32, is_entry: bool) {
    read_key(scratch, Part::Scope, 0);
    read_key(scratch, Part::Function, 0);
    add(scratch, kind, is_entry);
}

/// Adds the function whose names have been read, at the current statement.
#[inline(never)]
fn add(scratch: &mut Scratch, kind: u32, is_entry: bool) {
    let (interpreter, memory) = (&mut scratch.interpreter, &mut UserMemory);
    let (perl, object): (&Perl, _) = (interpreter.entry.state.get(), &mut interpreter.object);
    let at = &perl.layout;
    object.read_to(scratch.runtimes.perl.statement, at.statement_file);
    let (line, file) = (object.field(at.statement_line) as u32, object.field(at.statement_file));
    // A sub does not know its first line.
    (interpreter.function.record.kind, interpreter.function.record.first_line) =
        (kind, line & !0x7fff);
    if interpreter.function.needs(Part::File, file) {
        let mut path = file;
        if perl.first == 0 {
            // Without threads, the file is a glob that is named `_<` and its path.
            let body = memory.word(file);
            path = memory.field(body, at.glob_name).wrapping_add(8 + 2);
        }
        read_name(Part::File as u32, path, TO_FIRST_ZERO);
    }
    add_function(line, is_entry.into());
}

/// Reads a sub's names, and returns whether it is one.
#[inline(never)]
fn read_sub(scratch: &mut Scratch, sub: u64) -> bool {
    let interpreter = &mut scratch.interpreter;
    let (at, object) = (&interpreter.entry.state.get::<Perl>().layout, &mut interpreter.object);
    // A sub and its glob were made together, and so are mostly in one block of values.
    let [_, values] = &mut interpreter.blocks;
    values.read_to(sub, 8);
    let (body, flags) = (values.field(0), values.field(8));
    if !CODE_TYPES.contains(&((flags >> 32) as u8)) || !object.read_to(body, at.sub_flags) {
        return false;
    }
    let (mut name, mut stash) = (object.field(at.sub_glob), object.field(at.sub_stash));
    if object.field(at.sub_flags) & IS_NAMED == 0 {
        values.read_to(name, 0);
        object.read_to(values.field(0), at.glob_name.max(at.glob_stash));
        (name, stash) = (object.field(at.glob_name), object.field(at.glob_stash));
    }
    read_key(scratch, Part::Function, name);
    if scratch.interpreter.function.needs(Part::Scope, stash) {
        read_key_anew(Part::Scope, stash_name(scratch, stash));
    }
    true
}

#[inline(always)]
fn stash_name(scratch: &Scratch, stash: u64) -> u64 {
    let (at, memory) = (&scratch.interpreter.entry.state.get::<Perl>().layout, &mut UserMemory);
    let [body, flags, buckets, _] = memory.piece(stash, 24);
    if flags >> 32 & HAS_EXTRA == 0 {
        return 0;
    }
    let extra = match at.stash_extra {
        0 => buckets.wrapping_add(memory.field(body, at.stash_max).wrapping_add(1).wrapping_mul(8)),
        offset => body.wrapping_add(offset.into()),
    };
    // With several names, it has a list of them.
    let name = memory.word(extra);
    if memory.field(extra, at.extra_name_count) as u32 == 0 { name } else { memory.word(name) }
}

#[inline(always)]
fn read_key(scratch: &mut Scratch, part: Part, key: u64) {
    if scratch.interpreter.function.needs(part, key) {
        read_key_anew(part, key);
    }
}

/// A name is the key of a hash: its own hash, its length, and its text.
#[inline(always)]
fn read_key_anew(part: Part, key: u64) {
    read_counted_name(part as u32, key, 32);
}
