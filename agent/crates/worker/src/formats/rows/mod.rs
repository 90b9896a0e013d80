//! Compiles a file's unwind information into rows, a chunk at a time.

mod aarch64;
mod architecture;
mod cfi;
pub mod fuzz;
mod spans;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;
use std::sync::OnceLock;

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::FileOffset;

use self::architecture::Architecture;
use self::cfi::{DebugFrame, EhFrame};
use self::spans::{ChunkBuilder, Spans};
use super::assembly::PeFile;
pub use super::elf::ParseError;
use super::elf::{Elf, Layout, Segment};
use super::go::GoTable;
use crate::chunk::{Chunk, ChunkIndex};

#[cfg(target_arch = "aarch64")]
type Native = aarch64::Aarch64;
#[cfg(target_arch = "x86_64")]
type Native = x86_64::X86_64;

/// How far beyond a chunk its undescribed code is followed.
const INFERENCE_MARGIN: u64 = 8 << 10;

/// A chunk of an assembly, or of a bundle's assemblies in order, each with where it starts. Their smallest
/// precompiled methods have no frame pointer.
pub fn assembly_chunk<'a>(
    assemblies: impl IntoIterator<Item = (FileOffset, &'a [u8])>,
    index: ChunkIndex,
) -> Option<Chunk> {
    const MAX_FUNCTION_BYTES: usize = 256 << 10;
    const MAX_ASSEMBLIES: usize = 64;
    let mut chunk = ChunkBuilder::new(index);
    for (FileOffset(base), data) in assemblies.into_iter().take(MAX_ASSEMBLIES) {
        let within = |offset: FileOffset| FileOffset(offset.0.saturating_sub(base));
        let wanted = within(index.offsets().start)..within(index.offsets().end);
        let (file, mut done) = (PeFile::parse(data)?, FileOffset(0));
        for Range { start, end } in
            file.functions_from(wanted.start).take(1 << 14).take_while(|it| it.start < wanted.end)
        {
            let code = data
                .get(start.0 as usize..end.0 as usize)
                .filter(|it| it.len() <= MAX_FUNCTION_BYTES);
            let Some(code) = code.filter(|_| start >= done && end > wanted.start) else { continue };
            let mut spans = Spans::new(start.max(wanted.start).0..end.min(wanted.end).0);
            Native::infer(code, start.0, 0, &mut spans);
            spans.starts().for_each(|(offset, rule)| chunk.push(FileOffset(base + offset), rule));
            chunk.push(FileOffset(base + end.0), Rule::FramePointer);
            done = end;
        }
    }
    Some(chunk.finish())
}

/// An index of a file's unwind information. Each method takes the bytes that `parse` was given.
pub struct RowSource {
    layout: Layout,
    entry: u64,
    go: Option<GoTable>,
    eh_frame: Option<EhFrame>,
    debug_frame: OnceLock<Option<DebugFrame>>,
    /// That of the debug file.
    separate_debug_frame: OnceLock<DebugFrame>,
}

impl RowSource {
    pub fn parse(data: &[u8]) -> Result<Self, ParseError> {
        Self::parse_for::<Native>(data)
    }

    fn parse_for<A: Architecture>(data: &[u8]) -> Result<Self, ParseError> {
        let elf = Elf::parse(data)?;
        if elf.machine() != A::MACHINE {
            return Err(ParseError::Foreign);
        }
        Ok(Self {
            entry: elf.entry(),
            go: GoTable::find(&elf),
            eh_frame: EhFrame::find(&elf),
            debug_frame: OnceLock::new(),
            separate_debug_frame: OnceLock::new(),
            layout: elf.layout,
        })
    }

    /// Stripping moves `.debug_frame` to the debug file, and some programs have no other rules.
    pub fn add_debug_file(&self, data: &[u8]) {
        let elf = Elf::parse(data).ok().filter(|_| self.go.is_none());
        if let Some(debug_frame) = elf.and_then(|elf| DebugFrame::load(&elf, &self.layout)) {
            self.separate_debug_frame.get_or_init(|| debug_frame);
        }
    }

    pub fn holds_code(&self, offset: FileOffset) -> bool {
        self.layout.code_address(offset).is_some()
    }

    pub fn has_code_from(&self, offset: FileOffset) -> bool {
        self.layout.code().any(|segment| segment.offset_of(segment.addresses.end) > offset)
    }

    pub fn chunk(&self, data: &[u8], index: ChunkIndex) -> Chunk {
        Self::chunk_of([(FileOffset(0), self, data)], index)
    }

