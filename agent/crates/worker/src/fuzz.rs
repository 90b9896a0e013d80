//! Entry points for fuzzing. None may panic, whatever the bytes.

use std::fs::File;
use std::io::Write;

use cairn_profile::Probe;
use cairn_profile::units::FileOffset;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::chunk::ChunkIndex;
use crate::formats::assembly::{Assembly, Bundle, PeFile, place_in_method};
use crate::formats::go::GoTable;
pub use crate::formats::rows::fuzz as code;
use crate::image::Image;
use crate::protocol::Wanted;
use crate::symbolizer::Symbolizer;
use crate::text;

pub fn go(bytes: &[u8]) {
    let offsets = (0..64).map(|part| FileOffset(bytes.len() as u64 * part / 64));
    if let Some(table) = GoTable::parse(bytes) {
        offsets.for_each(|offset| _ = table.lines(bytes, offset));
    }
}

/// Takes the bytes for an assembly, for its PDB, and for a bundle's manifest.
pub fn assembly(bytes: &[u8]) {
    let assembly = Assembly::default();
    PeFile::parse(bytes).map(|file| file.is_described_by(bytes));
    crate::formats::rows::assembly_chunk([(FileOffset(0), bytes)], ChunkIndex(0));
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
            crate::formats::rows::assembly_chunk(
                bundle.assemblies_in(bytes, index.offsets()),
                index,
            );
        }
    }
}

/// Does what a parser does with a file.
pub fn elf(bytes: &[u8]) {
    let Some(image) = copy(bytes) else { return };
    let offsets = Vec::from_iter((0..32).map(|part| FileOffset(bytes.len() as u64 * part / 32)));
    if let Some(rows) = image.rows() {
        offsets.iter().step_by(4).for_each(|&at| _ = rows.chunk(bytes, ChunkIndex::containing(at)));
    }
    crate::formats::publishers::find(bytes);
    let mut symbolizer = Symbolizer::new(image);
    let function = Probe::Function { path: "".into(), symbol: "main+4".into() };
    let usdt = Probe::Usdt { path: "".into(), provider: "a".into(), name: "b".into() };
    for wanted in [Wanted::Allocators, Wanted::Probe(function), Wanted::Probe(usdt)] {
        let _ = symbolizer.probe_sites(&wanted);
    }
    let _ = symbolizer.name(&offsets, true, |_| true);
    text::function(&String::from_utf8_lossy(bytes));
}

pub(crate) fn copy(bytes: &[u8]) -> Option<Image> {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).and_then(|()| Image::map(file.into())).ok()
}
