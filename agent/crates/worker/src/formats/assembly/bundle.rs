//! A single-file application of .NET: an ELF program with its assemblies appended to it.
//!
//! The program's data has the offset of a manifest, which lists each appended file's place. The runtime
//! maps the assemblies straight from there, so precompiled code runs at offsets behind the ELF file's.

use std::ops::Range;

use cairn_profile::Line;
use cairn_profile::units::FileOffset;

use super::reader::Reader;
use super::{Assembly, IS_METHOD};
use crate::formats::elf::Elf;

/// Every host has this. The manifest's offset comes just before it.
const SIGNATURE: &[u8] = b"\x8b\x12\x02\xb9\x6a\x61\x20\x38\x72\x7b\x93\x02\x14\xd7\xa0\x32\
    \x13\xf5\xb9\xe6\xef\xae\x33\x18\xee\x3b\x2d\xce\x24\xb3\x6a\xae";
/// That of .NET 6 and later.
const MANIFEST_VERSION: u32 = 6;
const ASSEMBLY: u8 = 1;
const MAX_FILES: u32 = 1 << 14;
/// A host has little data. This spares other programs a long search.
const MAX_DATA_BYTES: u64 = 1 << 20;

/// Makes a [`super::place_in_method`] say which of a bundle's assemblies is meant, by any offset within
/// that one. The offset replaces the instruction, so such a method has no line.
pub fn place_in_bundle(place: FileOffset, within: FileOffset) -> Option<FileOffset> {
    let within = u32::try_from(within.0).ok()?;
    Some(FileOffset(place.0 >> 32 << 32 | u64::from(within)))
}

pub struct Bundle {
    /// Those that are not compressed, in the order of their offsets.
    assemblies: Vec<(Range<u64>, Assembly)>,
}

impl Bundle {
    pub fn parse(file: &[u8]) -> Option<Self> {
        let elf = Elf::parse(file).ok().filter(Elf::has_appendix)?;
        let addresses =
            elf.section_addresses(".data").filter(|it| it.end - it.start < MAX_DATA_BYTES)?;
        let data = elf.layout.segment_at(addresses.start)?.bytes(file, &addresses);
        let offset = data[..memchr::memmem::find(data, SIGNATURE)?].last_chunk()?;
        Self::from_manifest(file.get(u64::from_le_bytes(*offset) as usize..)?)
    }

    pub(crate) fn from_manifest(manifest: &[u8]) -> Option<Self> {
        let mut manifest = Reader(manifest);
        let (version, _minor, count) = (manifest.fixed(4)?, manifest.fixed(4)?, manifest.fixed(4)?);
        if version != MANIFEST_VERSION || count > MAX_FILES {
            return None;
        }
        // Its ID, the places of two files of settings, and flags.
        skip_text(&mut manifest).and_then(|()| manifest.bytes(40))?;
        let mut assemblies = Vec::new();
        for _ in 0..count {
            let mut number = || manifest.bytes(8)?.try_into().ok().map(u64::from_le_bytes);
            let (start, bytes, compressed_bytes) = (number()?, number()?, number()?);
            if manifest.bytes(1)? == [ASSEMBLY] && compressed_bytes == 0 {
                assemblies.push((start..start.checked_add(bytes)?, Assembly::default()));
            }
            skip_text(&mut manifest)?;
        }
        assemblies.sort_by_key(|(offsets, _)| offsets.start);
        Some(Self { assemblies })
    }

    /// The offset of its first assembly.
    pub fn start(&self) -> Option<FileOffset> {
        self.assemblies.first().map(|(offsets, _)| FileOffset(offsets.start))
    }

    /// The assemblies that have any of these offsets, each with where it starts.
    pub fn assemblies_in<'a>(
        &self,
        file: &'a [u8],
        wanted: Range<FileOffset>,
    ) -> impl Iterator<Item = (FileOffset, &'a [u8])> {
        let all = self.assemblies.iter().map(|(offsets, _)| offsets);
        all.filter(move |it| it.start < wanted.end.0 && wanted.start.0 < it.end).filter_map(|it| {
            Some((FileOffset(it.start), file.get(it.start as usize..it.end as usize)?))
        })
    }

    /// For an offset in precompiled code, or a [`place_in_bundle`].
    pub fn line(&self, file: &[u8], offset: FileOffset) -> Option<Line> {
        let is_method = offset.0 & IS_METHOD != 0;
        let within = if is_method { offset.0 & u64::from(u32::MAX) } else { offset.0 };
        let before = self.assemblies.partition_point(|(offsets, _)| offsets.start <= within);
        let (offsets, assembly) =
            self.assemblies[..before].last().filter(|it| within < it.0.end)?;
        let place = if is_method { offset.0 | u64::from(u32::MAX) } else { within - offsets.start };
        assembly.line(
            file.get(offsets.start as usize..offsets.end as usize)?,
            None,
            FileOffset(place),
        )
    }
}

/// A text's length comes first, in one or two bytes with seven bits each.
fn skip_text(reader: &mut Reader) -> Option<()> {
    let first = reader.fixed(1)?;
    let rest = if first < 0x80 { 0 } else { reader.fixed(1)? };
    reader.bytes((first & 0x7f | rest << 7) as usize).map(drop)
}