    /// A chunk of an archive, from its members in order, each with where it starts and its bytes.
    pub fn chunk_of<'a>(
        members: impl IntoIterator<Item = (FileOffset, &'a Self, &'a [u8])>,
        index: ChunkIndex,
    ) -> Chunk {
        let mut chunk = ChunkBuilder::new(index);
        for (FileOffset(start), source, data) in members {
            let within = |offset: FileOffset| FileOffset(offset.0.saturating_sub(start));
            let offsets = within(index.offsets().start)..within(index.offsets().end);
            let mut segments: Vec<_> = source.layout.code().collect();
            segments.sort_by_key(|segment| segment.offset);
            for segment in segments {
                let wanted = segment.addresses_of(&offsets);
                if wanted.is_empty() {
                    continue;
                }
                let offset_of = |address| FileOffset(start + segment.offset_of(address).0);
                for (address, rule) in source.rules::<Native>(data, segment, wanted).starts() {
                    chunk.push(offset_of(address), rule);
                }
                chunk.push(offset_of(segment.addresses.end), Rule::FramePointer);
            }
        }
        chunk.finish()
    }

    /// The start of the function that holds `offset`, where the unwind information gives one.
    pub fn function_start(&self, data: &[u8], offset: FileOffset) -> Option<FileOffset> {
        let address = self.layout.code_address(offset)?;
        let go = self.go.as_ref();
        let start = go
            .and_then(|go| Some(go.function_at(data, address)?.addresses.start))
            .or_else(|| self.eh_frame.as_ref()?.function_start(data, address))
            .or_else(|| self.debug_frame(data)?.function_start(address))?;
        self.layout.offset_of(start)
    }

    fn rules<A: Architecture>(
        &self,
        data: &[u8],
        segment: &Segment,
        wanted: Range<u64>,
    ) -> Spans<A::Rule> {
        let mut spans = self.described::<A>(data, segment, wanted.clone());
        spans.fill_gaps(|gap, spans| {
            if gap.start != wanted.start && A::is_padding(segment.bytes(data, &gap)) {
                return;
            }
            let code = if gap.start == wanted.start || gap.end == wanted.end {
                self.widen::<A>(data, segment, gap)
            } else {
                gap
            };
            A::infer(segment.bytes(data, &code), code.start, self.entry, spans);
        });
        // Go's signal handler fakes calls from any instruction.
        if self.go.is_none() {
            A::allow_for_coroutines(&mut spans, |addresses| segment.bytes(data, &addresses));
        }
        spans
    }

    /// The rules that the file states, from the best source that has any for each address.
    fn described<A: Architecture>(
        &self,
        data: &[u8],
        segment: &Segment,
        wanted: Range<u64>,
    ) -> Spans<A::Rule> {
        let mut spans = Spans::new(wanted);
        if let Some(go) = &self.go {
            spans.fill_gaps(|gap, spans| {
                // A signal's trampoline also claims the byte before it.
                for function in go.functions(data, gap.start..gap.end + 1) {
                    let code = segment.bytes(data, &function.addresses);
                    A::describe_go(&function, code, spans);
                }
            });
        }
        if let Some(eh_frame) = &self.eh_frame {
            spans.fill_gaps(|gap, spans| eh_frame.describe::<A>(data, gap, spans));
        }
        spans.fill_gaps(|gap, spans| {
            if !A::is_padding(segment.bytes(data, &gap))
                && let Some(debug_frame) = self.debug_frame(data)
            {
                debug_frame.describe::<A>(gap, spans);
            }
        });
        spans
    }

    /// Extends a gap that the edge of a chunk may have cut.
    fn widen<A: Architecture>(
        &self,
        data: &[u8],
        segment: &Segment,
        gap: Range<u64>,
    ) -> Range<u64> {
        let start = gap.start.saturating_sub(INFERENCE_MARGIN);
        let end = gap.end + INFERENCE_MARGIN;
        let around = start.max(segment.addresses.start)..end.min(segment.addresses.end);
        let wider = self.described::<A>(data, segment, around).gaps();
        wider.into_iter().find(|wider| wider.contains(&gap.start)).unwrap_or(gap)
    }

    /// That of a Go binary is large, and adds nothing to its other tables.
    fn debug_frame(&self, data: &[u8]) -> Option<&DebugFrame> {
        let load = || match self.go {
            Some(_) => None,
            None => DebugFrame::load(&Elf::parse(data).ok()?, &self.layout),
        };
        self.separate_debug_frame.get().or_else(|| self.debug_frame.get_or_init(load).as_ref())
    }
}
