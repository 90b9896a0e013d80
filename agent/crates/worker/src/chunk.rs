use std::ops::Range;

use cairn_ebpf::unwind::{CHUNK_BYTES, PackedRule, Row, Rule};
use cairn_profile::units::FileOffset;
use serde::{Deserialize, Serialize};

/// Which `CHUNK_BYTES` of a file a chunk covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChunkIndex(pub u32);

impl ChunkIndex {
    pub fn containing(offset: FileOffset) -> Self {
        Self((offset.0 / CHUNK_BYTES) as u32)
    }

    pub fn offsets(self) -> Range<FileOffset> {
        let start = u64::from(self.0) * CHUNK_BYTES;
        FileOffset(start)..FileOffset(start + CHUNK_BYTES)
    }
}

/// The unwind rules for one stretch of a file.
///
/// The first row starts at zero, starts rise strictly and stay below `CHUNK_BYTES`, and each row
/// names one of `rules`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    rows: Vec<Row>,
    rules: Vec<PackedRule>,
}

impl Chunk {
    /// `None` unless the parts are as the type requires.
    pub fn new(rows: Vec<Row>, rules: Vec<PackedRule>) -> Option<Self> {
        let valid = rows.first()?.start == 0
            && u64::from(rows.last()?.start) < CHUNK_BYTES
            && rows.is_sorted_by(|a, b| a.start < b.start)
            && rules.len() <= rows.len()
            && rows.iter().all(|row| usize::from(row.rule) < rules.len());
        valid.then_some(Self { rows, rules })
    }

    /// A chunk with one rule throughout.
    pub fn uniform(rule: Rule) -> Self {
        Self { rows: vec![Row { start: 0, rule: 0 }], rules: vec![rule.pack()] }
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn rules(&self) -> &[PackedRule] {
        &self.rules
    }
}
