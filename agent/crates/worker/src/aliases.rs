//! The functions for which blazesym's choice of symbol will not do.
//!
//! Among aliases it takes any. And it lets a symbol of no size in `.symtab` hide the functions
//! after it that only `.dynsym` lists, as is the rule with MiniDebugInfo.

use std::cmp::Reverse;

use object::{Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex, SymbolKind};

use super::image::{Elf, LinkedAddress};

#[derive(Clone, Copy)]
struct Entry {
    start: LinkedAddress,
    size: u32,
    index: u32,
    dynamic: bool,
}

/// Exported functions and functions with several names, by address.
pub struct Aliases(Vec<Entry>);

impl Aliases {
    pub fn new(elf: &Elf) -> Self {
        let symbols = elf.symbols().map(|symbol| (symbol, false));
        let mut all: Vec<Entry> = symbols
            .chain(elf.dynamic_symbols().map(|symbol| (symbol, true)))
            .filter(|(symbol, _)| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
            .filter_map(|(symbol, dynamic)| {
                Some(Entry {
                    start: LinkedAddress(symbol.address()),
                    size: symbol.size().try_into().ok()?,
                    index: symbol.index().0.try_into().ok()?,
                    dynamic,
                })
            })
            .collect();
        all.sort_by_key(|entry| entry.start);
        let groups = all.chunk_by(|a, b| a.start == b.start);
        let kept = groups.filter(|group| !matches!(group, [only] if !only.dynamic));
        Self(kept.flatten().copied().collect())
    }

    /// Chooses as perf does: strong before weak, global before local, then the fewest leading
    /// underscores, then the longest.
    pub fn covering<'data>(&self, elf: &Elf<'data>, at: LinkedAddress) -> Option<&'data [u8]> {
        let before = &self.0[..self.0.partition_point(|entry| entry.start <= at)];
        let start = before.last()?.start;
        before[before.partition_point(|entry| entry.start < start)..]
            .iter()
            .filter(|entry| at.0 - start.0 < u64::from(entry.size))
            .filter_map(|entry| {
                let table = match entry.dynamic {
                    true => elf.dynamic_symbol_table(),
                    false => elf.symbol_table(),
                };
                let symbol = table?.symbol_by_index(SymbolIndex(entry.index as usize)).ok()?;
                let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let binding = (symbol.is_weak(), symbol.is_local());
                Some(((binding, underscores, Reverse(name.len())), name))
            })
            .min_by_key(|&(rank, _)| rank)
            .map(|(_, name)| name)
    }
}
