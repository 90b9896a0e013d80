//! An assembly of .NET: a PE file with ECMA-335's metadata, and perhaps with precompiled code.

mod bundle;
mod lines;
mod metadata;
mod precompiled;
mod reader;

use std::cell::OnceCell;
use std::ops::Range;

use cairn_profile::Line;
use cairn_profile::units::FileOffset;

pub use bundle::{Bundle, place_in_bundle};
use metadata::Metadata;
use precompiled::Owners;
use reader::{Reader, word};

// Among the PE file's directories.
const DEBUG: usize = 6;
const RUNTIME: usize = 14;

const IS_METHOD: u64 = 1 << 62;

/// What stands for an instruction of a method's IL, where an offset in its assembly is asked for.
pub fn place_in_method(row: u32, instruction: Option<u32>) -> FileOffset {
    FileOffset(
        IS_METHOD | u64::from(row & 0xff_ffff) << 32 | u64::from(instruction.unwrap_or(u32::MAX)),
    )
}

/// What is kept of an assembly between questions.
#[derive(Default)]
pub struct Assembly {
    owners: OnceCell<Option<Owners>>,
}

impl Assembly {
    /// `symbols` is its portable PDB.
    pub fn line(&self, file: &[u8], symbols: Option<&[u8]>, offset: FileOffset) -> Option<Line> {
        let file = PeFile::parse(file)?;
        let (row, instruction) = match offset.0 & IS_METHOD {
            0 => (
                self.owners.get_or_init(|| Owners::read(&file)).as_ref()?.row(&file, offset)?,
                u32::MAX,
            ),
            _ => ((offset.0 >> 32) as u32 & 0xff_ffff, offset.0 as u32),
        };
        let line = Line::function(file.metadata()?.method_name(row)?);
        let source =
            symbols.and_then(Metadata::parse).and_then(|it| lines::find(&it, row, instruction));
        Some(source.map_or(line.clone(), |source| Line { function: line.function, ..source }))
    }
}

pub struct PeFile<'a> {
    bytes: &'a [u8],
    machine: u16,
    directories: &'a [[u8; 8]],
    sections: &'a [[u8; 40]],
}

impl<'a> PeFile<'a> {
    /// `None` unless it is an assembly.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let headers =
            bytes.get(word(bytes.strip_prefix(b"MZ")?, 58)? as usize..)?.strip_prefix(b"PE\0\0")?;
        let (first, optional_bytes) = (word(headers, 0)?, word(headers, 16)? as u16);
        let (optional, rest) = headers.get(20..)?.split_at_checked(optional_bytes.into())?;
        let is_64_bit = optional.starts_with(&[0x0b, 0x02]);
        let directories = optional.get(if is_64_bit { 112 } else { 96 }..)?.as_chunks().0;
        let sections = rest.as_chunks().0.get(..(first >> 16).min(96) as usize)?;
        let file = Self { bytes, machine: first as u16, directories, sections };
        file.directory(RUNTIME).map(|_| file)
    }

    /// Each section's address, the offset of its bytes, and their number.
    fn sections(&self) -> impl Iterator<Item = [u32; 3]> {
        self.sections.iter().map(|section| [12, 20, 16].map(|at| word(section, at).unwrap_or(0)))
    }

    /// From an address to the file's end.
    fn at(&self, address: u32) -> Option<&'a [u8]> {
        let [start, offset, _] =
            self.sections().find(|[start, _, bytes]| address.wrapping_sub(*start) < *bytes)?;
        self.bytes.get(offset as usize + address.wrapping_sub(start) as usize..)
    }

    fn address_of(&self, FileOffset(wanted): FileOffset) -> Option<u32> {
        let wanted = u32::try_from(wanted).ok()?;
        let [start, offset, _] =
            self.sections().find(|[_, offset, bytes]| wanted.wrapping_sub(*offset) < *bytes)?;
        start.checked_add(wanted.wrapping_sub(offset))
    }

    /// What an address and a length at the start of `pointer` refer to.
    fn part(&self, pointer: &[u8]) -> Option<&'a [u8]> {
        self.at(word(pointer, 0).filter(|&address| address != 0)?)?
            .get(..word(pointer, 4)? as usize)
    }

    fn directory(&self, index: usize) -> Option<&'a [u8]> {
        self.part(self.directories.get(index)?)
    }

    fn metadata(&self) -> Option<Metadata<'a>> {
        Metadata::parse(self.part(self.directory(RUNTIME)?.get(8..)?)?)
    }

    /// Its precompiled functions, from the last one that starts no later than `offset`.
    pub fn functions_from(&self, offset: FileOffset) -> impl Iterator<Item = Range<FileOffset>> {
        precompiled::pieces_from(self, offset)
    }

    /// The ID and the file name of its PDB.
    pub fn symbols_link(&self) -> Option<(&'a [u8], &'a str)> {
        const CODE_VIEW: u32 = 2;
        // A precompiled assembly also has an entry for its machine code.
        let is_portable =
            |entry: &&[u8; 28]| word(*entry, 12) == Some(CODE_VIEW) && entry[10..12] == *b"MP";
        let entry = self.directory(DEBUG)?.as_chunks().0.iter().find(is_portable)?;
        let mut link = Reader(self.at(word(entry, 20)?)?.strip_prefix(b"RSDS")?);
        let (id, _age, path) = (link.bytes(16)?, link.bytes(4)?, link.text()?);
        Some((id, path.rsplit(['/', '\\']).next()?))
    }

    pub fn is_described_by(&self, symbols: &[u8]) -> bool {
        let id = Metadata::parse(symbols).and_then(|symbols| symbols.pdb.get(..16));
        id.is_some() && id == self.symbols_link().map(|(id, _)| id)
    }
}
