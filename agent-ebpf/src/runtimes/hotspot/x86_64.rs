//! The code with which HotSpot's compilers make and leave a frame on x86-64.

use super::{Extent, PROLOGUE_BYTES};

/// `r13`, in which the interpreter keeps the bytecode pointer.
pub const BCP_REGISTER: usize = 13;
/// `r13` again, which has the caller's stack pointer until the frame is made.
pub const SENDER_SP_REGISTERS: [usize; 2] = [13, 13];
/// Where an interpreted frame keeps the bytecode pointer, in Java 8 and since.
pub const BCP_SLOTS: [u16; 2] = [7, 8];
/// A call has pushed its return address.
pub const NO_FRAME: Extent = Extent::unlinked(8);

/// `code` ends where the frame is complete, and the instruction is `left` bytes before that.
///
/// A prologue is `push %rbp; sub $size-16, %rsp`, or `sub $size-8, %rsp; mov %rbp, size-16(%rsp)`.
/// Checks come before and after, which leave the stack pointer alone.
#[inline(always)]
pub fn in_prologue(code: &[u8; PROLOGUE_BYTES], left: u64, size: u64) -> Extent {
    let (mut sub, mut end, mut amount) = (0, 0, 0);
    for at in 0..PROLOGUE_BYTES - 3 {
        if code[at] == 0x48 && code[at + 2] == 0xec && code[at + 1] | 2 == 0x83 {
            let is_short = code[at + 1] == 0x83;
            let high = if is_short { 0 } else { code[(at + 4) % PROLOGUE_BYTES] };
            (sub, end) = (at as u64, at as u64 + if is_short { 4 } else { 7 });
            amount = u64::from(code[at + 3]) | u64::from(high) << 8;
            break;
        }
    }
    let has_pushed = amount.wrapping_add(16) == size;
    if end == 0 || !has_pushed && amount.wrapping_add(8) != size {
        return Extent::UNKNOWN;
    }
    let (to_sub, to_end) = (PROLOGUE_BYTES as u64 - sub, (PROLOGUE_BYTES as u64).wrapping_sub(end));
    // With a frame pointer, `mov %rsp, %rbp` comes between the two.
    let is_at_move =
        left == to_sub + 3 && code[sub.wrapping_sub(3) as usize % PROLOGUE_BYTES] == 0x48;
    if left < to_sub {
        Extent { bytes: size, has_link: has_pushed || left != to_end }
    } else if has_pushed && (left == to_sub || is_at_move) {
        Extent::linked(16)
    } else {
        NO_FRAME
    }
}

/// `code` begins with the instruction.
///
/// An epilogue is `add $size-16, %rsp; pop %rbp`, a poll for a safepoint, and `ret`.
#[inline(always)]
pub fn in_body(code: &[u8; PROLOGUE_BYTES], size: u64) -> Extent {
    match code {
        [0x5d, ..] => Extent::linked(16),
        [0xc3, ..]
        // From Java 16: `cmp poll(%r15), %rsp; ja slow`.
        | [0x49, 0x3b, 0xa7 | 0x67, ..]
        | [0x0f, 0x87, _, _, _, _, 0xc3, ..]
        // Before: `test %eax, (page)`, with the page's address in `%r10` or in the instruction.
        | [0x4d, 0x8b, 0x97, _, _, _, _, 0x41, 0x85, 0x02, 0xc3, ..]
        | [0x49, 0xba, _, _, _, _, _, _, _, _, 0x41, 0x85, 0x02, 0xc3, ..]
        | [0x41, 0x85, 0x02, 0xc3, ..]
        | [0x85, 0x05, _, _, _, _, 0xc3, ..] => NO_FRAME,
        _ => Extent::linked(size),
    }
}

/// The bytes that the first few instructions push.
#[inline(always)]
pub fn pushed_at(code: [u8; 8]) -> u64 {
    8 * code.into_iter().take_while(|byte| matches!(byte, 0x50..=0x57)).count() as u64
}

/// The bytes of the two arguments that a caller pops at this return address, if it does.
#[inline(always)]
pub fn popped_at(code: [u8; 8]) -> u64 {
    match code {
        [0x58..=0x5f, 0x58..=0x5f, ..] | [0x41, 0x58..=0x5f, 0x41, 0x58..=0x5f, ..] => 16,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction comes with the frame as it is before that instruction runs.
    fn check_prologue(size: u64, instructions: &[(&[u8], Extent)]) {
        let bytes = Vec::from_iter(instructions.iter().flat_map(|it| it.0.iter().copied()));
        let mut code = [0xf4; PROLOGUE_BYTES];
        code[PROLOGUE_BYTES - bytes.len()..].copy_from_slice(&bytes);
        let mut left = bytes.len();
        for (instruction, expected) in instructions {
            assert_eq!(in_prologue(&code, left as u64, size), *expected, "{instruction:x?}");
            left -= instruction.len();
        }
    }

    const BANG: &[u8] = &[0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff];
    const BARRIER: &[u8] = &[0x41, 0x81, 0x7f, 0x20, 1, 0, 0, 0];

    #[test]
    fn a_frame_grows_with_each_instruction_of_its_prologue() {
        check_prologue(
            0x40,
            &[
                (BANG, NO_FRAME),
                (&[0x55], NO_FRAME),
                (&[0x48, 0x83, 0xec, 0x30], Extent::linked(16)),
                (BARRIER, Extent::linked(0x40)),
            ],
        );
        check_prologue(
            0x210,
            &[
                (BANG, NO_FRAME),
                (&[0x55], NO_FRAME),
                (&[0x48, 0x8b, 0xec], Extent::linked(16)),
                (&[0x48, 0x81, 0xec, 0, 2, 0, 0], Extent::linked(16)),
            ],
        );
        check_prologue(
            0x20,
            &[
                (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], NO_FRAME),
                (&[0x48, 0x89, 0x6c, 0x24, 0x10], Extent::unlinked(0x20)),
                (BARRIER, Extent::linked(0x20)),
            ],
        );
        check_prologue(0x80, &[(&[0x48, 0x83, 0xec, 0x30], Extent::UNKNOWN)]);
    }

    #[test]
    fn a_stub_pushes_registers_and_its_caller_pops_arguments() {
        assert_eq!(pushed_at([0x57, 0x56, 0x51, 0x50, 0x48, 0x8b, 0x74, 0x24]), 32);
        assert_eq!(popped_at([0x41, 0x5a, 0x41, 0x5a, 0x45, 0x85, 0xd2, 0x0f]), 16);
        assert_eq!(popped_at([0x5d, 0xc3, 0, 0, 0, 0, 0, 0]), 0);
    }

    #[test]
    fn and_shrinks_in_its_epilogue() {
        let epilogue: [(&[u8], _); 5] = [
            (&[0x48, 0x83, 0xc4, 0x30], Extent::linked(0x40)),
            (&[0x5d], Extent::linked(16)),
            (&[0x49, 0x3b, 0xa7, 0x40, 3, 0, 0], NO_FRAME),
            (&[0x0f, 0x87, 1, 0, 0, 0], NO_FRAME),
            (&[0xc3], NO_FRAME),
        ];
        for (at, (instruction, expected)) in epilogue.iter().enumerate() {
            let mut code =
                Vec::from_iter(epilogue[at..].iter().flat_map(|it| it.0.iter().copied()));
            code.resize(PROLOGUE_BYTES, 0xf4);
            assert_eq!(in_body(&code.try_into().unwrap(), 0x40), *expected, "{instruction:x?}");
        }
    }
}
