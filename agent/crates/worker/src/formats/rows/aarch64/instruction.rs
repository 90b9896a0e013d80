//! The few instructions that move the stack, the frame pointer, the link register or control.

pub const FP: u32 = 29;
pub const LR: u32 = 30;
/// As a base or in arithmetic with a constant. Elsewhere this number is the zero register.
pub const SP: u32 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `to = from + amount`
    Add {
        to: u32,
        from: u32,
        amount: i32,
    },
    /// Loads or stores one or two registers at `sp + offset`, and then adds `change` to `sp`.
    Transfer {
        loads: bool,
        registers: [Option<u32>; 2],
        offset: i32,
        change: i32,
    },
    /// Gives a register a value that is not followed.
    Overwrite(u32),
    ClearLinkRegister,
    /// Each distance is in instructions, and is not known if the target is in a register.
    Call(Option<isize>),
    Jump(Option<isize>),
    Branch(isize),
    Return,
    Trap,
    Other,
}

pub fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

pub fn is_padding(word: u32) -> bool {
    const NOP: u32 = 0xd503_201f;
    word == NOP || word == 0
}

fn unsigned(word: u32, lowest: u32, bits: u32) -> u32 {
    word >> lowest & ((1 << bits) - 1)
}

fn signed(word: u32, lowest: u32, bits: u32) -> i32 {
    (word << (32 - lowest - bits)).cast_signed() >> (32 - bits)
}

pub fn decode(word: u32) -> Instruction {
    use Instruction::{Add, Branch, Call, ClearLinkRegister, Jump, Other, Overwrite, Return, Trap};

    let is = |mask: u32, value: u32| word & mask == value;
    let distance = |lowest, bits| signed(word, lowest, bits) as isize;
    let (to, from) = (unsigned(word, 0, 5), unsigned(word, 5, 5));
    match word {
        // `mov x30, #0` and `mov x30, xzr`
        0xd280_001e | 0xaa1f_03fe => ClearLinkRegister,
        _ if is(0xfc00_0000, 0x9400_0000) => Call(Some(distance(0, 26))),
        _ if is(0xfc00_0000, 0x1400_0000) => Jump(Some(distance(0, 26))),
        // `b.cond` and `cbz`, then `tbz`
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Branch(distance(5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Branch(distance(5, 14)),
        // `br`, `blr` and `ret`, with or without authentication
        _ if is(0xfeff_0000, 0xd61f_0000) => Jump(None),
        _ if is(0xfeff_0000, 0xd63f_0000) => Call(None),
        _ if is(0xffff_0000, 0xd65f_0000) => Return,
        // `udf` and `brk`
        _ if is(0xffff_0000, 0) || is(0xffe0_001f, 0xd420_0000) => Trap,
        // `add` and `sub` of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = (unsigned(word, 10, 12) << (12 * unsigned(word, 22, 1))).cast_signed();
            Add { to, from, amount: if unsigned(word, 30, 1) == 1 { -amount } else { amount } }
        }
        // `add` and `sub` of an extended register, and `and` of a constant, can write `sp`.
        _ if is(0xbfe0_0000, 0x8b20_0000) || is(0xff80_0000, 0x9200_0000) => Overwrite(to),
        _ if is(0x0a00_0000, 0x0800_0000) => {
            let transfer = (from == SP).then(|| pair(word).or_else(|| single(word))).flatten();
            // `ldr` from elsewhere
            transfer.unwrap_or(if is(0xfec0_0000, 0xf840_0000) && to != SP {
                Overwrite(to)
            } else {
                Other
            })
        }
        // All other arithmetic on general registers
        _ if (is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000)) && to != SP => {
            Overwrite(to)
        }
        _ => Other,
    }
}

/// `ldp` and `stp`.
fn pair(word: u32) -> Option<Instruction> {
    if word & 0x3a00_0000 != 0x2800_0000 {
        return None;
    }
    let (size, is_vector) = (unsigned(word, 30, 2), unsigned(word, 26, 1) == 1);
    let amount = signed(word, 15, 7) << (2 + if is_vector { size } else { size / 2 });
    let (offset, change) = indexed(unsigned(word, 23, 2), amount);
    let registers = [0, 10].map(|at| (!is_vector && size == 2).then_some(unsigned(word, at, 5)));
    Some(Instruction::Transfer { loads: unsigned(word, 22, 1) == 1, registers, offset, change })
}

/// `ldr` and `str` with a constant.
fn single(word: u32) -> Option<Instruction> {
    let (offset, change) = if word & 0x3b00_0000 == 0x3900_0000 {
        (unsigned(word, 10, 12).cast_signed() * 8, 0)
    } else if word & 0x3b20_0000 == 0x3800_0000 {
        indexed(unsigned(word, 10, 2), signed(word, 12, 9))
    } else {
        return None;
    };
    let registers = [(word & 0xc480_0000 == 0xc000_0000).then_some(unsigned(word, 0, 5)), None];
    Some(Instruction::Transfer { loads: unsigned(word, 22, 1) == 1, registers, offset, change })
}

/// The offset of the access, and the change to its base.
fn indexed(mode: u32, amount: i32) -> (i32, i32) {
    match mode {
        1 => (0, amount),
        3 => (amount, amount),
        _ => (amount, 0),
    }
}
