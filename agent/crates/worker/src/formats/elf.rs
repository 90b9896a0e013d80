//! Where the parts of an ELF file lie, in the file and in memory.
//!
//! Within `formats`, a `u64` address is a link-time one. Only file offsets leave the module.

use std::ops::Range;

use cairn_profile::units::FileOffset;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64};
use object::read::elf::{
    CompressionHeader as _, FileHeader as _, ProgramHeader as _, SectionHeader as _, SectionTable,
};
use object::{CompressedData, CompressionFormat, LittleEndian as LE};

const MAX_SEGMENTS: usize = 256;

/// Why a file cannot be read as a program for this machine.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("not an ELF file")]
    NotElf,
    #[error("an ELF file for another architecture")]
    Foreign,
    #[error("damaged ELF headers: {0}")]
    Damaged(#[from] object::Error),
}

/// The part of a loadable segment that comes from the file.
#[derive(Clone, Debug)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub executable: bool,
    pub writable: bool,
}

impl Segment {
    /// The addresses at which those of `offsets` that the segment holds are loaded.
    pub fn addresses_of(&self, offsets: &Range<FileOffset>) -> Range<u64> {
        let size = self.addresses.end - self.addresses.start;
        let address =
            |at: FileOffset| self.addresses.start + at.0.saturating_sub(self.offset).min(size);
        address(offsets.start)..address(offsets.end)
    }

    /// `address` must be in the segment.
    pub fn offset_of(&self, address: u64) -> FileOffset {
        FileOffset(address - self.addresses.start + self.offset)
    }

    /// The bytes at `addresses`, or none if the segment does not hold them all.
    pub fn bytes<'a>(&self, data: &'a [u8], addresses: &Range<u64>) -> &'a [u8] {
        if addresses.is_empty()
            || addresses.start < self.addresses.start
            || addresses.end > self.addresses.end
        {
            return &[];
        }
        let offset = |address| self.offset_of(address).0 as usize;
        data.get(offset(addresses.start)..offset(addresses.end)).unwrap_or_default()
    }
}

/// A file's loadable segments, cut to the length of the file.
#[derive(Clone, Debug)]
pub struct Layout(Vec<Segment>);

impl Layout {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.0.iter()
    }

    pub fn code(&self) -> impl Iterator<Item = &Segment> {
        self.segments().filter(|segment| segment.executable)
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments().find(|segment| segment.addresses.contains(&address))
    }

    /// The address of the code at `offset`.
    pub fn code_address(&self, offset: FileOffset) -> Option<u64> {
        let byte = offset..FileOffset(offset.0.checked_add(1)?);
        self.code().find_map(|segment| segment.addresses_of(&byte).next())
    }

    pub fn offset_of(&self, address: u64) -> Option<FileOffset> {
        Some(self.segment_at(address)?.offset_of(address))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from<'a>(&self, data: &'a [u8], address: u64) -> &'a [u8] {
        self.segment_at(address)
            .map_or(&[], |segment| segment.bytes(data, &(address..segment.addresses.end)))
    }
}

