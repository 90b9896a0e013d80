//! One mapped file, and what its headers say.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::iter::once;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use cairn_profile::CodeSegment;
use cairn_profile::units::FileOffset;
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment, SectionFlags};

use super::protocol::{Interpreter, Proof, Summary, Supplement, is_build_id, is_file_name};
use crate::formats::assembly::{Bundle, PeFile};
use crate::formats::rows::RowSource;

const FINGERPRINTED_BYTES: u64 = 128 << 10;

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
    file: Rc<File>,
    /// Where the image starts in its file, which is not at zero for a member of an archive.
    start: u64,
    bytes: Mmap,
    summary: Summary,
    rows: OnceCell<Option<RowSource>>,
}

impl Image {
    pub fn map(file: OwnedFd) -> io::Result<Self> {
        Self::new(Rc::new(file.into()), 0)
    }

    /// The rest of the file from `start` on, as a file of its own.
    pub fn member(&self, start: u64) -> io::Result<Self> {
        Self::new(Rc::clone(&self.file), start)
    }

    fn new(file: Rc<File>, start: u64) -> io::Result<Self> {
        // memmap2 would ask for the size with a system call that a parser may not make.
        let size = rustix::fs::fstat(&*file)?.st_size as u64;
        let length = size.checked_sub(start).ok_or(io::ErrorKind::InvalidData)? as usize;
        // SAFETY: not sound if the workload changes or truncates the file meanwhile. That is why
        // this is a process of its own, and why the agent drops answers about a file that changed.
        let bytes = unsafe { MmapOptions::new().offset(start).len(length).map(&*file) }?;
        let mut image =
            Self { file, start, bytes, summary: Summary::default(), rows: OnceCell::new() };
        image.summary = image.summarize();
        Ok(image)
    }

