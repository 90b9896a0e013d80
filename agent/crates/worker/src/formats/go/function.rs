//! One function's record (the runtime's `_func`) and the tables that it points to.

use std::ffi::CStr;
use std::ops::Range;

use cairn_profile::Line;

use super::{GoTable, Version, u32_at};

/// Offsets in the record.
const NAME: usize = 4;
const DEPTHS: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const EXTRA_TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// From Go 1.20 on.
const START_LINE: usize = 36;

/// Flags.
const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

/// Which of a function's extra tables numbers its inlined calls, and which of its data lists them.
const INLINED_CALL_TABLE: usize = 2;
const INLINED_CALL_DATA: usize = 3;

const MAX_INLINE_DEPTH: usize = 128;
const MAX_NAME_BYTES: usize = 16 << 10;

pub struct Function<'a> {
    /// Its code and the padding after it.
    pub addresses: Range<u64>,
    table: &'a GoTable,
    data: &'a [u8],
    record: &'a [u8],
}

struct InlinedCall<'a> {
    callee: &'a [u8],
    start_line: Option<u32>,
    /// An instruction that has the file and line of the call.
    site: u64,
}

impl<'a> Function<'a> {
    pub(super) fn new(
        table: &'a GoTable,
        data: &'a [u8],
        record: &'a [u8],
        addresses: Range<u64>,
    ) -> Self {
        Self { addresses, table, data, record }
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.name_at(u32_at(self.record, NAME)?)
    }

    /// Whether the runtime ends its tracebacks here.
    pub fn is_top_frame(&self) -> bool {
        self.flags() & TOP_FRAME != 0
    }

