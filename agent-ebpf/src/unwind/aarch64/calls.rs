//! Recognises calls, so that a word is taken for a return address only if it follows one.

/// Whether the 8 bytes in front of an address end with a call.
#[inline(always)]
pub fn ends_in_call(before: u64) -> bool {
    const BLR: u32 = 0xd63f_0000;
    let last = (before >> 32) as u32;
    is_bl(last) || last & !(31 << 5) == BLR
}

/// Where the call in front of `return_address` leads, or zero if its code does not say. `before` are
/// the 16 bytes in front of that address.
#[inline(always)]
pub fn call_target(before: [u64; 2], return_address: u64) -> u64 {
    let last = (before[1] >> 32) as u32;
    let distance = i64::from((last as i32) << 6 >> 4);
    if is_bl(last) { return_address.wrapping_sub(4).wrapping_add_signed(distance) } else { 0 }
}

#[inline(always)]
fn is_bl(instruction: u32) -> bool {
    instruction >> 26 == 0b10_0101
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_jumps_and_their_targets_are_found() {
        for (instruction, is_call, target) in [
            (0x97ff_fffd_u64, true, 0xff0),
            (0xd63f_0100, true, 0),
            (0x17ff_fffd, false, 0),
            (0xd61f_0100, false, 0),
        ] {
            assert_eq!(ends_in_call(instruction << 32), is_call, "{instruction:x}");
            assert_eq!(call_target([0, instruction << 32], 0x1000), target, "{instruction:x}");
        }
    }
}