    /// Unlike `bytes`, this leaves no page of the file in the process's memory.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Option<()> {
        self.file.read_exact_at(out, self.start.checked_add(offset)?).ok()
    }

    /// Unmaps the pages that `bytes` has touched. They come back from the page cache.
    pub fn release_pages(&self) {
        // SAFETY: nothing has written to the pages, so they come back as they were.
        let _ = unsafe { self.bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    pub fn is_damaged(&self) -> bool {
        self.summary.is_elf && self.elf().is_none()
    }

    pub fn holds_code(&self, offset: FileOffset) -> bool {
        self.rows().is_some_and(|rows| rows.holds_code(offset))
    }

    /// The lowest address of code. A debug file has no code, and yet says where that is.
    pub fn first_code(&self) -> Option<LinkedAddress> {
        let elf = self.elf()?;
        let code = elf.sections().filter(|section| {
            matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
        });
        code.map(|section| LinkedAddress(section.address())).min()
    }

    pub fn mark_as_archive(&mut self) {
        self.summary.is_archive = true;
    }

    pub fn detect_runtime(&mut self, detect: Detect) {
        self.summary.interpreter = detect(self.bytes(), &|offset| self.function_around(offset));
    }

    pub fn function_start(&self, offset: FileOffset) -> Option<FileOffset> {
        self.rows()?.function_start(self.bytes(), offset)
    }

    pub fn function_around(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        let (start, mut last) = (self.function_start(offset)?, offset);
        for bit in (0..24).rev() {
            let further = FileOffset(last.0 + (1 << bit));
            if self.function_start(further) == Some(start) {
                last = further;
            }
        }
        Some(start..FileOffset(last.0 + 1))
    }

    pub fn whole_file(&self) -> Option<&File> {
        (self.start == 0).then_some(&self.file)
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
                _ => link.is_some_and(|(_, sum)| {
                    sum == debug.checksum(once(0..debug.bytes.len() as u64))
                }),
            }
    }

    /// Whether this is the file into which `dwz` has moved a part of the DWARF of `other`.
    pub fn is_supplement_of(&self, other: &Self) -> bool {
        let standard = || Some(supplement_section(&self.elf()?)?.id);
        let id = self.summary.build_id.clone().or_else(standard);
        other.summary.supplement.as_ref().is_some_and(|link| Some(&link.id) == id.as_ref())
    }

    fn summarize(&self) -> Summary {
        let length = self.bytes.len() as u64;
        let end = length.min(FINGERPRINTED_BYTES);
        let bare = Summary {
            fingerprint: self.checksum([0..end, end.max(length - end)..length]),
            is_elf: self.bytes.starts_with(b"\x7fELF"),
            ..Summary::default()
        };
        if let Some(assembly) = PeFile::parse(&self.bytes) {
            let link =
                assembly.symbols_link().map(|(_, name)| name).filter(|name| is_file_name(name));
            return Summary { is_assembly: true, debuglink: link.map(str::to_owned), ..bare };
        }
        let Some(elf) = self.elf() else {
            return bare;
        };
        let has = |name| elf.section_by_name(name).is_some_and(|s| s.file_range().is_some());
        let build_id = elf.build_id().ok().flatten();
        let link = elf.gnu_debuglink().ok().flatten();
        let link = link.and_then(|(name, _)| str::from_utf8(name).ok());
        let supplement = elf.gnu_debugaltlink().ok().flatten().and_then(|(path, id)| {
            Some(Supplement { path: str::from_utf8(path).ok()?.into(), id: id.to_vec() })
        });
        Summary {
            has_symtab: has(".symtab"),
            // That of an object file has yet to be relocated.
            has_dwarf: (has(".debug_info") || has(".zdebug_info"))
                && elf.kind() != object::ObjectKind::Relocatable,
            may_be_split: has(".debug_addr") || has(".zdebug_addr"),
            build_id: build_id.filter(|id| is_build_id(id)).map(<[u8]>::to_vec),
            code: code_segment(&elf),
            bundle_start: Bundle::parse(&self.bytes).and_then(|bundle| bundle.start()),
            debuglink: link.filter(|name| is_file_name(name)).map(str::to_owned),
            supplement: supplement
                .or_else(|| supplement_section(&elf))
                .filter(Supplement::is_valid),
            ..bare
        }
    }

    fn checksum(&self, parts: impl IntoIterator<Item = Range<u64>>) -> u32 {
        let (mut crc, mut block) = (crc32fast::Hasher::new(), [0; 32 << 10]);
        for part in parts {
            for start in part.clone().step_by(block.len()) {
                let length = block.len().min((part.end - start) as usize);
                self.read(start, &mut block[..length]).inspect(|()| crc.update(&block[..length]));
            }
        }
        crc.finalize()
    }
}

/// Segments can share a page of the file, and then it is the code segment that runs.
pub fn linked_address(elf: &Elf, offset: FileOffset) -> Option<LinkedAddress> {
    if elf.segments().next().is_none() {
        return Some(LinkedAddress(offset.0));
    }
    let holding = elf.segments().filter_map(|segment| {
        let (start, size) = segment.file_range();
        let within = offset.0.checked_sub(start).filter(|&at| at < size)?;
        let address = segment.address().checked_add(within)?;
        Some((segment.permissions().executable(), LinkedAddress(address)))
    });
    holding.max().map(|(_, address)| address)
}

fn code_segment(elf: &Elf) -> Option<CodeSegment> {
    let segment = elf.segments().find(|segment| segment.permissions().executable())?;
    let offset = segment.file_range().0;
    let bias = segment.address().checked_sub(offset).filter(|bias| (1..1 << 56).contains(bias))?;
    let excess = segment.address().checked_rem(segment.align()).unwrap_or(0);
    Some(CodeSegment { offset: offset.saturating_sub(excess), bias })
}

/// DWARF 5's form of the link, which both files have: a version, a flag, a path and a checksum.
fn supplement_section(elf: &Elf) -> Option<Supplement> {
    let section = elf.section_by_name(".debug_sup")?.compressed_data().ok();
    let bytes = section.filter(|it| it.uncompressed_size < 8 << 10)?.decompress().ok()?;
    let path = std::ffi::CStr::from_bytes_until_nul(bytes.get(3..)?).ok()?.to_str().ok()?;
    let id = bytes.get(3 + path.len() + 2..)?.to_vec();
    Some(Supplement { path: PathBuf::from(path), id })
}
