//! Finds the symbol at an address in `.symtab`, or else in the table of MiniDebugInfo.
//!
//! MiniDebugInfo is the section `.gnu_debugdata`: a small ELF file, compressed with xz, with the
//! symbols that were stripped from the file that holds it.

use std::cmp::Reverse;
use std::io::{self, ErrorKind, Read};

use object::elf::{SHN_UNDEF, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT};
use object::read::elf::Sym;
use object::{Object, ObjectSection};

use super::image::{Elf, LinkedAddress};

pub struct SymbolTable {
    /// The decompressed MiniDebugInfo, if the symbols are there and not in the file itself.
    embedded: Option<Vec<u8>>,
    /// The symbols' indexes by address, and at one address from the largest symbol down.
    order: Vec<u32>,
}

pub struct Found {
    pub name: Vec<u8>,
    pub start: LinkedAddress,
    /// Without a size, a symbol is found at every address up to the next symbol.
    pub has_size: bool,
}

impl SymbolTable {
    pub fn new(elf: &Elf) -> io::Result<Self> {
        let section = elf.section_by_name(".gnu_debugdata");
        let Some(section) = section.filter(|_| elf.elf_symbol_table().is_empty()) else {
            return Ok(Self { embedded: None, order: by_address(elf) });
        };
        let mut bytes = Vec::new();
        // At the parser's memory limit, this fails and does not abort.
        xz2::read::XzDecoder::new(section.data().map_err(damaged)?).read_to_end(&mut bytes)?;
        bytes.shrink_to_fit();
        let order = if bytes.is_empty() { Vec::new() } else { by_address(&parse(&bytes)?) };
        Ok(Self { embedded: Some(bytes), order })
    }

    /// `elf` is the file that was given to [`Self::new`].
    pub fn find(&self, elf: &Elf, at: LinkedAddress) -> io::Result<Option<Found>> {
        match &self.embedded {
            _ if self.order.is_empty() => Ok(None),
            Some(bytes) => self.find_in(&parse(bytes)?, at),
            None => self.find_in(elf, at),
        }
    }

    fn find_in(&self, elf: &Elf, at: LinkedAddress) -> io::Result<Option<Found>> {
        let (table, endian) = (elf.elf_symbol_table(), elf.endian());
        let symbol = |&index: &u32| table.symbols().get(index as usize);
        let start_of = |index: &u32| symbol(index).map_or(0, |symbol| symbol.st_value(endian));
        let before = &self.order[..self.order.partition_point(|index| start_of(index) <= at.0)];
        let Some(start) = before.last().map(start_of) else { return Ok(None) };
        let nearest = &before[before.partition_point(|index| start_of(index) < start)..];
        let covering = nearest.iter().filter_map(symbol).find(|symbol| {
            let size = symbol.st_size(endian);
            size == 0 || at.0.wrapping_sub(start) < size
        });
        let Some(symbol) = covering else { return Ok(None) };
        Ok(Some(Found {
            name: table.symbol_name(endian, symbol).map_err(damaged)?.to_vec(),
            start: LinkedAddress(start),
            has_size: symbol.st_size(endian) != 0,
        }))
    }
}

/// Labels in assembly often have no type. Data is listed so that it ends the label before it.
fn by_address(elf: &Elf) -> Vec<u32> {
    let endian = elf.endian();
    let symbols = elf.elf_symbol_table().symbols();
    let listed = symbols.iter().zip(0..=u32::MAX).filter(|(symbol, _)| {
        [STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT].contains(&symbol.st_type())
            && symbol.st_shndx(endian) != SHN_UNDEF
    });
    let mut order = Vec::from_iter(listed.map(|(_, index)| index));
    order.sort_unstable_by_key(|&index| {
        let symbol = &symbols[index as usize];
        (symbol.st_value(endian), Reverse(symbol.st_size(endian)))
    });
    order.shrink_to_fit();
    order
}

fn parse(bytes: &[u8]) -> io::Result<Elf<'_>> {
    Elf::parse(bytes).map_err(damaged)
}

fn damaged(_: object::Error) -> io::Error {
    ErrorKind::InvalidData.into()
}
