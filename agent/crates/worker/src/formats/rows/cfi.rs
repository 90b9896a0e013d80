//! Finds and runs DWARF call frame information, in `.eh_frame` and in `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrameHdr, FrameDescriptionEntry, LittleEndian, ParsedEhFrameHdr,
    UnwindContext, UnwindOffset, UnwindSection,
};

use super::architecture::{Architecture, Bytes};
use super::spans::Spans;
use crate::formats::elf::{Elf, Layout};

type Cie<'a> = gimli::CommonInformationEntry<Bytes<'a>>;
type Fde<'a> = FrameDescriptionEntry<Bytes<'a>>;

const MAX_DEBUG_FRAME_BYTES: u64 = 64 << 20;
const MAX_INDEXED_FUNCTIONS: usize = 4 << 20;
/// A CIE is run again for each of its functions. Real ones have about 20 bytes.
const MAX_CIE_BYTES: usize = 1024;

/// Where a function starts, and where in the section its FDE is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    function: u64,
    fde: usize,
}

pub struct EhFrame {
    layout: Layout,
    addresses: Range<u64>,
    index: EhFrameIndex,
}

enum EhFrameIndex {
    /// The linker's own, in the `.eh_frame_hdr` at this address.
    Header(u64),
    Built(Vec<Entry>),
}

impl EhFrame {
    pub fn find(elf: &Elf) -> Option<Self> {
        let header = elf.eh_frame_header().and_then(|address| {
            let header = parse_header(elf.layout.bytes_from(elf.data, address), address)?;
            Some((address, header))
        });
        let addresses = match &header {
            Some((_, header)) => header.eh_frame_ptr().direct().ok()?..u64::MAX,
            None => elf.section_addresses(".eh_frame")?,
        };
        let mut eh_frame =
            Self { layout: elf.layout.clone(), addresses, index: EhFrameIndex::Built(Vec::new()) };
        eh_frame.index = match header {
            Some((address, header)) if header.table().is_some() => EhFrameIndex::Header(address),
            _ => {
                let table = eh_frame.table(elf.data)?;
                EhFrameIndex::Built(build_index(&table.section, &table.bases, &elf.layout))
            }
        };
        Some(eh_frame)
    }

    pub fn describe<A: Architecture>(
        &self,
        data: &[u8],
        addresses: Range<u64>,
        spans: &mut Spans<A::Rule>,
    ) {
        if let Some(mut table) = self.table(data) {
            table.section.set_vendor(A::VENDOR);
            table.describe::<A>(addresses, spans);
        }
    }

    pub fn function_start(&self, data: &[u8], address: u64) -> Option<u64> {
        self.table(data)?.function_start(address)
    }

    fn table<'a>(&'a self, data: &'a [u8]) -> Option<Table<'a, gimli::EhFrame<Bytes<'a>>>> {
        let Range { start, end } = self.addresses;
        let bytes = self.layout.bytes_from(data, start);
        let bytes = bytes.get(..(end - start) as usize).unwrap_or(bytes);
        let mut bases = BaseAddresses::default().set_eh_frame(start);
        let index = match self.index {
            EhFrameIndex::Built(ref entries) => Index::Built(entries),
            EhFrameIndex::Header(address) => {
                bases = bases.set_eh_frame_hdr(address);
                let bytes = self.layout.bytes_from(data, address);
                let header = parse_header(bytes, address)?;
                let (stated, _) = header.table()?.iter(&bases).size_hint();
                Index::Header { header, len: stated.min(bytes.len() / 4), eh_frame: start }
            }
        };
        Some(Table { section: gimli::EhFrame::new(bytes, LittleEndian), bases, index })
    }
}

fn parse_header(bytes: &[u8], address: u64) -> Option<ParsedEhFrameHdr<Bytes<'_>>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()
}

pub struct DebugFrame {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl DebugFrame {
    /// `layout` is that of the program, also where `elf` is its debug file.
    pub fn load(elf: &Elf, layout: &Layout) -> Option<Self> {
        let section = elf.debug_section("frame")?;
        if section.uncompressed_size > MAX_DEBUG_FRAME_BYTES {
            return None;
        }
        let bytes = section.decompress().ok()?.into_owned();
        let section = gimli::DebugFrame::new(&bytes, LittleEndian);
        let entries = build_index(&section, &BaseAddresses::default(), layout);
        Some(Self { bytes, entries })
    }

    pub fn describe<A: Architecture>(&self, addresses: Range<u64>, spans: &mut Spans<A::Rule>) {
        let mut table = self.table();
        table.section.set_vendor(A::VENDOR);
        table.describe::<A>(addresses, spans);
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.table().function_start(address)
    }

