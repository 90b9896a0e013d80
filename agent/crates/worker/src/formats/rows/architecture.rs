//! What compiling rows needs to know of a machine.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, UnwindSection, UnwindTableRow, Vendor};

use super::spans::Spans;
use crate::formats::go::Function;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub trait Architecture {
    type Rule: Copy + PartialEq;

    const MACHINE: object::elf::Machine;
    const VENDOR: Vendor;
    const UNSUPPORTED: Self::Rule;

    fn translate<'a>(
        row: &UnwindTableRow<usize>,
        signal_trampoline: bool,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Self::Rule;

    /// Gives rules to `function`, whose bytes are `code`, and to the padding after it.
    fn describe_go(function: &Function, code: &[u8], spans: &mut Spans<Self::Rule>);

    /// Gives a rule to each instruction of `code`, which is loaded at `address`.
    fn infer(code: &[u8], address: u64, entry: u64, spans: &mut Spans<Self::Rule>);

    /// Corrects the rules of native code for what coroutines do. `code` gives the bytes of a range.
    fn allow_for_coroutines<'a>(_: &mut Spans<Self::Rule>, _code: impl Fn(Range<u64>) -> &'a [u8]) {
    }

    fn is_padding(code: &[u8]) -> bool;
}
