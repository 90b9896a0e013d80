//! Recognises calls, so that a word is taken for a return address only if it follows one.

use bytemuck::cast;

/// Whether the 8 bytes in front of an address may end with a call.
#[inline(always)]
pub fn ends_in_call(before: u64) -> bool {
    // `ff /2` has its operand in a register, or in memory with an offset of one byte or four.
    let is_indirect = |opcode: u8, operand: u8, mode: u8| opcode == 0xff && operand & 0xf8 == mode;
    let bytes: [u8; 8] = cast(before);
    bytes[3] == 0xe8
        || is_indirect(bytes[6], bytes[7], 0xd0)
        || is_indirect(bytes[5], bytes[6], 0x50)
        || is_indirect(bytes[2], bytes[3], 0x90)
// Or at a distance from `rip`.
|| bytes[2] == 0xff && bytes[3] == 0x15
}

/// Where the call in front of `return_address` leads, or zero if its code does not say. `before` are
/// the 16 bytes in front of that address.
#[inline(always)]
pub fn call_target(before: [u64; 2], return_address: u64) -> u64 {
    let [first, last] = before;
    if (last >> 24) as u8 == 0xe8 {
        return_address.wrapping_add_signed(last as i64 >> 32)
    } else if (first >> 24) as u16 == 0xba49 && last >> 40 == 0xd2_ff41 {
        // `movabs $target, %r10; call *%r10`
        first >> 40 | last << 24
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn before(code: &[u8]) -> [u64; 2] {
        let mut bytes = [0x90; 16];
        bytes[16 - code.len()..].copy_from_slice(code);
        cast(bytes)
    }

    #[test]
    fn calls_are_told_from_jumps_and_their_targets_are_found() {
        let far = [0x49, 0xba, 1, 2, 3, 4, 5, 0x7f, 0, 0, 0x41, 0xff, 0xd2];
        for (code, is_call, target) in [
            (&[0xe8, 0xf0, 0xff, 0xff, 0xff][..], true, 0xff0),
            (&far, true, 0x7f05_0403_0201),
            (&[0xff, 0xd1], true, 0),
            (&[0xff, 0x15, 1, 2, 3, 0], true, 0),
            (&[0x41, 0xff, 0x55, 0x20], true, 0),
            (&[0x41, 0xff, 0x95, 0x20, 0x50, 0, 0], true, 0),
            (&[0xe9, 0xf0, 0x01, 0, 0], false, 0),
            (&[0xff, 0xe1], false, 0),
        ] {
            assert_eq!(ends_in_call(before(code)[1]), is_call, "{code:x?}");
            assert_eq!(call_target(before(code), 0x1000), target, "{code:x?}");
        }
    }
}
