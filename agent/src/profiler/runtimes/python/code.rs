//! A code object, as the sampler described it. Every byte of it is the workload's to choose.

use cairn_ebpf::runtimes::python::{CodeRecord, TEXT_BYTES, Text};
use cairn_profile::Line;

use super::lines;

/// `None` if its name could not be read.
pub fn line(description: &[u8], position: Option<u32>) -> Option<Line> {
    let (record, table) = description.split_at_checked(size_of::<CodeRecord>())?;
    let CodeRecord { minor_version, first_line, name, file } = bytemuck::pod_read_unaligned(record);
    Some(Line {
        file: decode(&file),
        line: position.and_then(|at| lines::find(minor_version, table, first_line, at)),
        start_line: Some(first_line),
        ..Line::function(decode(&name)?)
    })
}

fn decode(text: &Text) -> Option<String> {
    let (bytes, width) = (text.bytes as usize, text.width as usize);
    let known = &bytemuck::bytes_of(&text.words)[..bytes.min(TEXT_BYTES)];
    let character = |unit: &[u8]| {
        let code = unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
        char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let ellipsis = (bytes > TEXT_BYTES).then_some('…');
    (matches!(width, 1 | 2 | 4) && bytes > 0)
        .then(|| known.chunks_exact(width).map(character).chain(ellipsis).collect())
}
