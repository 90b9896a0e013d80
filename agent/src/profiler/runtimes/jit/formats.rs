//! The two formats in which JITs describe their code, parsed as their bytes arrive. Pure.

use cairn_profile::units::{Address, AddressRange, Timestamp};

use super::table::{Function, Table};
use super::tidy::tidy;
use super::v8::Coverage;

/// No line or record may be longer.
const MAX_RECORD_BYTES: usize = 16 << 20;

const JITDUMP_MAGIC: u32 = 0x4a69_5444;
/// The header's flag for times that are the processor's ticks.
const ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    PerfMap,
    Jitdump,
}

/// A runtime maps its jitdump as code, so that profilers hear of it.
pub fn is_jitdump(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

#[derive(Debug)]
pub struct Malformed;

pub struct Parser {
    format: Format,
    /// The start of a record whose end has yet to come.
    pending: Vec<u8>,
    /// Once a jitdump's header has been read, whether its clock may be ours.
    has_times: Option<bool>,
    /// When the latest record was written, at the earliest.
    latest: Timestamp,
    pub coverage: Coverage,
}

/// When the bytes at hand were written, and when their process began.
#[derive(Clone, Copy)]
pub struct Dating {
    pub born: Timestamp,
    pub written: (Timestamp, Timestamp),
}

impl Parser {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            pending: Vec::new(),
            has_times: None,
            latest: Timestamp(0),
            coverage: Coverage::default(),
        }
    }

    /// A file that ends inside a record comes from a buffer, which may hold all that came since.
    pub fn is_complete_at(&self, time: Timestamp) -> bool {
        self.pending.is_empty() || time <= self.latest
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.capacity()
    }

    pub fn add(
        &mut self,
        bytes: &[u8],
        dating: Dating,
        table: &mut Table,
    ) -> Result<(), Malformed> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(bytes);
        let mut rest = &pending[..];
        while let Some((record, after)) = self.split(rest)? {
            self.latest = self.latest.max(dating.written.0);
            match self.format {
                Format::PerfMap => {
                    self.coverage.note(record);
                    map_line(record, dating).into_iter().for_each(|it| table.add(it))
                }
                Format::Jitdump => self.dump_record(record, dating, table).ok_or(Malformed)?,
            }
            rest = after;
        }
        self.pending = rest.to_vec();
        if self.pending.len() > MAX_RECORD_BYTES { Err(Malformed) } else { Ok(()) }
    }

    /// The first record and the rest, if the first is whole.
    #[expect(clippy::type_complexity, reason = "two slices")]
    fn split<'a>(&self, bytes: &'a [u8]) -> Result<Option<(&'a [u8], &'a [u8])>, Malformed> {
        let length = match (self.format, self.has_times) {
            (Format::PerfMap, _) => bytes.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
            (_, None) if half(bytes, 0).is_some_and(|it| it != JITDUMP_MAGIC) => {
                return Err(Malformed);
            }
            (_, None) => half(bytes, 8).map(|length| length as usize),
            (_, Some(_)) => half(bytes, 4).map(|length| length as usize),
        };
        Ok(length.and_then(|length| bytes.split_at_checked(length)))
    }

    fn dump_record(&mut self, record: &[u8], dating: Dating, table: &mut Table) -> Option<()> {
        let Some(has_times) = self.has_times else {
            self.has_times = Some(word(record, 32)? & ARCH_TIMESTAMP == 0);
            return Some(());
        };
        let time = Timestamp(word(record, 8)?);
        // Any other time is from another clock.
        let is_ours = has_times && (dating.born..=Timestamp::now()).contains(&time);
        let written = if is_ours { (time, time) } else { dating.written };
        self.latest = self.latest.max(written.0);
        match half(record, 0)? {
            CODE_LOAD => {
                let name = record.get(56..)?.split(|&byte| byte == 0).next()?;
                let range = span(word(record, 32)?, word(record, 40)?);
                table.add(Function { range, written, line: tidy(name).into() });
            }
            CODE_MOVE => {
                let range = span(word(record, 40)?, word(record, 48)?);
                let line = table.latest_in(&span(word(record, 32)?, 1)).map(|old| old.line.clone());
                table.add(Function {
                    range,
                    written,
                    line: line.unwrap_or_else(|| tidy(b"").into()),
                });
            }
            _ => {}
        }
        Some(())
    }
}

