//! Compiles a file's unwind information into rows, a chunk at a time.

use cairn_ebpf::unwind::Rule;

use crate::units::FileOffset;
use crate::unwind::chunk::{Chunk, ChunkIndex};

/// Why a file has no rows.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("not an ELF file")]
    NotElf,
    #[error("an ELF file for another architecture")]
    Foreign,
    #[error("damaged ELF headers: {0}")]
    Damaged(#[from] object::Error),
}

/// An index of a file's unwind information. Each method takes the bytes that `parse` was given.
pub struct RowSource {}

impl RowSource {
    pub fn parse(data: &[u8]) -> Result<Self, ParseError> {
        data.starts_with(b"\x7fELF")
            .then_some(Self {})
            .ok_or(ParseError::NotElf)
    }

    pub fn chunk(&self, _data: &[u8], _index: ChunkIndex) -> Chunk {
        Chunk::uniform(Rule::FramePointer)
    }

    /// The start of the function that holds `offset`, where the unwind information gives one.
    pub fn function_start(&self, _data: &[u8], _offset: FileOffset) -> Option<FileOffset> {
        None
    }
}
