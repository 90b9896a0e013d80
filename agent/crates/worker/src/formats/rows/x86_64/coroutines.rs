//! Corrects rules for the two things that coroutines do and unwind tables leave out.
//!
//! Code that switches stacks seldom says so: `swapcontext` loads `rsp` under a rule that still finds
//! the return address at `rsp`. And a new stack begins with a return address that no call has made,
//! such as `__start_context`, so that its rule is looked up in the end of the function before.
//! Either way a walk would take stale words for callers.

use std::ops::Range;

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule};

use super::Spans;
use super::frame::Frame;
use super::instruction::{Effect, Flow, decode};

/// The longest `call`.
const CALL_BYTES: u64 = 8;

pub fn correct<'a>(spans: &mut Spans, code: impl Fn(Range<u64>) -> &'a [u8]) {
    let (bounds, stated) = spans.take();
    let padding = without_calls(Frame::EMPTY.rule());
    let (mut has_switched, suspects) = (false, suspects(code(bounds.clone()), bounds.start));
    let mut suspects = suspects.into_iter().peekable();
    for (addresses, rule) in stated {
        spans.push(bounds.start..addresses.start, padding);
        let Rule::Frame { cfa: Cfa::Offset { base: Register::SP, offset }, .. } = rule else {
            has_switched = false;
            spans.push(addresses, rule);
            continue;
        };
        let bytes = code(addresses.clone());
        while suspects.next_if(|&at| at < addresses.start).is_some() {}
        let is_suspect = suspects.peek().is_some_and(|&at| at + 3 <= addresses.end);
        let switches = if is_suspect { switches(bytes, addresses.start) } else { Vec::new() };
        if has_switched || !switches.is_empty() {
            // Such code also pushes the registers that it saves with no change of rule.
            let mut has_moved = false;
            for it in decode(bytes, addresses.start) {
                let is_wrong = has_switched || has_moved;
                let own = it.address..it.end.min(addresses.end);
                spans.push(own, if is_wrong { Rule::Unsupported } else { rule });
                has_switched = (has_switched || switches.binary_search(&it.address).is_ok())
                    && it.flow.falls_through();
                has_moved = (has_moved || moves_stack(it.effect)) && it.flow.falls_through();
            }
        }
        // The edge of a chunk may cut a call in two.
        let before = if addresses.start == bounds.start { CALL_BYTES } else { 0 };
        let is_leaf =
            offset == 8 && !may_call(code(addresses.start.saturating_sub(before)..addresses.end));
        spans.push(addresses, if is_leaf { without_calls(rule) } else { rule });
    }
    spans.push(bounds, padding);
}

/// Where three bytes look like the start of a switch, in order. Nearly all code has no such place.
fn suspects(code: &[u8], address: u64) -> Vec<u64> {
    const BLOCK: usize = 256;
    let mut found = Vec::new();
    for start in (0..code.len()).step_by(BLOCK) {
        let after = |skipped| code.get(start + skipped..).unwrap_or_default();
        let triples = after(0)[..BLOCK.min(code.len() - start)].iter().zip(after(1)).zip(after(2));
        let matches = triples.map(|((&a, &b), &c)| may_load_stack_pointer([a, b, c]));
        // A loop with no early exit is one that the compiler vectorises.
        if matches.clone().fold(false, |any, this| any | this) {
            found.extend(
                matches.zip(address + start as u64..).filter_map(|(is, at)| is.then_some(at)),
            );
        }
    }
    found
}

/// The addresses of the instructions that switch stacks, in order.
fn switches(code: &[u8], address: u64) -> Vec<u64> {
    let mut has_saved = false;
    let switches = decode(code, address).filter(|it| {
        let bytes = &code[(it.address - address) as usize..];
        match (it.flow, it.effect, bytes) {
            (Flow::Call(_), ..) => has_saved = false,
            // gcc drops a call's arguments by moving a register to `rsp`. A switch saves it first.
            (_, Effect::Assign { to: Register::SP, .. }, _) if !has_saved => {}
            (_, effect, _) if effect.replaces_stack_pointer() => {
                return may_load_stack_pointer([0, 1, 2].map(|at| *bytes.get(at).unwrap_or(&0)));
            }
            (_, Effect::Assign { to, from: Register::SP, .. }, _) => {
                has_saved |= to != Register::SP
            }
            // `mov [...], rsp`
            (_, _, [0x48 | 0x49, 0x89, operands, ..]) => has_saved |= operands & 0x38 == 0x20,
            _ => {}
        }
        false
    });
    switches.map(|it| it.address).collect()
}

fn without_calls(rule: Rule) -> Rule {
    match rule {
        Rule::Frame { cfa, return_address: ReturnAddress::OnStack, bp, bx } => {
            Rule::Frame { cfa, return_address: ReturnAddress::OfLeaf, bp, bx }
        }
        rule => rule,
    }
}

fn moves_stack(effect: Effect) -> bool {
    matches!(effect, Effect::Push(_) | Effect::Pop(_) | Effect::Assign { to: Register::SP, .. })
}

// These two go by bytes, which is far quicker than decoding. They may mistake an operand for an
// instruction, but miss none.

fn may_call(code: &[u8]) -> bool {
    code.is_empty()
        || code.contains(&0xe8)
        || code.windows(2).any(|pair| pair[0] == 0xff && pair[1] & 0x38 == 0x10)
}

/// Whether these bytes start a `mov` to `rsp`, or an `xchg` with it.
fn may_load_stack_pointer([prefix, opcode, operands]: [u8; 3]) -> bool {
    let as_register = ((opcode == 0x8b) | (opcode == 0x87)) & (operands & 0x38 == 0x20);
    let as_operand = ((opcode == 0x89) | (opcode == 0x87)) & (operands & 0xc7 == 0xc4);
    // The prefix is 0x48 or 0x49 in the first case, and 0x48 or 0x4c in the second.
    ((prefix & !1 == 0x48) & (as_register | (opcode == 0x94)))
        | ((prefix & !4 == 0x48) & as_operand)
}