/// The headers of a 64-bit, little-endian ELF file.
pub struct Elf<'a> {
    pub data: &'a [u8],
    pub layout: Layout,
    header: &'a FileHeader64<LE>,
    segments: &'a [ProgramHeader64<LE>],
    sections: SectionTable<'a, FileHeader64<LE>>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, ParseError> {
        const LITTLE_ENDIAN_64: &[u8] = &[2, 1];
        let class = data.strip_prefix(b"\x7fELF").ok_or(ParseError::NotElf)?;
        if !class.starts_with(LITTLE_ENDIAN_64) {
            return Err(ParseError::Foreign);
        }
        let header = FileHeader64::<LE>::parse(data)?;
        let segments = header.program_headers(LE, data)?;
        let loaded = segments
            .iter()
            .filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
            .filter_map(|segment| {
                let (offset, size) = segment.file_range(LE);
                let size = size.min((data.len() as u64).checked_sub(offset)?);
                let start = segment.p_vaddr(LE);
                // The limit leaves room to add any length to an address.
                let end = start.checked_add(size).filter(|&end| end < 1 << 62)?;
                Some(Segment {
                    addresses: start..end,
                    offset,
                    executable: segment.p_flags(LE).contains(elf::PF_X),
                    writable: segment.p_flags(LE).contains(elf::PF_W),
                })
            });
        // A program runs without its section headers, so damaged ones count as none.
        let sections = header.sections(LE, data).unwrap_or_default();
        // A file with no segments, such as precompiled WebAssembly, is mapped as it lies.
        let unlinked = sections.iter().filter(|_| segments.is_empty()).filter_map(|section| {
            let (offset, size) = section.file_range(LE)?;
            let end = offset.checked_add(size).filter(|&end| end <= data.len() as u64)?;
            let executable = section.sh_flags(LE).contains(elf::SHF_EXECINSTR)
                || sections.section_name(LE, section) == Ok(b".text");
            Some(Segment { addresses: offset..end, offset, executable, writable: false })
        });
        let layout = Layout(loaded.chain(unlinked).take(MAX_SEGMENTS).collect());
        Ok(Self { data, layout, header, segments, sections })
    }

    pub fn machine(&self) -> elf::Machine {
        self.header.e_machine(LE)
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry(LE)
    }

    pub fn has_sections(&self) -> bool {
        !self.sections.is_empty()
    }

    /// Whether anything follows the section headers, with which a linker ends a file.
    pub fn has_appendix(&self) -> bool {
        let bytes = self.sections.len() as u64 * u64::from(self.header.e_shentsize(LE));
        self.header.e_shoff(LE).saturating_add(bytes) < self.data.len() as u64
    }

    /// The addresses of a section that is loaded.
    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        let start =
            if self.segments.is_empty() { section.sh_offset(LE) } else { section.sh_addr(LE) };
        Some(start..start.checked_add(section.sh_size(LE))?)
    }

    /// The address of `.eh_frame_hdr`.
    pub fn eh_frame_header(&self) -> Option<u64> {
        Some(self.segment(elf::PT_GNU_EH_FRAME)?.p_vaddr(LE))
    }

    /// The section `.debug_NAME`, in whichever way it is compressed.
    pub fn debug_section(&self, name: &str) -> Option<CompressedData<'a>> {
        let Some(section) = self.section(&format!(".debug_{name}")) else {
            let section = self.section(&format!(".zdebug_{name}"))?;
            let bytes = section.data(LE, self.data).ok()?;
            let (size, data) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return Some(CompressedData {
                format: CompressionFormat::Zlib,
                data,
                uncompressed_size: u64::from_be_bytes(*size),
            });
        };
        let bytes = section.data(LE, self.data).ok()?;
        let Some((header, ..)) = section.compression(LE, self.data).ok()? else {
            return Some(CompressedData::none(bytes));
        };
        Some(CompressedData {
            format: match header.ch_type(LE) {
                elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                _ => return None,
            },
            data: bytes.get(size_of_val(header)..)?,
            uncompressed_size: header.ch_size(LE),
        })
    }

    /// The pointers that the dynamic linker fills in: where each is, and what it points to.
    pub fn relocated_pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.relocations()
            .unwrap_or_default()
            .iter()
            .filter(|relocation| relocation.r_sym(LE, false) == 0)
            .map(|relocation| {
                let target = relocation.r_addend.get(LE).cast_unsigned();
                (relocation.r_offset.get(LE), target)
            })
    }

    fn relocations(&self) -> Option<&'a [Rela64<LE>]> {
        let dynamic = self.segment(elf::PT_DYNAMIC)?;
        let entries = dynamic.dynamic(LE, self.data).ok()??;
        let value = |tag| {
            let entry = entries.iter().find(|entry| entry.d_tag.get(LE) == tag)?;
            Some(entry.d_val.get(LE))
        };
        let bytes = self.layout.bytes_from(self.data, value(elf::DT_RELA)?);
        object::slice_from_all_bytes(bytes.get(..value(elf::DT_RELASZ)? as usize)?).ok()
    }

    fn segment(&self, kind: elf::ProgramType) -> Option<&'a ProgramHeader64<LE>> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        Some(self.sections.section_by_name(LE, name.as_bytes())?.1)
    }
}
