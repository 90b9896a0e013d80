//! Rules for Go functions, from the stack depths that the runtime keeps for its own tracebacks.

use std::ops::Range;

use cairn_ebpf::unwind::aarch64::{Cfa, Rule, Saved};

use super::instruction::{FP, Instruction, SP, decode, words};
use super::{Spans, describe_signal_return};
use crate::formats::go::Function;

/// `stur x29, [sp, #-8]`, with which a prologue ends.
const SAVE_FP: u32 = 0xf81f_83fd;

pub fn describe(function: &Function, code: &[u8], spans: &mut Spans) {
    let (Range { start, end }, words) = (function.addresses.clone(), words(code));
    let name = function.name().unwrap_or_default();
    if describe_signal_return(&words, start, spans) {
        return spans.push(start..end, Rule::Signal);
    }
    // The runtime's tracebacks stop at its signal handler, but the stack goes on.
    let is_entry = name.starts_with(b"_rt0_") && !name.ends_with(b"_lib");
    if is_entry || function.is_top_frame() && name != b"runtime.sigtramp" {
        return spans.push(start..end, Rule::Outermost);
    }
    // A signal handler fakes the calls of these, and moves the stack pointer as no call does.
    if matches!(name, b"runtime.asyncPreempt" | b"runtime.sigpanic") {
        return spans.push(start..end, Rule::Unsupported);
    }
    let switch = function.writes_stack_pointer().then(|| Switch::find(name, &words)).flatten();
    let mut last = None;
    for (run, depth) in function.stack_depths() {
        for address in run.clone().step_by(4) {
            let at = ((address - start) / 4) as usize;
            let Some(rest @ [word, ..]) = words.get(at..) else { break };
            let own_stack = match frame(Cfa::Sp, depth) {
                Rule::Frame { cfa, lr, x20, .. } if *word == SAVE_FP => {
                    Rule::Frame { cfa, lr, fp: Saved::Unchanged, x20 }
                }
                rule => rule,
            };
            let elsewhere =
                switch.filter(|switch| at > switch.at).and_then(|it| it.rule(rest, depth));
            spans.push(address..address + 4, elsewhere.unwrap_or(own_stack));
        }
        last = Some(run.end);
    }
    // Without depths, this is C code that Go's linker placed among its own.
    if let Some(padding) = last {
        spans.push(padding..end, Rule::LEAF);
    }
}

/// Where a function leaves the stack that it was called on.
#[derive(Clone, Copy)]
struct Switch {
    at: usize,
    way_back: WayBack,
}

#[derive(Clone, Copy)]
enum WayBack {
    /// The goroutine may by now be running on another thread.
    None,
    FramePointer,
    /// Noted on the new stack for the time of a call.
    Noted,
    Unknown,
}

impl Switch {
    fn find(name: &[u8], words: &[u32]) -> Option<Self> {
        let at = words.iter().position(|&word| {
            matches!(
                decode(word),
                Instruction::Add { to: SP, from: ..SP, .. } | Instruction::Overwrite(SP)
            )
        })?;
        let until_call = words[at..].iter().map(|&word| decode(word));
        let mut until_call = until_call.take_while(|it| !matches!(it, Instruction::Call(_)));
        let way_back = match name {
            b"runtime.mcall" | b"runtime.morestack" => WayBack::None,
            b"runtime.asmcgocall" => WayBack::Noted,
            _ if until_call.any(|it| it == Instruction::Overwrite(FP)) => WayBack::Unknown,
            _ => WayBack::FramePointer,
        };
        Some(Self { at, way_back })
    }

    /// The rule for the first of `code`, unless that is back on the function's own stack.
    fn rule(self, code: &[u32], depth: i32) -> Option<Rule> {
        let mut next = code.iter().take(2).map(|&word| decode(word));
        match self.way_back {
            WayBack::None => Some(Rule::Outermost),
            _ if next.clone().any(|it| it == Instruction::Return) => None,
            WayBack::Noted if next.next() == Some(Instruction::Call(None)) => {
                Some(frame(Cfa::Goroutine, depth))
            }
            WayBack::FramePointer => Some(Rule::SwitchedStack),
            _ => Some(Rule::Unsupported),
        }
    }
}

/// The link register is at the bottom of a frame, and the frame pointer just below it.
fn frame(base: fn(i32) -> Cfa, depth: i32) -> Rule {
    match depth {
        0 => Rule::LEAF,
        1..0x4000_0000 => Rule::Frame {
            cfa: base(depth),
            lr: Saved::AtCfa(-depth),
            fp: Saved::AtCfa(-depth - 8),
            x20: Saved::Lost,
        },
        _ => Rule::Unsupported,
    }
}
