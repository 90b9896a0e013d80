//! Recognises Ruby, and finds what a stripped file has no symbols for. Runs in a parser.

use std::ops::Range;

use cairn_ebpf::runtimes::ruby::{ID, Layout, Ruby};
use cairn_profile::units::FileOffset;
use cairn_worker::FunctionAround;
use cairn_worker::protocol::{Interpreter, JitFrame};
use object::ObjectSymbol;

use super::layouts::VERSIONS;
use crate::profiler::runtimes::{function, loops};
use cairn_worker::formats::symbols::Symbols;
use cairn_worker::formats::thread_locals;

/// The most thread-local words that the sampler tries.
pub const MAX_CANDIDATES: u64 = 64;
/// Where `ruby_global_symbols` has the table, in its last word or the one before.
const SYMBOLS_TABLE: u64 = 16;

/// For a version such as `3.1.2`.
pub fn layout(version: &str) -> Option<Layout> {
    let is_it = |known: &str| version.split('.').take(2).eq(known.split('.'));
    VERSIONS.iter().find(|(known, _)| is_it(known)).map(|&(_, layout)| layout)
}

pub fn detect(symbols: &Symbols, function_around: FunctionAround) -> Option<Interpreter> {
    symbols.exported("rb_profile_frames")?;
    let version = symbols.contents(&symbols.exported("ruby_version")?).iter().take(12);
    let version = version.take_while(|&&byte| byte.is_ascii_digit() || byte == b'.');
    let version = String::from_iter(version.map(|&byte| char::from(byte)));
    let refuse =
        |build| Some(Interpreter::without_loops(ID.0, Err(format!("Ruby {version}{build}"))));
    let Some(layout) = layout(&version) else { return refuse("") };
    let build = || {
        let known = symbols.any("ruby_current_ec").map(|symbol| symbol.address());
        let (context, bytes) = thread_locals::find(symbols, known.unwrap_or(0))?;
        let table = global_symbols(symbols, &layout).map_or(0, |at| at.wrapping_add(SYMBOLS_TABLE));
        let candidates = if known.is_some() { 1 } else { bytes / 8 };
        let main = main_loop(symbols, function_around)?;
        let start = symbols.elf.layout.code_address(main.start)?;
        let state = Ruby { context, candidates, symbols: table, layout };
        Some(function::interpreter(ID, vec![main], Some(JitFrame::SavedRegisters), start, &state))
    };
    build().or_else(|| refuse(" in an unknown build"))
}

/// `rb_vm_exec`, which is not exported from 3.3 on. It is the longest function that `rb_iseq_eval` calls.
fn main_loop(symbols: &Symbols, function_around: FunctionAround) -> Option<Range<FileOffset>> {
    let layout = &symbols.elf.layout;
    let function = |address| {
        let start = layout.offset_of(address)?;
        function_around(start).filter(|function| function.start == start)
    };
    if let Some(symbol) = symbols.any("rb_vm_exec") {
        return function(symbol.address());
    }
    let caller = symbols.addresses("rb_iseq_eval").filter(|it| it.end - it.start < 4096)?;
    let code = layout.segment_at(caller.start)?.bytes(symbols.elf.data, &caller);
    loops::callees(code, caller.start).filter_map(function).max_by_key(|it| it.end.0 - it.start.0)
}

/// Without its symbol, it is known by how it starts out: the last ID or the next, and then zeros.
fn global_symbols(symbols: &Symbols, layout: &Layout) -> Option<u64> {
    if let Some(symbol) = symbols.any("ruby_global_symbols") {
        return Some(symbol.address());
    }
    let ((data, address), next) = (symbols.section(".data")?, u64::from(layout.first_free_id));
    let is_it = |words: &[[u8; 8]]| {
        (next - 1..=next).contains(&u64::from_ne_bytes(words[0])) && words[1..] == [[0; 8]; 2]
    };
    let mut found =
        data.as_chunks().0.windows(3).zip((address..).step_by(8)).filter(|it| is_it(it.0));
    found.next().filter(|_| found.next().is_none()).map(|(_, address)| address)
}
