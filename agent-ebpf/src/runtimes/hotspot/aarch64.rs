//! The code with which HotSpot's compilers make and leave a frame on arm64.

use super::{Extent, PROLOGUE_BYTES};

/// `x22`, in which the interpreter keeps the bytecode pointer.
pub const BCP_REGISTER: usize = 22;
/// `x13`, or `x19` from Java 20, has the caller's stack pointer until the frame is made.
pub const SENDER_SP_REGISTERS: [usize; 2] = [13, 19];
/// Where an interpreted frame keeps the bytecode pointer, in Java 8 and since.
pub const BCP_SLOTS: [u16; 2] = [7, 9];
pub const NO_FRAME: Extent = Extent::unlinked(0);

/// `stp x29, x30, [sp, #-16]!`
const PUSH_LINK: u32 = 0xa9bf_7bfd;
/// `ldp x29, x30, [sp], #16`
const POP_LINK: u32 = 0xa8c1_7bfd;
const RET: u32 = 0xd65f_03c0;
/// With these bits set, `sub sp, sp, #n` and `add sp, sp, #n` are the same for each `n`.
const AMOUNT: u32 = 0xfff << 10;
const SUB_SP: u32 = 0xd100_03ff | AMOUNT;
const ADD_SP: u32 = 0x9100_03ff | AMOUNT;

#[inline(always)]
fn instruction(code: &[u8; PROLOGUE_BYTES], index: usize) -> u32 {
    let at = 4 * (index % (PROLOGUE_BYTES / 4));
    u32::from_le_bytes([code[at], code[at + 1], code[at + 2], code[at + 3]])
}

/// `code` ends where the frame is complete, and the instruction is `left` bytes before that.
///
/// A prologue is `sub sp, sp, #size` and then a store of the link, or for a large frame a push of
/// the link and then `sub sp, sp, #size-16`. The link stays in its registers until they are used.
#[inline(always)]
pub fn in_prologue(code: &[u8; PROLOGUE_BYTES], left: u64, size: u64) -> Extent {
    let is_sub = |word: u32| word | AMOUNT == SUB_SP;
    // The search ends early, or an old verifier would follow each way through all the instructions.
    let mut indexes = 0..PROLOGUE_BYTES / 4;
    let Some(first) =
        indexes.find(|&at| instruction(code, at) == PUSH_LINK || is_sub(instruction(code, at)))
    else {
        return Extent::UNKNOWN;
    };
    let (word, next) = (instruction(code, first), instruction(code, first + 1));
    // With a frame pointer, `mov x29, sp` comes between the two.
    let (pushed, sub) = match word {
        PUSH_LINK if is_sub(next) => (16, first + 1),
        PUSH_LINK => (16, first + 2),
        _ => (0, first),
    };
    let amount = Some(instruction(code, sub))
        .filter(|&word| is_sub(word))
        .map_or(0, |word| word >> 10 & 0xfff);
    let has_run = |index: usize| left + 4 * (index as u64) < PROLOGUE_BYTES as u64;
    if pushed + u64::from(amount) != size {
        Extent::UNKNOWN
    } else if has_run(sub) {
        Extent { bytes: size, has_link: pushed != 0 }
    } else if has_run(first) {
        Extent::linked(pushed)
    } else {
        NO_FRAME
    }
}

/// `code` begins with the instruction.
///
/// An epilogue undoes the prologue, polls for a safepoint in up to four instructions, and returns.
#[inline(always)]
pub fn in_body(code: &[u8; PROLOGUE_BYTES], size: u64) -> Extent {
    if instruction(code, 0) == POP_LINK {
        return Extent::linked(16);
    }
    for index in 0..5 {
        match instruction(code, index) {
            RET => return NO_FRAME,
            POP_LINK => break,
            other if other | AMOUNT == ADD_SP => break,
            _ => {}
        }
    }
    Extent::linked(size)
}

/// A stub keeps its return address in the link register, whatever it pushes.
#[inline(always)]
pub fn pushed_at(_: [u8; 8]) -> u64 {
    0
}

#[inline(always)]
pub fn popped_at(_: [u8; 8]) -> u64 {
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOP: u32 = 0xd503_201f;

    fn code(instructions: &[(u32, Extent)], start: usize) -> [u8; PROLOGUE_BYTES] {
        let mut words = [NOP; PROLOGUE_BYTES / 4];
        for (word, instruction) in words[start..].iter_mut().zip(instructions) {
            *word = instruction.0;
        }
        bytemuck::cast(words)
    }

    #[test]
    fn a_frame_grows_in_its_prologue_and_shrinks_in_its_epilogue() {
        // `sub sp, sp, #0x30; stp x29, x30, [sp, #32]`, and `sub sp, sp, #0x400` after a push.
        let small = [(0xd100_c3ff, NO_FRAME), (0xa902_7bfd, Extent::unlinked(0x30))];
        let large = [(PUSH_LINK, NO_FRAME), (0xd110_03ff, Extent::linked(16))];
        for (prologue, size) in [(small, 0x30), (large, 0x410)] {
            for (left, (_, expected)) in [8, 4].into_iter().zip(prologue) {
                assert_eq!(in_prologue(&code(&prologue, 14), left, size), expected);
            }
        }
        // `ldp x29, x30, [sp, #32]; add sp, sp, #0x30; ldr x8, [x28, #832]; cmp sp, x8; b.hi; ret`
        let whole = Extent::linked(0x30);
        let epilogue = [
            (0xa942_7bfd, whole),
            (0x9100_c3ff, whole),
            (0xf941_a388, NO_FRAME),
            (0xeb28_63ff, NO_FRAME),
            (0x5400_0048, NO_FRAME),
            (RET, NO_FRAME),
        ];
        for at in 0..epilogue.len() {
            assert_eq!(in_body(&code(&epilogue[at..], 0), 0x30), epilogue[at].1, "{at}");
        }
    }
}
