//! Rules for Go functions, from the stack depths that the runtime keeps for its own tracebacks.

use std::ops::Range;

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule, Saved};

use super::instruction::{Flow, decode};
use super::{Spans, signal_return};
use crate::formats::go::Function;

const PUSH_RBP: u8 = 0x55;
/// `add rsp, imm8`, without its operand.
const ADD_RSP: &[u8] = b"\x48\x83\xc4";

/// On another stack, with `rbp` still pointing to the function's frame on its own.
const BY_FRAME_POINTER: Rule =
    found_at(Cfa::Offset { base: Register::BP, offset: 16 }, Saved::AtCfa(-16));

pub fn describe(function: &Function, code: &[u8], spans: &mut Spans) {
    let Range { start, end } = function.addresses;
    if signal_return(code).is_some() {
        return spans.push_returned_to(start..end, Rule::Signal);
    }
    // The runtime's tracebacks stop at its signal handler, but the stack goes on.
    if function.is_top_frame() && function.name() != Some(b"runtime.sigtramp") {
        return spans.push(start..end, Rule::Outermost);
    }

    if function.name() == Some(b"runtime.asmcgocall") {
        return describe_call_into_c(function, code, spans);
    }
    describe_by_depths(function, code, spans);
}

/// A callback from C may move the goroutine's stack, and `rbp` then points into the old one, which
/// other goroutines reuse. So from each call into C on, the frame is found as the code finds it.
fn describe_call_into_c(function: &Function, code: &[u8], spans: &mut Spans) {
    let mut usual = Spans::new(function.addresses.clone());
    describe_by_depths(function, code, &mut usual);
    let depth = function.stack_depths().map(|(_, depth)| depth).max().unwrap_or(0);
    let bp = if depth == 0 { Saved::Unchanged } else { Saved::AtCfa(-16) };
    // The slot of the stack's depth is the last one that is stored before the call.
    let (mut note, mut is_away, mut is_back) = (None, false, false);
    for instruction in decode(code, function.addresses.start) {
        let addresses = instruction.address..instruction.end;
        is_away |= note.is_some() && matches!(instruction.flow, Flow::Call(_));
        let depth_here = function.stack_depths().find(|(run, _)| run.contains(&addresses.start));
        match (note, depth_here) {
            (Some(note), _) if is_away => {
                spans.push(
                    addresses,
                    found_at(Cfa::Goroutine { note, offset: depth.saturating_add(8) }, bp),
                );
            }
            (_, Some((_, 0))) if is_back => spans.push(addresses, frame(0, Saved::Unchanged)),
            _ if is_back => spans.push(addresses, frame(depth, bp)),
            _ => spans.push(addresses, usual.at(instruction.address).unwrap_or(Rule::Unsupported)),
        }
        let bytes = &code[(instruction.address - function.addresses.start) as usize..];
        match *bytes {
            // `mov [rsp], reg` and `mov [rsp + slot], reg`
            [0x48, 0x89, operands, 0x24, ..] if operands & 0xc7 == 0x04 => note = Some(0),
            [0x48, 0x89, operands, 0x24, slot, ..] if operands & 0xc7 == 0x44 => note = Some(slot),
            _ if instruction.effect.replaces_stack_pointer() => {
                (note, is_back, is_away) = (None, is_away, false);
            }
            _ => is_back &= instruction.flow.falls_through(),
        }
    }
}

fn describe_by_depths(function: &Function, code: &[u8], spans: &mut Spans) {
    let Range { start, end } = function.addresses;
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
            Some((_, BY_FRAME_POINTER)) if framed && depth == 0 => (end, BY_FRAME_POINTER),
            Some(switch) => switch,
            None => (end, BY_FRAME_POINTER),
        };
        let mut returned = run.end;
        if elsewhere == BY_FRAME_POINTER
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
        _ => BY_FRAME_POINTER,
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

fn frame(depth: i32, bp: Saved) -> Rule {
    match depth.checked_add(8) {
        Some(offset @ 8..) => found_at(Cfa::Offset { base: Register::SP, offset }, bp),
        _ => Rule::Unsupported,
    }
}

/// Go code keeps no register for its caller but `rbp`.
const fn found_at(cfa: Cfa, bp: Saved) -> Rule {
    Rule::Frame { cfa, return_address: ReturnAddress::OnStack, bp, bx: Saved::Lost }
}
