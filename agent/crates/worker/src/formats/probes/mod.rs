//! Finds the instructions at which to put probes.
//!
//! A breakpoint in the middle of an instruction would corrupt the workload. So a site is the start
//! of a function, an instruction that decoding has reached from one, or what a USDT note declares.

mod aarch64;
mod allocators;
mod code;
mod functions;
mod instruction;
mod nearest;
#[cfg(test)]
mod tests;
mod usdt;
mod x86_64;

use std::ops::Range;

use cairn_profile::Probe;
use cairn_profile::units::FileOffset;

use super::symbols::Symbols;
use crate::protocol::{MAX_SITES, Sites, Wanted};
pub use aarch64::stub_slot as aarch64_slot;
use code::Code;
pub use nearest::suggest;

/// `debug` is the file's debug file, and `function_around` goes by its unwind rules.
pub fn find(
    file: &[u8],
    debug: Option<&[u8]>,
    function_around: &dyn Fn(FileOffset) -> Option<Range<FileOffset>>,
    wanted: &Wanted,
) -> Sites {
    let symbols = Symbols::parse(file).ok_or("it is no 64-bit ELF file")?;
    let debug = debug.and_then(Symbols::parse);
    let code = Code::new(&symbols, debug.as_ref(), function_around);
    let mut sites = match wanted {
        Wanted::Nothing => Vec::new(),
        Wanted::Allocators => allocators::sites(&code),
        Wanted::Probe(Probe::Function { symbol, .. }) => functions::sites(&code, symbol)?,
        Wanted::Probe(Probe::Usdt { provider, name, .. }) => usdt::sites(&code, provider, name)?,
        Wanted::Probe(Probe::Kernel { .. }) => return Err("it is not the kernel".into()),
    };
    sites.sort_unstable();
    sites.dedup();
    match sites.len() {
        ..=MAX_SITES => Ok(sites),
        count => Err(format!("that would take {count} probes, and the limit is {MAX_SITES}")),
    }
}