    /// Whether it sets the stack pointer in a way that `stack_depths` does not follow.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flags() & WRITES_STACK_POINTER != 0
    }

    /// How many bytes the function has put on the stack, for each run of its instructions.
    pub fn stack_depths(&self) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.runs(DEPTHS)
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.value(DEPTHS, address).is_some()
    }

    pub(super) fn is_signal_return(&self) -> bool {
        self.name().is_some_and(|name| name.starts_with(b"runtime.sigreturn"))
    }

    pub(super) fn lines(&self, address: u64) -> Option<Vec<Line>> {
        let name = self.name()?;
        // Where an inlined call cannot be read, the line may be one of another function.
        let bare = || vec![Line::function(String::from_utf8_lossy(name))];
        Some(self.inlined_lines(name, address).unwrap_or_else(bare))
    }

    /// Whether its first inlined call makes sense if function data starts at `base`. `None` if
    /// the function has no such call.
    pub(super) fn has_inlined_calls_at(&self, base: u64) -> Option<bool> {
        self.inlined_calls_offset()?;
        Some(self.inlined_call(base, 0).is_some())
    }

    fn inlined_lines(&self, name: &[u8], mut address: u64) -> Option<Vec<Line>> {
        let mut lines = Vec::new();
        while lines.len() < MAX_INLINE_DEPTH {
            let Some(number) = self.inlined_call_number(address) else {
                lines.push(self.line(name, self.start_line(self.record, START_LINE), address));
                return Some(lines);
            };
            let call = self.inlined_call(self.table.function_data?, number)?;
            lines.push(self.line(call.callee, call.start_line, address));
            address = call.site;
        }
        None
    }

    fn start_line(&self, record: &[u8], field: usize) -> Option<u32> {
        let line = u32_at(record, field).filter(|line| line.cast_signed() > 0);
        line.filter(|_| self.table.header.version == Version::Go120)
    }

    fn line(&self, function: &[u8], start_line: Option<u32>, address: u64) -> Line {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Line {
            function: text(function),
            file: self.file(address).map(text),
            line: self.value(LINES, address).filter(|&line| line > 0),
            start_line,
            declared_in: None,
        }
    }

    fn file(&self, address: u64) -> Option<&'a [u8]> {
        let header = &self.table.header;
        let number = u32_at(self.record, UNIT)? as usize + self.value(FILES, address)? as usize;
        let offset = u32_at(self.data, header.units + 4 * number)?;
        string(self.data.get(header.files..header.values)?, offset)
    }

    fn name_at(&self, offset: u32) -> Option<&'a [u8]> {
        let header = &self.table.header;
        string(self.data.get(header.names..header.units)?, offset)
    }

    fn inlined_call_number(&self, address: u64) -> Option<u32> {
        if u32_at(self.record, EXTRA_TABLE_COUNT)? as usize <= INLINED_CALL_TABLE {
            return None;
        }
        self.value(self.fixed_len() + 4 * INLINED_CALL_TABLE, address)
    }

    fn inlined_calls_offset(&self) -> Option<u32> {
        if usize::from(*self.record.get(self.fixed_len() - 1)?) <= INLINED_CALL_DATA {
            return None;
        }
        let field = u32_at(self.record, EXTRA_TABLE_COUNT)? as usize + INLINED_CALL_DATA;
        u32_at(self.record, self.fixed_len() + 4 * field).filter(|&offset| offset != u32::MAX)
    }

    fn inlined_call(&self, base: u64, number: u32) -> Option<InlinedCall<'a>> {
        let (size, name) = match self.table.header.version {
            Version::Go118 => (20, 12),
            Version::Go120 => (16, 4),
        };
        let address = base.checked_add(self.inlined_calls_offset()?.into())?;
        let calls = self.table.layout.bytes_from(self.data, address);
        let call = calls.get(number as usize * size..)?;
        let callee = self.name_at(u32_at(call, name).filter(|&offset| offset > 0)?)?;
        let site = self.addresses.start + u64::from(u32_at(call, name + 4)?);
        let start_line = self.start_line(call, name + 8);
        (site < self.addresses.end).then_some(InlinedCall { callee, start_line, site })
    }

    /// The length of the record before its lists of extra tables and data.
    fn fixed_len(&self) -> usize {
        match self.table.header.version {
            Version::Go118 => 40,
            Version::Go120 => 44,
        }
    }

    fn flags(&self) -> u8 {
        self.record.get(self.fixed_len() - 3).copied().unwrap_or(0)
    }

    /// The value at `address` in the table that `field` points to, unless it is negative.
    fn value(&self, field: usize, address: u64) -> Option<u32> {
        let (_, value) = self.runs(field).find(|(run, _)| run.contains(&address))?;
        value.try_into().ok()
    }

    /// A table is pairs of varints: a zigzag change of value, and how far that value holds.
    fn runs(&self, field: usize) -> impl Iterator<Item = (Range<u64>, i32)> {
        let header = &self.table.header;
        let mut bytes = u32_at(self.record, field)
            .filter(|&offset| offset != 0)
            .and_then(|offset| self.data.get(header.values + offset as usize..))
            .unwrap_or_default();
        let Range { start, end } = self.addresses;
        let (mut address, mut value) = (start, -1_i32);
        std::iter::from_fn(move || {
            let change = varint(&mut bytes).filter(|&change| change != 0 || address == start)?;
            value = value.wrapping_add(((change >> 1) ^ (change & 1).wrapping_neg()).cast_signed());
            let len = u64::from(varint(&mut bytes)?) * u64::from(header.quantum);
            let run = address..end.min(address + len);
            address = run.end;
            (!run.is_empty()).then_some((run, value))
        })
    }
}

/// The string that starts at `offset`. An offset into the middle of one is damage.
fn string(table: &[u8], offset: u32) -> Option<&[u8]> {
    let (before, bytes) = table.split_at_checked(offset as usize)?;
    let bytes = bytes.get(..MAX_NAME_BYTES).unwrap_or(bytes);
    let text = CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    (before.last().is_none_or(|&byte| byte == 0) && !text.is_empty()).then_some(text)
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
