use core::hint::black_box;

use super::{Cfa, PackedRule, Registers, Rule, Saved};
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
        Rule::Unreadable => Err(Truncation::UnreadableFile),
        Rule::Outermost => Ok(Step::Outermost),
        Rule::FramePointer if !is_in_frame(registers.fp, registers.sp) => Err(Truncation::NoRules),
        Rule::FramePointer | Rule::SwitchedStack => {
            follow_frame_pointer(registers, &mut read).ok_or(Truncation::NoRules)
        }
        Rule::Signal => {
            leave_signal_handler(registers, &mut read).ok_or(Truncation::UnreadableStack)
        }
        // Each register's place is unpacked as it is used. If it were kept until then, the compiler would
        // copy the offset that its variant lacks, which was never written, and the verifier would refuse.
        Rule::Frame { cfa, .. } => {
            let cfa = match cfa {
                Cfa::Sp(offset) => above_sp(offset, rule.lr(), rule.fp(), registers),
                Cfa::Fp(_) if registers.fp == 0 => return Err(Truncation::LostRegister),
                Cfa::Fp(offset) => registers.fp.wrapping_add_signed(offset.into()),
                Cfa::Goroutine(offset) => noted_sp(registers.sp, &mut read)
                    .ok_or(Truncation::UnreadableStack)?
                    .wrapping_add_signed(offset.into()),
            };
            let signed = match black_box(rule).lr() {
                Saved::Unchanged if registers.returns == 0 => registers.lr,
                Saved::AtCfa(offset) => read(cfa.wrapping_add_signed(offset.into()))
                    .ok_or(Truncation::UnreadableStack)?,
                _ => return Err(Truncation::LostRegister),
            };
            let return_address = signed & registers.address_mask;
            if follow(return_address, registers.returns != 0)? == Step::Outermost {
                return Ok(Step::Outermost);
            }
            // A register that is lost stops the walk only when a later step needs it.
            let fp = restore(black_box(rule).fp(), registers.fp, cfa, &mut read);
            let x20 = restore(black_box(rule).x20(), registers.x20, cfa, &mut read);
            registers.return_to(return_address, cfa, fp);
            registers.x20 = x20;
            Ok(Step::Caller)
        }
    }
}

#[inline(always)]
fn restore(saved: Saved, value: u64, cfa: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> u64 {
    match saved {
        Saved::Unchanged => value,
        Saved::AtCfa(offset) => read(cfa.wrapping_add_signed(offset.into())).unwrap_or(0),
        Saved::Lost => 0,
    }
}

/// Where `sp` is only bounded, a frame that has a frame record is found by that.
#[inline(always)]
fn above_sp(offset: i32, lr: Saved, fp: Saved, registers: &Registers) -> u64 {
    let least = registers.sp.wrapping_add_signed(offset.into());
    match (registers.sp_is_lower_bound, lr, fp) {
        (1, Saved::AtCfa(lr), Saved::AtCfa(record)) if lr.wrapping_sub(record) == 8 => {
            registers.fp.wrapping_sub(i64::from(record) as u64).max(least)
        }
        _ => least,
    }
}

#[inline(always)]
fn noted_sp(sp: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    goroutine_sp(read(sp)?, read(sp.wrapping_add(8))?, read)
}

#[inline(always)]
fn follow_frame_pointer(
    registers: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    let fp = registers.fp;
    if !fp.is_multiple_of(8) || !is_user_address(fp) {
        return None;
    }
    let return_address = read(fp + 8)? & registers.address_mask;
    let callers_fp = read(fp)?;
    if !is_user_address(return_address) || callers_fp == fp {
        return None;
    }
    registers.return_to(return_address, fp + 16, callers_fp);
    registers.sp_is_lower_bound = 1;
    Some(Step::Caller)
}

#[inline(always)]
fn leave_signal_handler(
    registers: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    /// Past the `siginfo_t`, the start of the `ucontext_t`, the fault's address and `x0` to `x28`.
    const SAVED_FP: u64 = 128 + 176 + 8 + 29 * 8;

    let at = registers.sp.wrapping_add(SAVED_FP);
    let (fp, lr) = (read(at)?, read(at.wrapping_add(8))?);
    let (sp, ip) = (read(at.wrapping_add(16))?, read(at.wrapping_add(24))?);
    *registers = Registers::interrupted(ip, sp, fp, lr, registers.address_mask);
    Some(Step::Caller)
}

/// Takes back the words that a JIT's code has reserved below the frame that it runs in, whose rule this
/// is. The frame's record shows how many they are. Code with a record of its own, such as that of a
/// regular expression, reserves more than a JIT does.
#[inline(always)]
pub fn drop_jit_padding(rule: &PackedRule, registers: &mut Registers) {
    const MAX_PADDING_BYTES: u64 = 32;

    if let Rule::Frame { cfa: Cfa::Sp(size), fp: Saved::AtCfa(record), .. } = rule.unpack() {
        let sp = registers.fp.wrapping_add_signed(-i64::from(size) - i64::from(record));
        if sp.wrapping_sub(registers.sp) <= MAX_PADDING_BYTES {
            registers.sp = sp;
        }
    }
}

/// The rule for generated code that only calls an interpreter's loop. It always has a frame record.
#[inline(always)]
pub fn trampoline_rule(_: &Registers) -> Rule {
    Rule::FramePointer
}

/// The rule for generated code that has saved three registers, and then only jumps.
#[inline(always)]
pub fn saved_registers_rule() -> Rule {
    Rule::FramePointer
}
