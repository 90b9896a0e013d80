use super::{Cfa, PackedRule, Register, Registers, ReturnAddress, Rule, Saved};
use crate::unwind::{Step, Truncation, follow, goroutine_sp, is_in_frame, is_user_address};

/// Moves `registers` from a frame to its caller, reading the stack a word at a time.
#[inline(always)]
pub fn step(
    rule: &PackedRule,
    registers: &mut Registers,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Result<Step, Truncation> {
    match rule.unpack() {
        Rule::Unsupported => Err(Truncation::UnsupportedRule),
        Rule::Missing => Err(Truncation::NoRules),
        Rule::Unreadable => Err(Truncation::UnreadableFile),
        Rule::Outermost => Ok(Step::Outermost),
        Rule::FramePointer => follow_frame_pointer(registers, &mut read).ok_or(Truncation::NoRules),
        Rule::Signal => {
            leave_signal_handler(registers, &mut read).ok_or(Truncation::UnreadableStack)
        }
        Rule::Frame { .. } => {
            let cfa = frame_address(rule.cfa(), registers, &mut read)?;
            let return_address = match rule.return_address() {
                ReturnAddress::OfLeaf if registers.has_called() => return Ok(Step::Outermost),
                ReturnAddress::OnStack | ReturnAddress::OfLeaf => {
                    read(cfa.wrapping_sub(8)).ok_or(Truncation::UnreadableStack)?
                }
                ReturnAddress::In(register) => known(registers, register)?,
            };
            if follow(return_address, registers.has_called())? == Step::Outermost {
                return Ok(Step::Outermost);
            }
            // `rbp` comes last, since the place of `rbx` may be given relative to it.
            restore(rule.bx(), Register::BX, cfa, registers, &mut read);
            restore(rule.bp(), Register::BP, cfa, registers, &mut read);
            registers.return_to(return_address, cfa);
            Ok(Step::Caller)
        }
    }
}

#[inline(always)]
fn known(registers: &Registers, register: Register) -> Result<u64, Truncation> {
    registers.get(register).ok_or(Truncation::LostRegister)
}

#[inline(always)]
fn frame_address(
    cfa: Cfa,
    registers: &Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Result<u64, Truncation> {
    Ok(match cfa {
        Cfa::Offset { base, offset } => known(registers, base)?.wrapping_add_signed(offset.into()),
        Cfa::Stored { base, index, offset, addend } => {
            let mut slot = known(registers, base)?.wrapping_add_signed(offset.into());
            if let Some(index) = index {
                slot = slot.wrapping_add(known(registers, index)?.wrapping_mul(8));
            }
            read(slot).ok_or(Truncation::UnreadableStack)?.wrapping_add_signed(addend.into())
        }
        Cfa::Goroutine { note, offset } => {
            let note = registers.stack_pointer().wrapping_add(note.into());
            let mut sp = || {
                let depth = read(note)?;
                goroutine_sp(read(note.wrapping_add(8))?, depth, read)
            };
            sp().ok_or(Truncation::UnreadableStack)?.wrapping_add_signed(offset.into())
        }
        Cfa::Plt { pushed_at } => {
            let pushed = registers.ip % 16 >= pushed_at.into();
            registers.stack_pointer().wrapping_add(if pushed { 16 } else { 8 })
        }
    })
}

/// A register that cannot be restored stops the walk only when a later rule needs it.
#[inline(always)]
fn restore(
    saved: Saved,
    register: Register,
    cfa: u64,
    registers: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) {
    let slot = match saved {
        Saved::Unchanged => return,
        Saved::AtCfa(offset) => cfa.wrapping_add_signed(offset.into()),
        // Matched at once: a `None` that lives across a branch has its payload in a register that
        // was never written, which the verifier refuses to see copied.
        Saved::AtBp(offset) => match registers.get(Register::BP) {
            Some(bp) => bp.wrapping_add_signed(offset.into()),
            None => return registers.set(register, None),
        },
        Saved::Lost => return registers.set(register, None),
    };
    registers.set(register, read(slot));
}

#[inline(always)]
fn follow_frame_pointer(
    registers: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    let bp =
        registers.get(Register::BP).filter(|&bp| is_in_frame(bp, registers.stack_pointer()))?;
    let return_address = read(bp + 8).filter(|&address| is_user_address(address))?;
    let callers_bp = read(bp).filter(|&callers| callers != bp)?;
    registers.set(Register::BP, Some(callers_bp));
    registers.set(Register::BX, None);
    registers.return_to(return_address, bp + 16);
    Some(Step::Caller)
}

#[inline(always)]
fn leave_signal_handler(
    registers: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    /// The offset of `uc_mcontext` in `ucontext_t`.
    const MCONTEXT: u64 = 40;
    /// The DWARF numbers of its first words, one to a nibble, lowest first. `rip` follows them.
    const ORDER: u64 = 0x7201_3645_fedc_ba98;

    let context = registers.stack_pointer().wrapping_add(MCONTEXT);
    for word in 0..16 {
        let number = (ORDER >> (4 * word)) as usize & 15;
        registers.general[number] = read(context.wrapping_add(8 * word))?;
    }
    registers.ip = read(context.wrapping_add(8 * 16))?;
    registers.mark_interrupted();
    Some(Step::Caller)
}

/// Here the interpreter's loop has room for the JIT's words in its own frame.
#[inline(always)]
pub fn drop_jit_padding(_: &PackedRule, _: &mut Registers) {}

/// The rule for generated code that only calls an interpreter's loop, so that profilers see one
/// native frame for each function. It pushes one word, which may be `rbp`.
#[inline(always)]
pub fn trampoline_rule(registers: &Registers) -> Rule {
    let has_frame_pointer =
        matches!(registers.get(Register::BP), Some(bp) if bp == registers.stack_pointer());
    Rule::Frame {
        cfa: Cfa::Offset { base: Register::SP, offset: 16 },
        return_address: ReturnAddress::OnStack,
        bp: if has_frame_pointer { Saved::AtCfa(-16) } else { Saved::Unchanged },
        bx: Saved::Unchanged,
    }
}

/// The rule for generated code that has pushed three registers, `rbx` last, and then only jumps.
#[inline(always)]
pub fn saved_registers_rule() -> Rule {
    Rule::Frame {
        cfa: Cfa::Offset { base: Register::SP, offset: 32 },
        return_address: ReturnAddress::OnStack,
        bp: Saved::Unchanged,
        bx: Saved::AtCfa(-32),
    }
}
