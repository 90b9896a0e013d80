//! The functions for which blazesym's choice of symbol will not do.
//!
//! Among aliases it takes any. And it lets a symbol of no size in `.symtab` hide the functions
//! after it that only `.dynsym` lists, as is the rule with MiniDebugInfo.

use std::cmp::Reverse;

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex, SymbolKind};

use super::image::{Elf, LinkedAddress};
use super::naming::Alias;

/// Thousands of empty functions can be folded into one.
const MAX_ALIASES: usize = 256;

#[derive(Clone, Copy)]
struct Entry {
    start: LinkedAddress,
    size: u32,
    /// In `.symtab`, or if negative in `.dynsym`.
    index: i32,
}

/// Exported functions and functions with several names, by address.
pub struct Aliases(Vec<Entry>);

impl Aliases {
    /// With `wants_all`, every function.
    pub fn new(elf: &Elf, wants_all: bool) -> Self {
        // Without segments, a symbol counts from its section, and the file's offsets are addresses.
        let is_linked = elf.segments().next().is_some();
        let symbols = elf.symbols().map(|symbol| (symbol, 1));
        let mut all: Vec<Entry> = symbols
            .chain(elf.dynamic_symbols().map(|symbol| (symbol, -1)))
            .filter(|(symbol, _)| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
            .filter_map(|(symbol, sign)| {
                let section = || elf.section_by_index(symbol.section_index()?).ok()?.file_range();
                let base = if is_linked { 0 } else { section()?.0 };
                Some(Entry {
                    start: LinkedAddress(symbol.address().checked_add(base)?),
                    size: symbol.size().try_into().ok()?,
                    index: sign * i32::try_from(symbol.index().0).ok()?,
                })
            })
            .collect();
        all.sort_unstable_by_key(|entry| entry.start);
        let groups = all.chunk_by(|a, b| a.start == b.start);
        let kept = groups.filter(|group| !matches!(group, [only] if only.index > 0 && !wants_all));
        let mut kept = Vec::from_iter(kept.flatten().copied());
        kept.shrink_to_fit();
        Self(kept)
    }

    /// Ranks as perf does: strong before weak, global before local, then the fewest leading
    /// underscores, then the longest.
    pub fn covering(&self, elf: &Elf, at: LinkedAddress) -> Vec<Alias> {
        let before = &self.0[..self.0.partition_point(|entry| entry.start <= at)];
        let Some(&Entry { start, .. }) = before.last() else { return Vec::new() };
        let mut ranked: Vec<_> = (before.iter().rev())
            .take_while(|entry| entry.start == start)
            .take(MAX_ALIASES)
            .filter(|entry| at.0 - start.0 < u64::from(entry.size.max(1)))
            .filter_map(|entry| {
                let is_exported = entry.index < 0;
                let table =
                    if is_exported { elf.dynamic_symbol_table() } else { elf.symbol_table() };
                let index = entry.index.unsigned_abs() as usize;
                let symbol = table?.symbol_by_index(SymbolIndex(index)).ok()?;
                let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let binding = (entry.size == 0, symbol.is_weak(), symbol.is_local());
                Some((binding, underscores, Reverse(name.len()), is_exported, index, name))
            })
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., is_exported, _, name)| Alias::new(name, is_exported)).collect()
    }
}
