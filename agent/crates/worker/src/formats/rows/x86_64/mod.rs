//! Rules for x86-64, from DWARF, from Go's tables and from the code itself.

mod coroutines;
mod dwarf;
mod frame;
mod go;
mod graph;
mod infer;
mod instruction;

use std::ops::Range;

use cairn_ebpf::unwind::Rule;
use gimli::{UnwindSection, UnwindTableRow, Vendor};

use super::architecture::Architecture;
use super::architecture::Bytes;
use crate::formats::go::Function;

type Spans = super::spans::Spans<Rule>;

pub struct X86_64;

impl Architecture for X86_64 {
    type Rule = Rule;

    const MACHINE: object::elf::Machine = object::elf::EM_X86_64;
    const VENDOR: Vendor = Vendor::Default;
    const UNSUPPORTED: Rule = Rule::Unsupported;

    fn translate<'a>(
        row: &UnwindTableRow<usize>,
        signal_trampoline: bool,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Rule {
        dwarf::translate(row, signal_trampoline, section)
    }

    fn describe_go(function: &Function, code: &[u8], spans: &mut Spans) {
        go::describe(function, code, spans);
    }

    fn infer(code: &[u8], address: u64, entry: u64, spans: &mut Spans) {
        infer::infer(code, address, entry, spans);
    }

    fn allow_for_coroutines<'a>(spans: &mut Spans, code: impl Fn(Range<u64>) -> &'a [u8]) {
        coroutines::correct(spans, code);
    }

    fn is_padding(code: &[u8]) -> bool {
        instruction::is_padding(code)
    }
}

/// The length of the `rt_sigreturn` call that `code` starts with, if it does.
fn signal_return(code: &[u8]) -> Option<u64> {
    const MOV_RAX: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    const MOV_EAX: &[u8] = b"\xb8\x0f\0\0\0\x0f\x05";
    [MOV_RAX, MOV_EAX].into_iter().find(|call| code.starts_with(call)).map(|call| call.len() as u64)
}
