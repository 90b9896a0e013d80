//! Adds up the stack of a BPF program's chains of calls, as the verifiers of 5.15 and 6.1 do.

use std::collections::BTreeSet;

use aya_obj::generated::bpf_insn;

const MAX_BYTES: u32 = 512;
const MAX_FRAMES: u32 = 8;
/// Each frame is rounded up to this.
const FRAME_STEP: u32 = 32;
const FRAME_POINTER: u8 = 10;

/// Says by how much the program is over a limit. `code` has its functions appended.
pub fn excess(code: &[bpf_insn]) -> Option<String> {
    let starts = BTreeSet::from_iter((0..code.len()).filter_map(|at| callee(code, at)));
    let (bytes, frames) = deepest(code, &starts, 0);
    (bytes > MAX_BYTES || frames > MAX_FRAMES)
        .then(|| format!("room for {bytes} bytes of stack and {frames} frames"))
}

/// The most bytes, and the most frames, from the function at `start` down.
fn deepest(code: &[bpf_insn], starts: &BTreeSet<usize>, start: usize) -> (u32, u32) {
    let end = starts.range(start + 1..).next().copied().unwrap_or(code.len());
    let callees = BTreeSet::from_iter((start..end).filter_map(|at| callee(code, at)));
    let below = callees.into_iter().map(|callee| deepest(code, starts, callee));
    let (bytes, frames) = below.fold((0, 0), |most, it| (most.0.max(it.0), most.1.max(it.1)));
    (bytes + frame_bytes(&code[start..end]).max(1).next_multiple_of(FRAME_STEP), frames + 1)
}

/// The function that an instruction calls, or whose address it takes for a callback.
fn callee(code: &[bpf_insn], at: usize) -> Option<usize> {
    let is_reference = matches!((code[at].code, code[at].src_reg()), (0x85, 1) | (0x18, 4));
    (at + 1).checked_add_signed(code[at].imm as isize).filter(|_| is_reference)
}

/// The lowest place in the frame that a function loads, stores or takes the address of.
fn frame_bytes(function: &[bpf_insn]) -> u32 {
    const MOVE: u8 = 0xbf;
    const ADD: u8 = 0x07;
    let accesses = function.iter().filter(|it| match it.code & 7 {
        1 => it.src_reg() == FRAME_POINTER,
        2 | 3 => it.dst_reg() == FRAME_POINTER,
        _ => false,
    });
    let addresses = function.iter().zip(&function[1..]).filter(|(copy, add)| {
        (copy.code, copy.src_reg()) == (MOVE, FRAME_POINTER)
            && (add.code, add.dst_reg()) == (ADD, copy.dst_reg())
    });
    let offsets = accesses.map(|it| it.off.into()).chain(addresses.map(|(_, add)| add.imm));
    offsets.min().map_or(0, i32::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instruction(code: u8, to: u8, from: u8, off: i16, imm: i32) -> bpf_insn {
        let registers = bpf_insn::new_bitfield_1(to, from);
        bpf_insn { code, _bitfield_align_1: [], _bitfield_1: registers, off, imm }
    }

    #[test]
    fn each_frame_is_rounded_up_before_the_chain_is_added() {
        let store = |depth: i16| instruction(0x7b, FRAME_POINTER, 1, -depth, 0);
        let (call, exit) = (instruction(0x85, 0, 1, 0, 1), instruction(0x95, 0, 0, 0, 0));
        assert_eq!(excess(&[store(256), call, exit, store(256), exit]), None);
        let over = excess(&[store(264), call, exit, store(232), exit]);
        assert_eq!(over.unwrap(), "room for 544 bytes of stack and 2 frames");
    }
}
