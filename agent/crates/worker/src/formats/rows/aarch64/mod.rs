//! Rules for arm64, from DWARF, from Go's tables and from the code itself.

mod frame;
mod go;
mod infer;
mod instruction;

use cairn_ebpf::unwind::aarch64::{Cfa, Rule, Saved};
use gimli::{AArch64, CfaRule, RegisterRule, UnwindSection, UnwindTableRow, Vendor};

use super::architecture::Architecture;
use super::architecture::Bytes;
use crate::formats::go::Function;

type Spans = super::spans::Spans<Rule>;

pub struct Aarch64;

impl Architecture for Aarch64 {
    type Rule = Rule;

    const MACHINE: object::elf::Machine = object::elf::EM_AARCH64;
    const VENDOR: Vendor = Vendor::AArch64;
    const UNSUPPORTED: Rule = Rule::Unsupported;

    /// Whether a return address is signed does not matter: the step strips every one.
    fn translate<'a>(
        row: &UnwindTableRow<usize>,
        signal_trampoline: bool,
        _: &impl UnwindSection<Bytes<'a>>,
    ) -> Rule {
        // The dynamic linker's resolver leaves the pair that the PLT has pushed out of its frame.
        let is_resolver = row.register(AArch64::X30) == Some(RegisterRule::Offset(8));
        let pushed = if is_resolver { 16 } else { 0 };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(RegisterRule::Offset(at)) => {
                at.wrapping_sub(pushed).try_into().map_or(Saved::Lost, Saved::AtCfa)
            }
            Some(_) => Saved::Lost,
        };
        if row.register(AArch64::X30) == Some(RegisterRule::Undefined) {
            return Rule::Outermost;
        }
        if signal_trampoline {
            return Rule::Signal;
        }
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => {
                offset.wrapping_add(pushed).try_into().ok().map(Cfa::Sp)
            }
            CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => {
                offset.wrapping_add(pushed).try_into().ok().map(Cfa::Fp)
            }
            _ => None,
        };
        cfa.map_or(Rule::Unsupported, |cfa| Rule::Frame {
            cfa,
            lr: saved(AArch64::X30),
            fp: saved(AArch64::X29),
            x20: saved(AArch64::X20),
        })
    }

    fn describe_go(function: &Function, code: &[u8], spans: &mut Spans) {
        go::describe(function, code, spans);
    }

    /// An entry point needs no special case: it says itself that it has no caller.
    fn infer(code: &[u8], address: u64, _: u64, spans: &mut Spans) {
        infer::infer(code, address, spans);
    }

    fn is_padding(code: &[u8]) -> bool {
        instruction::words(code).into_iter().all(instruction::is_padding)
    }
}

/// Gives a rule to the `rt_sigreturn` call that `code` starts with, if it does.
fn describe_signal_return(code: &[u32], address: u64, spans: &mut Spans) -> bool {
    /// `mov x8, #139; svc #0`
    const CALL: [u32; 2] = [0xd280_1168, 0xd400_0001];
    let is_call = code.starts_with(&CALL);
    if is_call {
        spans.push_returned_to(address..address + 9, Rule::Signal);
    }
    is_call
}
