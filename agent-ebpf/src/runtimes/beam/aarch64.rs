//! The instructions by which the emulator's arm64 code changes its frames.
//!
//! `x20` points to the top of the Erlang process's stack, and `x21` to the process.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `str x30, [x20, #-8]!`, with which every function begins.
    PushReturnAddress,
    /// An `ldr` or `ldp` of `x30` from the stack.
    LoadReturnAddress,
    /// `sub x20, x20, #bytes`
    Allocate(u32),
    /// `add x20, x20, #bytes`
    Deallocate(u32),
    /// A load or store that also moves `x20`.
    Trim,
    /// An `ldr` or `ldp` of `x20` from this field of the process.
    LoadStack(u32),
    Call,
    Return,
    /// `b`, with its distance.
    Jump(i32),
    /// `br x14`, which ends a tail call to another module, and a veneer.
    JumpFar,
    /// Any other `br`.
    JumpByTable,
    /// `movz`, `movn` or `movk` into `x14`, with which a veneer makes its target.
    MakeFarTarget,
    Other,
}

impl Instruction {
    #[inline(always)]
    pub fn decode(word: u32) -> Self {
        let is = |mask: u32, bits: u32| word & mask == bits;
        let immediate = word >> 10 & 0xfff;
        match word {
            0xf81f_8e9e => Self::PushReturnAddress,
            0xd65f_03c0 => Self::Return,
            0xd61f_01c0 => Self::JumpFar,
            _ if is(0xfec0_03ff, 0xf840_029e) || is(0xfe40_7fe0, 0xa840_7a80) => {
                Self::LoadReturnAddress
            }
            _ if is(0xff20_07e0, 0xf800_0680) || is(0xfe80_03e0, 0xa880_0280) => Self::Trim,
            _ if is(0xffc0_03ff, 0xd100_0294) => Self::Allocate(immediate),
            _ if is(0xffc0_03ff, 0x9100_0294) => Self::Deallocate(immediate),
            _ if is(0xffc0_03ff, 0xf940_02b4) => Self::LoadStack(8 * immediate),
            _ if is(0xffc0_7fff, 0xa940_52b7) => Self::LoadStack(8 * (immediate >> 5) + 8),
            _ if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => Self::Call,
            _ if is(0xfc00_0000, 0x1400_0000) => Self::Jump((word << 6).cast_signed() >> 4),
            _ if is(0xffff_fc1f, 0xd61f_0000) => Self::JumpByTable,
            _ if is(0x1f80_001f, 0x1280_000e) => Self::MakeFarTarget,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Instruction::{self, *};

    /// The encodings are llvm-mc's.
    #[test]
    fn instructions_are_what_an_assembler_made_them_from() {
        for (text, word, expected) in [
            ("str x30, [x20, #-8]!", 0xf81f_8e9e, PushReturnAddress),
            ("ldr x30, [x20], #8", 0xf840_869e, LoadReturnAddress),
            ("ldp x25, x30, [x20], #16", 0xa8c1_7a99, LoadReturnAddress),
            ("ldp x8, x30, [x20, #24]", 0xa941_fa88, LoadReturnAddress),
            ("ldr x25, [x20], #24", 0xf841_8699, Trim),
            ("str x25, [x20, #16]!", 0xf801_0e99, Trim),
            ("ldr x25, [x20, #8]", 0xf940_0699, Other),
            ("stp x25, x26, [x20]", 0xa900_6a99, Other),
            ("sub x20, x20, #24", 0xd100_6294, Allocate(24)),
            ("add x20, x20, #24", 0x9100_6294, Deallocate(24)),
            ("ldp x23, x20, [x21, #80]", 0xa945_52b7, LoadStack(88)),
            ("ldr x20, [x21, #88]", 0xf940_2eb4, LoadStack(88)),
            ("br x14", 0xd61f_01c0, JumpFar),
            ("br x8", 0xd61f_0100, JumpByTable),
            ("ret", 0xd65f_03c0, Return),
            ("blr x8", 0xd63f_0100, Call),
            ("bl .+16", 0x9400_0004, Call),
            ("b .-8", 0x17ff_fffe, Jump(-8)),
            ("b.mi .+8", 0x5400_0044, Other),
            ("movk x14, #65535, lsl #32", 0xf2df_ffee, MakeFarTarget),
            ("ldr x14, [x0, x24, lsl #3]", 0xf878_780e, Other),
        ] {
            assert_eq!(Instruction::decode(word), expected, "{text}");
        }
    }
}
