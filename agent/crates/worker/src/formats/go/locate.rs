//! Finds Go's tables with no help from symbols.
//!
//! The table of functions does not say where their code or their data is. The runtime's
//! `moduledata` does, and is recognised by its pointers into that table.

use super::{GoTable, Header, Version, u32_at, u64_at};
use crate::formats::elf::Elf;

/// The words of `moduledata` that matter.
const MODULE_WORDS: usize = 48;
const NAMES_WORD: usize = 1;
const TEXT_WORD: usize = 22;
/// `gofunc` is here in Go 1.18, and moves on as later releases add fields.
const FIRST_FUNCTION_DATA_WORD: usize = 38;

/// A binary can embed others, each with a header of its own.
const MAX_CANDIDATES: usize = 16;
/// How many functions with inlined calls must agree on where their data is.
const WITNESSES: usize = 32;

impl GoTable {
    pub(in crate::formats) fn find(elf: &Elf) -> Option<Self> {
        let named = [".gopclntab", ".data.rel.ro.gopclntab"]
            .into_iter()
            .find_map(|name| elf.section_addresses(name));
        if let Some(section) = named {
            return Self::at(elf, section.start);
        }
        // An external linker merges the table of a position-independent binary into other data.
        let merged = if elf.has_sections() {
            elf.section_addresses(".go.buildinfo")?;
            Some(elf.section_addresses(".data.rel.ro")?)
        } else {
            None
        };
        words(elf, |_| true)
            .filter(|&(_, word)| version(word).is_some())
            .filter(|(address, _)| merged.as_ref().is_none_or(|it| it.contains(address)))
            .take(MAX_CANDIDATES)
            .find_map(|(address, _)| Self::at(elf, address))
    }

    fn at(elf: &Elf, address: u64) -> Option<Self> {
        let offset = elf.layout.offset_of(address)?.0 as usize;
        let header = parse_header(elf.data, offset)?;
        let names = address + (header.names - offset) as u64;
        let module = words(elf, |writable| writable)
            .chain(elf.relocated_pointers())
            .filter(|&(_, target)| target == address)
            .take(MAX_CANDIDATES)
            .map(|(module, _)| read_module(elf, module))
            .find(|module| module[NAMES_WORD] == names)?;
        elf.layout.segment_at(module[TEXT_WORD])?;

        let mut table = Self {
            layout: elf.layout.clone(),
            header,
            text: module[TEXT_WORD],
            function_data: None,
        };
        table.function_data =
            module[FIRST_FUNCTION_DATA_WORD..].iter().copied().find(|&candidate| {
                table
                    .functions(elf.data, 0..u64::MAX)
                    .filter_map(|function| function.has_inlined_calls_at(candidate))
                    .take(WITNESSES)
                    .all(|agrees| agrees)
            });
        Some(table)
    }
}

/// The aligned words of the segments that `wanted` picks by being writable, with their addresses.
fn words(elf: &Elf, wanted: fn(bool) -> bool) -> impl Iterator<Item = (u64, u64)> {
    let segments = elf.layout.segments();
    segments.filter(move |segment| wanted(segment.writable)).flat_map(|segment| {
        let start = segment.addresses.start.next_multiple_of(8);
        let bytes = segment.bytes(elf.data, &(start..segment.addresses.end));
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        (start..).step_by(8).zip(words)
    })
}

/// Some linkers leave a pointer's place empty, and give its value only in a relocation.
fn read_module(elf: &Elf, address: u64) -> [u64; MODULE_WORDS] {
    let bytes = elf.layout.bytes_from(elf.data, address);
    let mut module = std::array::from_fn(|word| u64_at(bytes, 8 * word).unwrap_or(0));
    for (place, target) in elf.relocated_pointers() {
        if let Some(word) = module.get_mut((place.wrapping_sub(address) / 8) as usize) {
            *word = target;
        }
    }
    module
}

/// Reads a header's first word: a magic number, two zeros, the quantum and the size of a pointer.
fn version(word: u64) -> Option<Version> {
    match word.to_le_bytes() {
        [0xf0, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => Some(Version::Go118),
        [0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => Some(Version::Go120),
        _ => None,
    }
}

fn parse_header(data: &[u8], offset: usize) -> Option<Header> {
    let bytes = data.get(offset..)?;
    let table = |word: usize| {
        let distance = u64_at(bytes, 8 * word)? as usize;
        (distance < bytes.len()).then(|| offset + distance)
    };
    Some(Header {
        version: version(u64_at(bytes, 0)?)?,
        quantum: *bytes.get(6)?,
        function_count: u32_at(bytes, 8)? as usize,
        names: table(4)?,
        units: table(5)?,
        files: table(6)?,
        values: table(7)?,
        functions: table(8)?,
    })
}
