mod aarch64;
mod readelf;
mod stepped;
mod tracee;

use std::collections::HashMap;
use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::formats::fixtures::{Program, damage_part, edits, section_range, seeded};

/// A file whose chunks are compiled as they are needed.
struct File {
    data: Vec<u8>,
    source: RowSource,
    chunks: HashMap<ChunkIndex, Chunk>,
}

impl File {
    fn new(data: Vec<u8>) -> Self {
        Self { source: RowSource::parse(&data).unwrap(), data, chunks: HashMap::new() }
    }

    fn rule(&mut self, offset: FileOffset) -> Rule {
        let index = ChunkIndex::containing(offset);
        let chunk =
            (self.chunks.entry(index)).or_insert_with(|| self.source.chunk(&self.data, index));
        let distance = offset.0 - index.offsets().start.0;
        let after = (chunk.rows()).partition_point(|row| u64::from(row.start) <= distance);
        chunk.rules()[usize::from(chunk.rows()[after - 1].rule)].unpack()
    }

    fn rule_at(&mut self, address: u64) -> Rule {
        self.rule(self.source.layout.offset_of(address).unwrap())
    }
}

#[test]
fn other_files_are_told_apart() {
    let parse = |data: &[u8]| RowSource::parse(data).err().unwrap();
    assert!(matches!(parse(b""), ParseError::NotElf));
    assert!(matches!(parse(b"#!/bin/sh\n"), ParseError::NotElf));
    assert!(matches!(parse(b"\x7fELF\x02\x01"), ParseError::Damaged(_)));
    assert!(matches!(parse(b"\x7fELF\x01\x01"), ParseError::Foreign));
    let mut arm = Program::c("gcc").bytes();
    arm[18] = 183;
    assert!(matches!(parse(&arm), ParseError::Foreign));
}

#[test]
fn a_chunk_has_no_row_or_rule_twice() {
    let file = File::new(std::fs::read(readelf::library("libc.so.6")).unwrap());
    let chunk = file.source.chunk(&file.data, ChunkIndex(10));
    assert!(chunk.rows().len() > 100);
    assert!(chunk.rows().windows(2).all(|it| it[0].rule != it[1].rule));
    let rules = chunk.rules();
    assert!((1..rules.len()).all(|at| !rules[..at].contains(&rules[at])));
}

#[test]
fn what_is_not_code_is_walked_by_frame_pointer() {
    let mut file = File::new(Program::c("gcc").bytes());
    for offset in [0, file.data.len() as u64 - 1, 1 << 40] {
        assert_eq!(file.rule(FileOffset(offset)), Rule::FramePointer);
        assert_eq!(file.source.function_start(&file.data, FileOffset(offset)), None);
    }
}

/// Programs, each with a part of it that the parsers read.
static PARTS: LazyLock<Vec<(Vec<u8>, Range<usize>)>> = LazyLock::new(|| {
    let plain = Program::c("gcc").bytes();
    let unindexed = Program::c("gcc -Wl,--no-eh-frame-hdr").bytes();
    let debug = Program::c("gcc -g -fno-asynchronous-unwind-tables").bytes();
    let compressed = Program::c("gcc -g -gz -fno-asynchronous-unwind-tables").bytes();
    let section = |file: &Vec<u8>, name| (file.clone(), section_range(file, name));
    vec![
        (plain.clone(), 16..800),
        (debug.clone(), debug.len() - 2400..debug.len()),
        section(&plain, ".eh_frame_hdr"),
        section(&plain, ".eh_frame"),
        section(&plain, ".plt"),
        section(&unindexed, ".eh_frame"),
        section(&debug, ".debug_frame"),
        section(&compressed, ".debug_frame"),
    ]
});

fn assert_compiles(data: &[u8]) {
    let Ok(source) = RowSource::parse(data) else {
        return;
    };
    let chunk = source.chunk(data, ChunkIndex(0));
    assert_ne!(chunk, Chunk::uniform(Rule::Unreadable));
    for offset in (0x1000..0x1600).step_by(64) {
        source.function_start(data, FileOffset(offset));
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn damaged_files_give_valid_chunks(part in 0..PARTS.len(), edits in edits()) {
        let (file, part) = &PARTS[part];
        assert_compiles(&damage_part(file, part, &edits));
    }

    #[test]
    fn truncated_files_give_valid_chunks(part in 0..PARTS.len(), len: prop::sample::Index) {
        let (file, _) = &PARTS[part];
        assert_compiles(&file[..len.index(file.len())]);
    }

    #[test]
    fn any_bytes_as_code_get_rules_throughout(code in prop::collection::vec(any::<u8>(), 0..512)) {
        let mut spans = Spans::new(0..code.len() as u64);
        Native::infer(&code, 0, 0, &mut spans);
        prop_assert_eq!(spans.gaps(), []);
    }
}
