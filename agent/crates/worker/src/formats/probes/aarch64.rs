//! What probes need to know of an AArch64 instruction.

use super::instruction::{Flow, Instruction};

const RET: u32 = 0xd65f_03c0;
const NOP: u32 = 0xd503_201f;

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = u32::from_le_bytes(*bytes.first_chunk().filter(|word| **word != [0; 4])?);
    // A signed number of instructions, in so many bits from that one on.
    let target = |bits: u32, lowest: u32| {
        let distance = (word << (32 - bits - lowest)).cast_signed() >> (32 - bits);
        address.wrapping_add_signed(i64::from(distance) * 4)
    };
    let is = |mask: u32, value: u32| word & mask == value;
    let flow = match word {
        RET => Flow::Return,
        // b
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(26, 0)),
        // bl, blr
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => Flow::Call,
        // b.cond, cbz and cbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(19, 5))
        }
        // tbz, tbnz
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(14, 5)),
        // The other jumps to a register, and brk
        _ if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_001f, 0xd420_0000) => Flow::Stop,
        _ => plt_slot(bytes, address).map_or(Flow::Next, Flow::JumpThrough),
    };
    let is_emulated = word == NOP || !matches!(flow, Flow::Next | Flow::JumpThrough(_));
    // `bti` is a hint that changes no register.
    let keeps_arguments = is(0xffff_ff3f, 0xd503_241f);
    Some(Instruction { bytes: 4, flow, is_emulated, keeps_arguments })
}

/// A stub has `adrp x16, PAGE; ldr x17, [x16, OFFSET]`, perhaps after a `bti`, and ends in `br x17`.
pub fn stub_slot(code: &[u8], address: u64, within: usize) -> Option<u64> {
    const BR_X17: [u8; 4] = 0xd61f_0220_u32.to_le_bytes();
    let (words, _) = code.as_chunks::<4>();
    let end = within / 4 + words.get(within / 4..)?.iter().take(5).position(|it| *it == BR_X17)?;
    (end.saturating_sub(4)..end.checked_sub(1)?).find_map(|at| {
        let [adrp, ldr] = [at, at + 1].map(|at| u32::from_le_bytes(words[at]));
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = i64::from((adrp << 8).cast_signed() >> 13 << 2) | i64::from(adrp >> 29 & 3);
        let page =
            (address.checked_add(4 * at as u64)? & !0xfff).checked_add_signed(pages << 12)?;
        page.checked_add(u64::from(ldr >> 10 & 0xfff) * 8)
    })
}

/// If `bytes` begin with `adrp x16` of a stub in the PLT.
fn plt_slot(bytes: &[u8], address: u64) -> Option<u64> {
    let is_page_in_x16 = u32::from_le_bytes(*bytes.first_chunk()?) & 0x9f00_001f == 0x9000_0010;
    stub_slot(bytes.get(..20).filter(|_| is_page_in_x16)?, address, 0)
}