    fn table(&self) -> Table<'_, gimli::DebugFrame<Bytes<'_>>> {
        Table {
            section: gimli::DebugFrame::new(&self.bytes, LittleEndian),
            bases: BaseAddresses::default(),
            index: Index::Built(&self.entries),
        }
    }
}

/// Indexes the FDEs before the first damaged length. Those of functions that the linker
/// discarded start at zero or outside the code, and are left out.
fn build_index<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    layout: &Layout,
) -> Vec<Entry> {
    let is_code = |address| layout.code().any(|code| code.addresses.contains(&address));
    let mut entries: Vec<_> = section
        .entries(bases)
        .map_while(Result::ok)
        .filter_map(|entry| match entry {
            CieOrFde::Cie(_) => None,
            CieOrFde::Fde(fde) => fde.parse(S::cie_from_offset).ok(),
        })
        .filter(|fde| fde.len() > 0 && fde.initial_address() > 0 && is_code(fde.initial_address()))
        .map(|fde| Entry { function: fde.initial_address(), fde: fde.offset() })
        .take(MAX_INDEXED_FUNCTIONS)
        .collect();
    entries.sort_unstable();
    entries.shrink_to_fit();
    entries
}

/// Entries in the order of their functions.
enum Index<'a> {
    Header { header: ParsedEhFrameHdr<Bytes<'a>>, len: usize, eh_frame: u64 },
    Built(&'a [Entry]),
}

struct Table<'a, S> {
    section: S,
    bases: BaseAddresses,
    index: Index<'a>,
}

impl<'a, S: UnwindSection<Bytes<'a>>> Table<'a, S> {
    fn describe<A: Architecture>(&self, addresses: Range<u64>, spans: &mut Spans<A::Rule>) {
        let (mut context, mut cie) = (None, None);
        let mut described = 0;
        let entries = (self.position(addresses.start)..)
            .map_while(|position| self.entry(position))
            .take_while(|entry| entry.function < addresses.end);
        for entry in entries {
            let Some(fde) = self.fde(entry, &mut cie) else { continue };
            if fde.end_address() > described.max(addresses.start) {
                described = fde.end_address();
                let context = context.get_or_insert_with(UnwindContext::new);
                if self.run::<A>(&fde, context, addresses.end, spans).is_err() {
                    spans.push(fde.initial_address()..described, A::UNSUPPORTED);
                }
            }
        }
    }

    fn run<A: Architecture>(
        &self,
        fde: &Fde<'a>,
        context: &mut UnwindContext<usize>,
        end: u64,
        spans: &mut Spans<A::Rule>,
    ) -> gimli::Result<()> {
        let mut rows = fde.rows(&self.section, &self.bases, context)?;
        while let Some(row) = rows.next_row()?
            && row.start_address() < end
        {
            spans.push(
                row.start_address()..row.end_address().min(fde.end_address()),
                A::translate(row, fde.is_signal_trampoline(), &self.section),
            );
        }
        Ok(())
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        let fde = self.fde(self.entry(self.position(address))?, &mut None)?;
        fde.contains(address).then(|| fde.initial_address())
    }

    /// Neighbours nearly always share their CIE, so `last` keeps it.
    fn fde(&self, entry: Entry, last: &mut Option<Cie<'a>>) -> Option<Fde<'a>> {
        let cie = |section: &S, bases: &BaseAddresses, offset: S::Offset| match last {
            Some(cie) if cie.offset() == UnwindOffset::into(offset) => Ok(cie.clone()),
            _ => Ok(last.insert(section.cie_from_offset(bases, offset)?).clone()),
        };
        self.section
            .fde_from_offset(&self.bases, entry.fde.into(), cie)
            .ok()
            .filter(|fde| fde.initial_address() == entry.function)
            .filter(|fde| fde.cie().entry_len() <= MAX_CIE_BYTES)
    }

    /// The position of the last entry at or before `address`, or else of the first.
    fn position(&self, address: u64) -> usize {
        let len = match self.index {
            Index::Header { len, .. } => len,
            Index::Built(entries) => entries.len(),
        };
        crate::formats::last_at_or_before(len, address, |at| Some(self.entry(at)?.function))
    }

    fn entry(&self, position: usize) -> Option<Entry> {
        match &self.index {
            Index::Built(entries) => entries.get(position).copied(),
            Index::Header { header, eh_frame, .. } => {
                let (function, fde) = header.table()?.iter(&self.bases).nth(position).ok()??;
                Some(Entry {
                    function: function.direct().ok()?,
                    fde: fde.direct().ok()?.wrapping_sub(*eh_frame) as usize,
                })
            }
        }
    }
}
