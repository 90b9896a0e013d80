//! Entry points for fuzzing. None may panic, whatever the bytes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use cairn_profile::Probe;
use cairn_profile::units::FileOffset;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::archive::{PAGE_BYTES, starts_elf};
use crate::chunk::{Chunk, ChunkIndex};
use crate::formats::assembly::{Assembly, Bundle, PeFile, place_in_method};
use crate::formats::go::GoTable;
use crate::formats::rows;
pub use crate::formats::rows::fuzz::code;
use crate::image::{Detect, Image};
use crate::parser::Opened;
use crate::protocol::{Proof, Published, Rows, Sites, Summary, Symbols, Wanted};
use crate::text;

pub fn go(bytes: &[u8]) {
    let offsets = (0..64).map(|part| FileOffset(bytes.len() as u64 * part / 64));
    if let Some(table) = GoTable::parse(bytes) {
        offsets.for_each(|offset| _ = table.lines(bytes, offset));
        rows::fuzz::tables(bytes);
    }
}

/// Takes the bytes for an assembly, for its PDB, and for a bundle's manifest.
pub fn assembly(bytes: &[u8]) {
    let assembly = Assembly::default();
    PeFile::parse(bytes).map(|file| file.is_described_by(bytes));
    rows::assembly_chunk([(FileOffset(0), bytes)], ChunkIndex(0));
    let bundle = Bundle::from_manifest(bytes);
    let symbols = bytes.windows(4).rposition(|it| it == b"BSJB").map(|at| &bytes[at..]);
    for part in 0..16 {
        assembly.line(bytes, symbols, FileOffset(bytes.len() as u64 * part / 16));
        assembly.line(bytes, symbols, place_in_method(part as u32, Some(4)));
        if let Some(bundle) = &bundle {
            let offset = bytes.len() as u64 * part / 16;
            bundle.line(bytes, FileOffset(offset));
            bundle.line(bytes, place_in_method(1, Some(offset as u32)));
            let index = ChunkIndex::containing(FileOffset(offset));
            rows::assembly_chunk(bundle.assemblies_in(bytes, index.offsets()), index);
        }
    }
}

/// Does what a parser does with a file. If a later page starts another ELF file, that is its debug
/// file, or with no header before it, a member of an archive.
pub fn elf(bytes: &[u8], detect: Detect) {
    let Some(image) = copy(bytes) else { return };
    let second = (1..=bytes.len() as u64 / PAGE_BYTES).find(|&page| starts_elf(&image, page));
    let other = second.and_then(|page| image.member(page * PAGE_BYTES).ok()).map(Rc::new);
    let spread = |parts| (0..parts).map(move |it| FileOffset(bytes.len() as u64 * it / parts));
    let code = spread(1024).filter(|&at| image.holds_code(at)).step_by(3).take(24);
    let offsets = Vec::from_iter(code.chain(spread(16)));

    let mut file = Opened::new(image, detect);
    let attach = |file: &mut Opened, proof| other.iter().any(|it| file.whole.attach(it, proof));
    for proof in [Proof::BuildId, Proof::Checksum, Proof::SupplementId] {
        attach(&mut file, proof);
    }
    let chunks = BTreeSet::from_iter(offsets.iter().map(|&at| ChunkIndex::containing(at)));
    chunks.into_iter().take(8).for_each(|index| _ = file.chunk(index));
    rows::fuzz::tables(bytes);
    crate::formats::publishers::find(bytes);
    let function = Probe::Function { path: "".into(), symbol: "main+4".into() };
    let usdt = Probe::Usdt { path: "".into(), provider: "shop".into(), name: "sold".into() };
    for wanted in [Wanted::Allocators, Wanted::Probe(function), Wanted::Probe(usdt)] {
        let _ = file.whole.probe_sites(&wanted);
    }
    if file.symbols(&offsets, true).needs.is_some() {
        attach(&mut file, Proof::UnitId);
        file.symbols(&offsets, true);
    }
    text::function(&String::from_utf8_lossy(bytes));
}

/// Takes the bytes for each answer of a parser, as the agent checks it.
pub fn answers(bytes: &[u8]) {
    let _ = postcard::from_bytes(bytes).map(|it: Summary| it.is_valid());
    let _ = postcard::from_bytes(bytes).map(|it: Symbols| it.is_valid(bytes.len()));
    let _ = postcard::from_bytes::<(Sites, Published)>(bytes);
    let chunk = postcard::from_bytes(bytes).ok().and_then(Rows::into_chunk);
    chunk.iter().flat_map(Chunk::rules).for_each(|rule| _ = rule.unpack());
}

pub(crate) fn copy(bytes: &[u8]) -> Option<Image> {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).and_then(|()| Image::map(file.into())).ok()
}
