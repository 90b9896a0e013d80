//! The symbols by which a runtime or a tracer is recognised.

use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Endianness, Object, ObjectSymbol};

use super::elf::Elf;

pub type Symbol<'data, 'file> = ElfSymbol64<'data, 'file, Endianness>;

pub struct Symbols<'a> {
    pub file: ElfFile64<'a, Endianness>,
    pub elf: Elf<'a>,
}

impl<'a> Symbols<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        Some(Self { file: ElfFile64::parse(file).ok()?, elf: Elf::parse(file).ok()? })
    }

    /// Those that stripping leaves.
    pub fn exports(&self) -> impl Iterator<Item = Symbol<'a, '_>> {
        self.file.dynamic_symbols().filter(|symbol| !symbol.is_undefined())
    }

    pub fn exported(&self, name: &str) -> Option<Symbol<'a, '_>> {
        self.exports().find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))
    }

    /// Searches the full table too, which may take long.
    pub fn any(&self, name: &str) -> Option<Symbol<'a, '_>> {
        let is_it = |symbol: &Symbol| symbol.name_bytes() == Ok(name.as_bytes());
        self.exported(name).or_else(|| self.file.symbols().find(is_it))
    }

    pub fn addresses(&self, name: &str) -> Option<Range<u64>> {
        let symbol = self.exported(name)?;
        Some(symbol.address()..symbol.address().checked_add(symbol.size())?)
    }

    /// The bytes of a section, and its address.
    pub fn section(&self, name: &str) -> Option<(&'a [u8], u64)> {
        let addresses = self.elf.section_addresses(name)?;
        Some((
            self.elf.layout.segment_at(addresses.start)?.bytes(self.elf.data, &addresses),
            addresses.start,
        ))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    /// The file's bytes from a symbol to the end of its segment. None for one that starts as zeros.
    pub fn contents(&self, symbol: &Symbol) -> &'a [u8] {
        self.elf.layout.bytes_from(self.elf.data, symbol.address())
    }
}
