//! Works out the rules of code that has none, such as all of musl and most linkers' PLTs.

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule, Saved};

use super::frame::Frame;
use super::graph::frames;
use super::instruction::{Effect, Flow, Instruction, decode};
use super::{Spans, signal_return};

/// How musl's `clone` starts a thread: `xor ebp, ebp; pop rdi; call r9`.
const THREAD_START: &[u8] = b"\x31\xed\x5f\x41\xff\xd1";

/// How Boost starts a context, such as a fiber: `push rbp; jmp rbx`. What it pushes is a return
/// address, and above that the stack ends.
const CONTEXT_START: &[u8] = b"\x55\xff\xe3";

/// musl's `vfork`: `pop rdx; mov eax, 58; syscall; push rdx`.
const VFORK: &[u8] = b"\x5a\xb8\x3a\0\0\0\x0f\x05\x52";
const IN_VFORK: Rule = Rule::Frame {
    cfa: Cfa::Offset { base: Register::SP, offset: 0 },
    return_address: ReturnAddress::In(Register::from_dwarf(1).unwrap()),
    bp: Saved::Unchanged,
    bx: Saved::Unchanged,
};

pub fn infer(code: &[u8], address: u64, entry: u64, spans: &mut Spans) {
    let (mut outermost, mut keeps_frame_pointer) = (false, false);
    let framed = Vec::from_iter(frames(decode(code, address).collect()));
    for (at, &(instruction, frame)) in framed.iter().enumerate() {
        let rest = code.get((instruction.address - address) as usize..);
        let rest = rest.unwrap_or_default();
        if let Some(len) = signal_return(rest) {
            let start = instruction.address;
            spans.push_returned_to(start..start + len + 1, Rule::Signal);
        }
        if rest.starts_with(VFORK) {
            spans.push(instruction.address..instruction.end, Frame::EMPTY.rule());
            spans.push(instruction.end..instruction.address + VFORK.len() as u64, IN_VFORK);
        }
        // A library's entry point may be just the first of its functions, which has a frame.
        outermost &= instruction.flow != Flow::Padding;
        outermost |= instruction.address == entry && frame.is_none();
        outermost |= rest.starts_with(THREAD_START) || rest.starts_with(CONTEXT_START);
        outermost |= starts_coroutine(&framed[at..]);
        match instruction.effect {
            Effect::Assign { to: Register::BP, from: Register::SP, add: 0 } => {
                keeps_frame_pointer = true
            }
            // Another function's prologue.
            Effect::Push(_) | Effect::Assign { to: Register::SP, .. }
                if frame == Some(Frame::EMPTY) =>
            {
                keeps_frame_pointer = false;
            }
            _ => {}
        }
        let rule = match frame {
            _ if outermost => Rule::Outermost,
            Some(frame) => frame.rule(),
            // Zeros stand between sections as padding does between functions.
            None if rest.starts_with(&[0, 0]) => Frame::EMPTY.rule(),
            None if keeps_frame_pointer => Rule::FramePointer,
            None => Rule::Missing,
        };
        spans.push(instruction.address..instruction.end, rule);
        outermost &= instruction.flow.falls_through();
    }
}

/// Whether the code calls a function through a pointer and then traps, with no frame that a caller
/// could have given it. A coroutine's stack begins with such a trampoline.
fn starts_coroutine(code: &[(Instruction, Option<Frame>)]) -> bool {
    const REACH: usize = 8;
    let mut flows =
        code.iter().take(REACH).map_while(|(it, frame)| frame.is_none().then_some(it.flow));
    flows.find(|&flow| flow != Flow::Next) == Some(Flow::Call(None))
        && flows.find(|flow| !matches!(flow, Flow::Next | Flow::Call(_))) == Some(Flow::Stop)
}
