//! Identifies a code object by what it says now, so that one which is freed lends nothing to the
//! next at its address.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::python::{
    CodeRecord, ID, Interpreter, LINE_TABLE_BYTES, Layout, TEXT_BYTES, Text,
};
use cairn_ebpf::runtimes::{CodeId, DESCRIPTION_MARK, DescriptionHeader};
use cairn_ebpf::sampling::mix;

use crate::helpers::{copy_from_user, read_user, repeat};
use crate::object::Object;
use crate::runtimes::describe;

/// `ob_type` and `ob_size`, which the stable ABI fixes.
const TYPE: u16 = 8;
const SIZE: u16 = 16;

// Of a string's `state`.
const IS_COMPACT: u64 = 1 << 5;
const IS_ASCII: u64 = 1 << 6;

/// Records are sent straight from `header`, `record` and `lines`.
#[repr(C)]
pub struct Reader {
    /// The objects that `record` is of. Within one sample they cannot change.
    code: u64,
    file: u64,
    header: DescriptionHeader,
    record: CodeRecord,
    lines: [u64; LINE_TABLE_BYTES / 8],
}

impl Reader {
    #[inline(always)]
    pub fn begin(&mut self, python: &Interpreter, round: u64) {
        (self.code, self.file) = (1, 1);
        (self.header.mark, self.header.runtime) = (DESCRIPTION_MARK, ID);
        self.record.minor_version = python.minor_version.into();
        self.header.round = round;
    }

    /// [`CodeId::NONE`] if there is no code object at `address`. `code` is room for its copy.
    #[inline(always)]
    pub fn identify(&mut self, python: &Interpreter, code: &mut Object, address: u64) -> CodeId {
        if address == self.code {
            return self.header.id;
        }
        if !code.read(address, python.code_bytes) || code.field(TYPE) != python.code_type {
            return CodeId::NONE;
        }
        let (layout, record) = (&python.layout, &mut self.record);
        let (name, file) = (code.field(layout.code_name), code.field(layout.code_file));
        let lines = code.field(layout.code_lines);
        record.first_line = code.field(layout.code_first_line) as u32;
        let own = mix(mix(mix(address, lines), code.field(SIZE)), record.first_line.into());
        read_text(&mut record.name, layout, code, name);
        if file != self.file {
            read_text(&mut record.file, layout, code, file);
        }
        self.header.id = CodeId::from_hash(mix(mix(own, record.name.hash), record.file.hash));
        (self.code, self.file) = (address, file);
        self.describe(layout, lines);
        self.header.id
    }

    #[inline(always)]
    fn describe(&mut self, layout: &Layout, lines: u64) {
        let table = &mut self.lines;
        let complete = || {
            let mut bytes = read_user(lines.wrapping_add(SIZE.into())).unwrap_or(0);
            if !copy_from_user(table, bytes, lines.wrapping_add(layout.bytes_data.into())) {
                bytes = 0;
            }
            size_of::<CodeRecord>() as u64 + black_box(bytes).min(LINE_TABLE_BYTES as u64)
        };
        // SAFETY: the record and the lines follow the header, and the length is within the two.
        unsafe { describe(&raw mut self.header, 0, complete) };
    }
}

/// `head` is room for a copy of the string's fields.
#[inline(never)]
fn read_text(text: &mut Text, layout: &Layout, head: &mut Object, address: u64) {
    (text.width, text.hash) = (0, 0);
    if !head.read(address, (layout.text_state as u8).wrapping_add(4)) {
        return;
    }
    let state = head.field(layout.text_state);
    let width = state >> 2 & 7;
    let bytes = head.field(layout.text_length).wrapping_mul(width);
    let start = if state & IS_ASCII == 0 { layout.text_wide } else { layout.text_ascii };
    let start = address.wrapping_add(start.into());
    if state & IS_COMPACT == 0 || !copy_from_user(&mut text.words, bytes, start) {
        return;
    }
    (text.width, text.bytes, text.hash) = (width as u32, bytes as u32, mix(bytes, width));
    const WORDS: usize = TEXT_BYTES / 8;
    if bytes < TEXT_BYTES as u64 {
        // What an earlier string left behind this one must not get into the hash.
        text.words[black_box(bytes as usize / 8) % WORDS] &= (1 << (bytes % 8 * 8)) - 1;
    }
    repeat(bytes.min(TEXT_BYTES as u64).div_ceil(8) as u32, |index| {
        text.hash = mix(text.hash, text.words[black_box(index as usize) % WORDS]);
        ControlFlow::Continue(())
    });
}
