//! A code object, as the sampler described it. Every byte of it is the workload's to choose.

use cairn_ebpf::interpreted::CodeId;
use cairn_ebpf::python::{CODE_MARK, CodeRecord, TEXT_BYTES, Text};
use cairn_profile::{Line, Round};

use super::lines;

#[derive(Debug)]
pub struct Code {
    pub id: CodeId,
    pub round: Round,
    name: Option<String>,
    file: Option<String>,
    minor_version: u32,
    first_line: u32,
    line_table: Box<[u8]>,
}

impl Code {
    /// `None` for any other record of the stack ring.
    pub fn from_stack_ring(record: &[u8]) -> Option<Self> {
        record.strip_prefix(&CODE_MARK.to_ne_bytes())?;
        let (head, line_table) = record.split_at_checked(size_of::<CodeRecord>())?;
        let head: CodeRecord = bytemuck::pod_read_unaligned(head);
        Some(Self {
            id: head.id,
            round: Round(head.round),
            name: decode(&head.name),
            file: decode(&head.file),
            minor_version: head.minor_version,
            first_line: head.first_line as u32,
            line_table: line_table.into(),
        })
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let texts = [&self.name, &self.file].into_iter().flatten().map(String::len);
        size_of::<Self>() + texts.sum::<usize>() + self.line_table.len()
    }

    /// From 3.13, the interpreter calls `__init__` through a frame that tracebacks leave out.
    pub fn is_trampoline(&self) -> bool {
        self.name.as_deref() == Some("__init__") && self.file == self.name
    }

    /// `None` if its name could not be read.
    pub fn line(&self, position: Option<u32>) -> Option<Line> {
        let find = |at| lines::find(self.minor_version, &self.line_table, self.first_line, at);
        Some(Line {
            function: self.name.clone()?,
            file: self.file.clone(),
            line: position.and_then(find),
        })
    }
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
