//! The ELF files within a mapped file: itself, or the members of an archive.
//!
//! A library can be mapped straight from a zip, as from an Android package, if it is stored without
//! compression and starts at a page. So whatever the archive's format, the member that holds an
//! offset is found by going back a page at a time until one starts with ELF's magic number.

use std::collections::{BTreeMap, HashSet};

use cairn_profile::units::FileOffset;

use super::image::Image;
use super::protocol::{SplitFile, Symbol};
use super::symbolizer::Symbolizer;
use crate::chunk::{Chunk, ChunkIndex};
use crate::formats::rows::RowSource;

pub(crate) const PAGE_BYTES: u64 = 4096;
/// How far into a member its code can be.
const MAX_PAGES_BACK: usize = 1 << 16;
/// How soon a member must start in a file of no known format.
const MAX_PAGES_AHEAD: u64 = 1 << 10;
const MAX_MEMBERS: usize = 64;

/// Whether a file that is not ELF may have ELF files in it.
pub fn is_archive(image: &Image) -> bool {
    let bytes = image.bytes();
    let is_tar = bytes.get(257..262) == Some(b"ustar");
    let pages = (bytes.len() as u64 / PAGE_BYTES).min(MAX_PAGES_AHEAD);
    // A PE file is common, and is no archive.
    is_tar
        || bytes.starts_with(b"PK\x03\x04")
        || bytes.starts_with(b"!<arch>")
        || (!bytes.starts_with(b"MZ") && (1..pages).any(|page| starts_elf(image, page)))
}

pub(crate) fn starts_elf(image: &Image, page: u64) -> bool {
    let mut magic = [0; 4];
    image.read(page * PAGE_BYTES, &mut magic).is_some() && magic == *b"\x7fELF"
}

#[derive(Default)]
pub struct Archive {
    /// By where they start.
    members: BTreeMap<u64, Symbolizer>,
    searched_pages: HashSet<u64>,
}

impl Archive {
    pub fn chunk(&mut self, whole: &Image, index: ChunkIndex) -> Chunk {
        let offsets = index.offsets();
        self.member_at(whole, offsets.start);
        (offsets.start.0 / PAGE_BYTES..offsets.end.0 / PAGE_BYTES)
            .for_each(|it| self.try_page(whole, it));
        let members = self.members.iter().filter_map(|(&start, member)| {
            Some((FileOffset(start), member.image().rows()?, member.image().bytes()))
        });
        RowSource::chunk_of(members, index)
    }

    pub fn name(&mut self, whole: &Image, offset: FileOffset, lines: bool) -> Symbol {
        let Some((start, member)) = self.member_at(whole, offset) else { return Symbol::UNKNOWN };
        let mut found = Symbol::UNKNOWN;
        let mut take = |symbol| {
            found = symbol;
            true
        };
        // A member has no path beside which its split files could be.
        while let Err(SplitFile { .. }) =
            member.name(&[FileOffset(offset.0 - start)], lines, &mut take)
        {}
        if let Symbol::Unnamed { function: Some(function) } = &mut found {
            function.0 += start;
        }
        found
    }

    pub fn rest(&mut self) {
        self.members.values_mut().for_each(Symbolizer::rest);
    }

    fn member_at(&mut self, whole: &Image, offset: FileOffset) -> Option<(u64, &mut Symbolizer)> {
        let start = (0..=offset.0 / PAGE_BYTES).rev().take(MAX_PAGES_BACK).find_map(|page| {
            self.try_page(whole, page);
            let (&start, member) = self.members.range(page * PAGE_BYTES..=offset.0).next()?;
            member.image().holds_code(FileOffset(offset.0 - start)).then_some(start)
        })?;
        Some((start, self.members.get_mut(&start)?))
    }

    fn try_page(&mut self, whole: &Image, page: u64) {
        if self.members.len() < MAX_MEMBERS
            && self.searched_pages.insert(page)
            && starts_elf(whole, page)
            && let Ok(member) = whole.member(page * PAGE_BYTES)
        {
            self.members.insert(page * PAGE_BYTES, Symbolizer::new(member));
        }
    }
}
