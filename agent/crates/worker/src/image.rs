//! One mapped file, and what its headers say.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use cairn_profile::units::FileOffset;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment};

use super::protocol::{Interpreter, Proof, Summary, is_build_id, is_file_name};
use crate::formats::rows::RowSource;

const FINGERPRINTED_BYTES: usize = 128 << 10;

pub type Elf<'data> = ElfFile64<'data, Endianness>;

/// An address as the linker laid it out, which is what symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkedAddress(pub u64);

/// Recognises a language's runtime in a file's bytes, and describes it for the agent. The agent's
/// crate supplies this function, so that the worker need know no runtime.
pub type Detect = fn(&[u8], FunctionAround<'_>) -> Option<Interpreter>;

/// Gives the extent of the function that holds an offset, from the file's unwind rules.
pub type FunctionAround<'a> = &'a dyn Fn(FileOffset) -> Option<Range<FileOffset>>;

pub struct Image {
    file: File,
    bytes: Mmap,
    summary: Summary,
    rows: OnceCell<Option<RowSource>>,
}

impl Image {
    pub fn map(file: OwnedFd) -> io::Result<Self> {
        let file = File::from(file);
        // SAFETY: not sound if the workload changes or truncates the file meanwhile. That is why
        // this is a process of its own, and why the agent drops answers about a file that changed.
        let bytes = unsafe { Mmap::map(&file) }?;
        Ok(Self { summary: summarize(&bytes), rows: OnceCell::new(), file, bytes })
    }

    pub fn detect_runtime(&mut self, detect: Detect) {
        self.summary.interpreter = detect(self.bytes(), &|offset| self.function_around(offset));
    }

    pub fn function_start(&self, offset: FileOffset) -> Option<FileOffset> {
        self.rows()?.function_start(self.bytes(), offset)
    }

    fn function_around(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        let (start, mut last) = (self.function_start(offset)?, offset);
        for bit in (0..24).rev() {
            let further = FileOffset(last.0 + (1 << bit));
            if self.function_start(further) == Some(start) {
                last = further;
            }
        }
        Some(start..FileOffset(last.0 + 1))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    pub fn rows(&self) -> Option<&RowSource> {
        let parse = || RowSource::parse(self.bytes()).ok();
        self.rows.get_or_init(parse).as_ref()
    }

    /// Whether `debug` was split from this file. Build IDs can be duplicated, so the code's place
    /// and size must agree too.
    pub fn is_described_by(&self, debug: &Self, proof: Proof) -> bool {
        let (Some(ours), Some(theirs)) = (self.elf(), debug.elf()) else {
            return false;
        };
        let text = |elf: &Elf| elf.section_by_name(".text").map(|s| (s.address(), s.size()));
        let link = ours.gnu_debuglink().ok().flatten();
        let id = &self.summary.build_id;
        text(&ours) == text(&theirs)
            && match proof {
                Proof::BuildId => id.is_some() && *id == debug.summary.build_id,
                Proof::Checksum => link.is_some_and(|(_, sum)| sum == checksum([debug.bytes()])),
            }
    }
}

/// Segments can share a page of the file, and then it is the code segment that runs.
pub fn linked_address(elf: &Elf, offset: FileOffset) -> Option<LinkedAddress> {
    let holding = elf.segments().filter_map(|segment| {
        let (start, size) = segment.file_range();
        let within = offset.0.checked_sub(start).filter(|&at| at < size)?;
        let address = segment.address().checked_add(within)?;
        Some((segment.permissions().executable(), LinkedAddress(address)))
    });
    holding.max().map(|(_, address)| address)
}

fn summarize(bytes: &[u8]) -> Summary {
    let end = bytes.len().min(FINGERPRINTED_BYTES);
    let bare = Summary {
        fingerprint: checksum([&bytes[..end], &bytes[bytes.len() - end..]]),
        is_elf: bytes.starts_with(b"\x7fELF"),
        ..Summary::default()
    };
    let Ok(elf) = Elf::parse(bytes) else {
        return bare;
    };
    let has = |name| elf.section_by_name(name).is_some_and(|s| s.file_range().is_some());
    let build_id = elf.build_id().ok().flatten();
    let link = elf.gnu_debuglink().ok().flatten();
    let link = link.and_then(|(name, _)| str::from_utf8(name).ok());
    Summary {
        has_symtab: has(".symtab"),
        has_dwarf: has(".debug_info") || has(".zdebug_info"),
        build_id: build_id.filter(|id| is_build_id(id)).map(<[u8]>::to_vec),
        debuglink: link.filter(|name| is_file_name(name)).map(str::to_owned),
        ..bare
    }
}

fn checksum<const N: usize>(parts: [&[u8]; N]) -> u32 {
    let mut crc = flate2::Crc::new();
    parts.into_iter().for_each(|part| crc.update(part));
    crc.sum()
}
