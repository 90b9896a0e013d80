//! Translates a row of call frame information into a rule.

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule, Saved};
use gimli::{
    CfaRule, Encoding, Format, Operation, RegisterRule, UnwindExpression, UnwindSection,
    UnwindTableRow, X86_64,
};

use crate::formats::rows::architecture::Bytes;

/// Longer than any expression that a rule can hold.
const MAX_OPERATIONS: usize = 12;

/// The `rsp` that the kernel saved in the `ucontext_t` at `rsp`.
const INTERRUPTED_STACK: Cfa =
    Cfa::Stored { base: Register::SP, index: None, offset: 160, addend: 0 };

pub fn translate<'a>(
    row: &UnwindTableRow<usize>,
    signal_trampoline: bool,
    section: &impl UnwindSection<Bytes<'a>>,
) -> Rule {
    // Asking the row for each register would search its list four times.
    let mut rules = [None; X86_64::RA.0 as usize + 1];
    for (register, rule) in row.registers() {
        if let Some(slot) = rules.get_mut(usize::from(register.0)) {
            *slot = Some(rule);
        }
    }
    let rule_of = |register: gimli::Register| rules[usize::from(register.0)];
    let rule = || {
        let return_address = rule_of(X86_64::RA)?;
        if matches!(return_address, RegisterRule::Undefined) {
            return Some(Rule::Outermost);
        }
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => offset_from(register, offset)?,
            CfaRule::Expression(expression) => computed_cfa(&series(expression, section)?)?,
        };
        if signal_trampoline && cfa == INTERRUPTED_STACK {
            return Some(Rule::Signal);
        }
        // `longjmp` and its kin return on a stack other than the CFA's.
        let (None | Some(RegisterRule::ValOffset(0))) = rule_of(X86_64::RSP) else {
            return None;
        };
        Some(Rule::Frame {
            cfa,
            return_address: match *return_address {
                RegisterRule::Offset(-8) => ReturnAddress::OnStack,
                RegisterRule::Register(register) => ReturnAddress::In(general(register)?),
                _ => return None,
            },
            bp: saved(rule_of(X86_64::RBP), section).unwrap_or(Saved::Lost),
            bx: saved(rule_of(X86_64::RBX), section).unwrap_or(Saved::Lost),
        })
    };
    rule().unwrap_or(Rule::Unsupported)
}

#[inline]
fn saved<'a>(
    rule: Option<&RegisterRule<usize>>,
    section: &impl UnwindSection<Bytes<'a>>,
) -> Option<Saved> {
    match rule {
        None | Some(RegisterRule::SameValue) => Some(Saved::Unchanged),
        Some(&RegisterRule::Offset(offset)) => offset.try_into().ok().map(Saved::AtCfa),
        Some(&RegisterRule::Expression(expression)) => match series(expression, section)?[..] {
            [Term::Base(X86_64::RBP, offset)] => offset.try_into().ok().map(Saved::AtBp),
            _ => None,
        },
        Some(_) => None,
    }
}

/// The operations that occur in the expressions of compilers, linkers and OpenSSL.
#[derive(Clone, Copy)]
enum Term {
    Base(gimli::Register, i64),
    Number(i64),
    Deref,
    Add,
    Multiply,
    And,
    AtLeast,
    ShiftLeft,
}

fn series<'a>(
    expression: UnwindExpression<usize>,
    section: &impl UnwindSection<Bytes<'a>>,
) -> Option<Vec<Term>> {
    let mut operations = expression.get(section).ok()?.operations(Encoding {
        address_size: 8,
        format: Format::Dwarf32,
        version: 4,
    });
    let mut series = Vec::new();
    while let Some(operation) = operations.next().ok()? {
        let term = match operation {
            _ if series.len() > MAX_OPERATIONS => return None,
            Operation::RegisterOffset { register, offset, .. } => Term::Base(register, offset),
            Operation::UnsignedConstant { value } => Term::Number(value.cast_signed()),
            Operation::SignedConstant { value } => Term::Number(value),
            Operation::Deref { size: 8, space: false, .. } => Term::Deref,
            Operation::PlusConstant { value } => {
                series.push(Term::Number(value.cast_signed()));
                Term::Add
            }
            Operation::Plus => Term::Add,
            Operation::Mul => Term::Multiply,
            Operation::And => Term::And,
            Operation::Ge => Term::AtLeast,
            Operation::Shl => Term::ShiftLeft,
            _ => return None,
        };
        series.push(term);
    }
    Some(series)
}

fn computed_cfa(series: &[Term]) -> Option<Cfa> {
    use Term::{Add, And, AtLeast, Base, Deref, Multiply, Number, ShiftLeft};

    let (&Base(base, offset), rest) = series.split_first()? else {
        return None;
    };
    let (index, rest) = match *rest {
        [] => return offset_from(base, offset),
        [
            Base(X86_64::RA, 0),
            Number(15),
            And,
            Number(pushed_at @ 0..16),
            AtLeast,
            Number(3),
            ShiftLeft,
            Add,
        ] if (base, offset) == (X86_64::RSP, 8) => {
            let pushed_at = pushed_at as u8;
            return Some(Cfa::Plt { pushed_at });
        }
        [Base(index, 0), Number(8), Multiply, Add, ref rest @ ..] => (Some(general(index)?), rest),
        _ => (None, rest),
    };
    let addend = match *rest {
        [Deref] => 0,
        [Deref, Number(addend), Add] => addend.try_into().ok()?,
        _ => return None,
    };
    Some(Cfa::Stored { base: general(base)?, index, offset: offset.try_into().ok()?, addend })
}

fn offset_from(base: gimli::Register, offset: i64) -> Option<Cfa> {
    Some(Cfa::Offset { base: general(base)?, offset: offset.try_into().ok()? })
}

fn general(register: gimli::Register) -> Option<Register> {
    Register::from_dwarf(register.0)
}