/// `START SIZE NAME`, in hexadecimal with or without `0x`.
fn map_line(line: &[u8], dating: Dating) -> Option<Function> {
    let mut words = line.trim_ascii().splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let text = str::from_utf8(words.next()?).ok()?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    };
    let range = span(number()?, number()?);
    Some(Function { range, written: dating.written, line: tidy(words.next()?).into() })
}

fn span(start: u64, length: u64) -> AddressRange {
    Address(start)..Address(start.saturating_add(length))
}

fn half(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let dating = Dating { born: Timestamp(1), written: (Timestamp(5), Timestamp(50)) };
    for format in [Format::PerfMap, Format::Jitdump] {
        let (mut parser, mut table) = (Parser::new(format), Table::default());
        let _ = bytes.chunks(61).try_for_each(|piece| parser.add(piece, dating, &mut table));
        for address in [0, 0x105, u64::MAX] {
            table.find(Address(address), &(Timestamp(40)..Timestamp(60)), Default::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const DATING: Dating = Dating { born: Timestamp(1), written: (Timestamp(1), Timestamp(90)) };

    fn record(kind: u32, time: u64, words: &[u64], tail: &[u8]) -> Vec<u8> {
        let length = (24 + 8 * words.len() + tail.len()) as u32;
        let head = [kind.to_ne_bytes(), length.to_ne_bytes()].concat();
        [&head[..], &time.to_ne_bytes(), &[0; 8], bytemuck::cast_slice(words), tail].concat()
    }

    fn jitdump() -> Vec<u8> {
        let header: [u32; 10] = [JITDUMP_MAGIC, 1, 40, 62, 0, 7, 0, 0, 0, 0];
        let load = record(CODE_LOAD, 10, &[0x100, 0x100, 16, 0], b"first\0code");
        let moved = record(CODE_MOVE, 20, &[0x200, 0x100, 0x200, 16, 0], b"");
        let reused = record(CODE_LOAD, 30, &[0x100, 0x100, 16, 1], b"second\0");
        [bytemuck::cast_slice(&header), &load[..], &record(2, 15, &[], b""), &moved, &reused]
            .concat()
    }

    fn names(format: Format, bytes: &[u8], piece: usize, asked: &[(u64, u64)]) -> Vec<String> {
        let (mut parser, mut table) = (Parser::new(format), Table::default());
        bytes.chunks(piece).for_each(|piece| parser.add(piece, DATING, &mut table).unwrap());
        let name = |&(address, time): &(u64, u64)| {
            let line = table.find(
                Address(address),
                &(Timestamp(time)..Timestamp(time + 1)),
                Default::default(),
            );
            line.map(|it| it.function.line.function.clone()).unwrap_or_default()
        };
        asked.iter().map(name).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn it_does_not_matter_how_the_bytes_arrive(piece in 1..200_usize) {
            let asked = [(0x105, 12), (0x205, 25), (0x105, 35), (0x110, 35)];
            prop_assert_eq!(names(Format::Jitdump, &jitdump(), piece, &asked), ["first", "first", "second", ""]);
            let map = b"100 10 a name\nnonsense\n0x200 0x10 other\r\n300 10 unfinished";
            let asked = [(0x10f, 99), (0x200, 99), (0x300, 99)];
            prop_assert_eq!(names(Format::PerfMap, map, piece, &asked), ["a name", "other", ""]);
        }

        #[test]
        fn damage_gives_an_error_or_a_table(changes in vec((0..250_usize, any::<u8>()), 1..8)) {
            let mut bytes = jitdump();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let mut table = Table::default();
            let _ = Parser::new(Format::Jitdump).add(&bytes, DATING, &mut table);
            table.find(Address(0x105), &(Timestamp(40)..Timestamp(41)), Default::default());
            prop_assert!(table.bytes() < 4096);
        }
    }
}
