//! Gets a chunk of unwind rows from a parser.

use cairn_ebpf::unwind::Rule;
use cairn_worker::chunk::{Chunk, ChunkIndex};
use cairn_worker::protocol::{Request, Rows};

use super::File;
use super::content::Feature;
use super::process::Failure;
use super::reader::Reader;
use super::scope::Purpose;
use super::verify::is_memfd;

pub fn fetch(reader: &mut Reader, file: &File, index: ChunkIndex) -> Option<Chunk> {
    let content = &file.0.content;
    // A JIT's file changes all the time, and is not looked at twice.
    if file.is_known_to_be_raw_code() {
        return Some(Chunk::uniform(Rule::FramePointer));
    }
    if !content.has(Feature::Rows) {
        return None;
    }
    let is_new = content.summary().is_none();
    let check = |rows: Option<Rows>| match rows {
        Some(rows) => rows.into_chunk().map(Some),
        None => Some(None),
    };
    let chunk = reader.with(file, Purpose::Rows, |reader, key| {
        reader.ask(&Request::Rows(key, index), check).map_err(|failure| (Feature::Rows, failure))
    });
    if is_new && matches!(chunk, Err((_, Failure::Changed))) && is_memfd(&file.0.origin.path) {
        return Some(Chunk::uniform(Rule::FramePointer));
    }
    let chunk = chunk.ok()?;
    if chunk.is_none() {
        content.mark_damaged(&reader.shared.metrics);
    }
    chunk
}
