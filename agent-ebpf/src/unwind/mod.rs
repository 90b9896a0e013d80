//! Unwinding, written once: the sampler runs it on live stacks and the agent on copied ones.

mod tables;
mod truncation;
mod x86_64;

pub use tables::{
    CHUNK_BYTES, Cell, ChunkKey, ChunkPlace, HOT_RANGES, HotRange, HotRanges, ROWS_PER_CELL, Row,
};
pub use truncation::Truncation;
pub use x86_64::*;
