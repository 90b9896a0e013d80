//! Rules for Go functions, from the stack depths that the runtime keeps for its own tracebacks.

use std::ops::Range;

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule, Saved};

use super::instruction::decode;
use super::{Spans, signal_return};
use crate::formats::go::Function;

const PUSH_RBP: u8 = 0x55;
/// `add rsp, imm8`, without its operand.
const ADD_RSP: &[u8] = b"\x48\x83\xc4";

pub fn describe(function: &Function, code: &[u8], spans: &mut Spans) {
    let Range { start, end } = function.addresses;
    if signal_return(code).is_some() {
        // A handler returns to the first byte, so its caller is looked up in the one before.
        spans.truncate(start.saturating_sub(1));
        return spans.push(start.saturating_sub(1)..end, Rule::Signal);
    }
    // The runtime's tracebacks stop at its signal handler, but the stack goes on.
    if function.is_top_frame() && function.name() != Some(b"runtime.sigtramp") {
        return spans.push(start..end, Rule::Outermost);
    }

    let switch = stack_switch(function, code);
    let at = |address: u64| code.get((address - start) as usize..).unwrap_or_default();
    let mut saved_from = None;
    let mut last = None;
    for (run, depth) in function.stack_depths() {
        if depth > 0 && saved_from.is_none() {
            saved_from = Some(
                if run.start > start && depth == 8 && at(run.start - 1).first() == Some(&PUSH_RBP) {
                    run.start
                } else {
                    stores_rbp(at(run.start), depth - 8).map_or(end, |len| run.start + len)
                },
            );
        }
        let framed = saved_from.is_some_and(|address| address < end);
        let saved = saved_from.filter(|_| depth > 0).unwrap_or(end);
        let (switched, elsewhere) = match switch {
            // A frame that has been taken down is back on its own stack.
            Some((_, Rule::FramePointer)) if framed && depth == 0 => (end, Rule::FramePointer),
            Some(switch) => switch,
            None => (end, Rule::FramePointer),
        };
        let mut returned = run.end;
        if elsewhere == Rule::FramePointer
            && run.end - run.start > 4
            && at(run.end - 4).starts_with(ADD_RSP)
        {
            returned -= 4;
        }
        let own_stack = |spans: &mut Spans, until: u64| {
            spans.push(run.start..until.min(saved), frame(depth, Saved::Unchanged));
            spans.push(run.start..until, frame(depth, Saved::AtCfa(-16)));
        };
        own_stack(spans, run.end.min(switched));
        spans.push(run.start..returned, elsewhere);
        own_stack(spans, run.end);
        last = Some(run.end);
    }
    // Without depths, this is C code that Go's linker placed among its own.
    if let Some(padding) = last {
        spans.push(padding..end, frame(0, Saved::Unchanged));
    }
}

/// Where the function leaves the stack that it was called on, and the rule from there on.
fn stack_switch(function: &Function, code: &[u8]) -> Option<(u64, Rule)> {
    if !function.writes_stack_pointer() {
        return None;
    }
    let switch = decode(code, function.addresses.start)
        .find(|instruction| instruction.effect.replaces_stack_pointer())?;
    let rule = match function.name()? {
        // The goroutine that called these may by now be running on another thread.
        b"runtime.mcall" | b"runtime.morestack" => Rule::Outermost,
        b"runtime.clone" => Rule::Outermost,
        b"gogo" => Rule::Unsupported,
        _ => Rule::FramePointer,
    };
    Some((switch.end, rule))
}

/// The length of the `mov [rsp + slot], rbp` that `code` starts with, as prologues did before
/// Go 1.21.
fn stores_rbp(code: &[u8], slot: i32) -> Option<u64> {
    let (found, len) = match *code {
        [0x48, 0x89, 0x2c, 0x24, ..] => (0, 4),
        [0x48, 0x89, 0x6c, 0x24, byte, ..] => (byte.cast_signed().into(), 5),
        [0x48, 0x89, 0xac, 0x24, a, b, c, d, ..] => (i32::from_le_bytes([a, b, c, d]), 8),
        _ => return None,
    };
    (found == slot).then_some(len)
}

/// Go code keeps no register for its caller but `rbp`.
fn frame(depth: i32, bp: Saved) -> Rule {
    match depth.checked_add(8) {
        Some(offset @ 8..) => Rule::Frame {
            cfa: Cfa::Offset { base: Register::SP, offset },
            return_address: ReturnAddress::OnStack,
            bp,
            bx: Saved::Lost,
        },
        _ => Rule::Unsupported,
    }
}
