//! An interpreter's frames, which it keeps in a list of its own.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::InterpreterEntry;
use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_ebpf::unwind::{HotRange, PackedRule, Registers, Truncation, saved_registers_rule};

use crate::block::Block;
use crate::functions::Function;
use crate::helpers::{copy_words, repeat};
use crate::maps::{INTERPRETERS, setup};
use crate::object::Object;
use crate::rules::hot_range;
use crate::runtimes::{self, VMS};
use crate::scratch::{Scratch, own_scratch};

#[repr(C)]
pub struct Interpreter {
    /// 1 if the process has an interpreter. The rest means nothing otherwise.
    is_present: u64,
    pub entry: InterpreterEntry,
    /// 0 if generated code that was interrupted cannot be that of the interpreter's JIT.
    pub may_run_jit: u64,
    has_met_foreign_code: u64,
    has_ended: u64,
    pub object: Object,
    /// For the list of frames, and for another kind of object that has its like as neighbours.
    pub blocks: [Block; 2],
    pub function: Function,
    /// A step out of the JIT's code, and the registers from before it.
    rule: PackedRule,
    registers: Registers,
}

/// Where a step through the list has led.
pub enum Next {
    Caller,
    End,
    Broken,
}

/// What has come of a frame of generated code.
pub enum JitFrame {
    Left,
    /// The rule of the interpreter's loop is not known here.
    Cold,
    /// It is not that of the interpreter's JIT.
    Foreign,
}

#[inline(always)]
pub fn add_frames(scratch: &mut Scratch) {
    scratch.interpreter.is_present = 0;
    if setup!(runtimes) & !VMS != 0 {
        walk_interpreter();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_interpreter() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    // SAFETY: the value is copied at once.
    let Some(entry) = (unsafe { INTERPRETERS.get(&scratch.header.sample.key.pid) }) else {
        return 0;
    };
    let interpreter = &mut scratch.interpreter;
    copy_words(&mut interpreter.entry, entry);
    (interpreter.is_present, interpreter.may_run_jit, interpreter.has_met_foreign_code) = (1, 1, 0);
    interpreter.blocks.iter_mut().for_each(Block::clear);
    interpreter.function.begin(interpreter.entry.runtime, scratch.header.sample.round);
    runtimes::walk_interpreter(scratch);
    0
}

/// Takes steps until the list ends or the stack is full. Not every step adds a frame.
#[inline(always)]
pub fn walk_list(scratch: &mut Scratch, step: impl Fn(&mut Scratch) -> Next) {
    scratch.interpreter.has_ended = 0;
    repeat(4 * MAX_FRAMES as u32, |_| {
        // Functions that are verified by themselves write to the scratch behind the compiler's back.
        let scratch = black_box(&mut *scratch);
        if scratch.header.sample.interpreted_frames as usize >= MAX_FRAMES {
            return ControlFlow::Break(());
        }
        match step(scratch) {
            Next::Caller => return ControlFlow::Continue(()),
            Next::End => scratch.interpreter.has_ended = 1,
            Next::Broken => {}
        }
        ControlFlow::Break(())
    });
    if scratch.interpreter.has_ended == 0 {
        mark_cut(scratch);
    }
}

/// Notes that a walk has stopped before the outermost frame.
#[inline(always)]
pub fn mark_cut(scratch: &mut Scratch) {
    let frames = scratch.header.sample.interpreted_frames as usize;
    if frames != 0 {
        let is_deep = frames == MAX_FRAMES;
        let reason = if is_deep { Truncation::Depth } else { Truncation::UnreadableStack };
        scratch.header.sample.interpreted_truncation = reason as u32;
        scratch.mix(reason as u64);
    }
}

#[inline(always)]
fn is_present(scratch: &Scratch) -> bool {
    setup!(runtimes) & !VMS != 0 && scratch.interpreter.is_present == 1
}

/// Returns 1 if the scratch's registers are in code that is known to have no file.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_in_generated_code() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let (key, address) = (&scratch.header.sample.key, scratch.header.registers.instruction());
    hot_range(key.pid, key.generation, address)
        .is_some_and(|it| it.file == HotRange::NO_FILE)
        .into()
}

/// Whether the generated code that the walk has come to is an interpreter's trampoline.
#[inline(always)]
pub fn is_at_trampoline(scratch: &Scratch) -> bool {
    is_present(scratch) && is_behind_trampoline(scratch.callee) == 1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_behind_trampoline(callee: u64) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let loops = &scratch.interpreter.entry.behind_trampolines;
    loops.iter().any(|span| span.start <= callee && callee < span.end).into()
}

/// Moves on to the caller, if the walk has come to the code of the interpreter's JIT.
#[inline(always)]
pub fn leave_jit_frame(scratch: &Scratch) -> JitFrame {
    if !is_present(scratch) || scratch.interpreter.entry.jit.callers.end == 0 {
        return JitFrame::Foreign;
    }
    match step_out_of_jit() {
        0 => JitFrame::Left,
        1 => JitFrame::Cold,
        _ => JitFrame::Foreign,
    }
}

/// Returns a [`JitFrame`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_out_of_jit() -> u32 {
    let Some(scratch) = own_scratch() else { return JitFrame::Foreign as u32 };
    let (interpreter, registers) = (&mut scratch.interpreter, &mut scratch.header.registers);
    let (jit, sample) = (&interpreter.entry.jit, &scratch.header.sample);
    if is_in_generated_code() == 0 {
        return JitFrame::Foreign as u32;
    }
    // After a step through foreign code, the stack pointer is only a guess.
    if !registers.has_called() && interpreter.may_run_jit == 0
        || interpreter.has_met_foreign_code == 1
    {
        interpreter.has_met_foreign_code = 1;
        return JitFrame::Foreign as u32;
    }
    interpreter.rule = saved_registers_rule().pack();
    if jit.in_loop != 0 {
        let Some(rule) = scratch.rules.rule(jit.in_loop, sample) else {
            return JitFrame::Cold as u32;
        };
        interpreter.rule = *rule;
    }
    copy_words(&mut interpreter.registers, registers);
    if !jit.step(black_box(&interpreter.rule), registers, |address| scratch.window.read(address)) {
        copy_words(registers, &interpreter.registers);
        interpreter.has_met_foreign_code = 1;
        return JitFrame::Foreign as u32;
    }
    if scratch.interpreter.entry.jit.in_loop != 0 {
        // Without room, the next frame ends the stack.
        let _ = scratch.push(scratch.interpreter.entry.jit.in_loop);
    }
    JitFrame::Left as u32
}
