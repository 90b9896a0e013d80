//! One of a process's files, and the table that it has given so far.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cairn_profile::Line;
use cairn_profile::units::{Address, Timestamp};
use foldhash::HashMap;

use super::formats::{Dating, Format, Parser};
use super::table::{Entry, Table};
use super::v8;
use crate::profiler::files::{FileFollower, GrowingFile, Growth, Owner, Refusal};
use crate::profiler::model::Vacancy;
use crate::profiler::runtimes::generated::GeneratedFrame;
use crate::profiler::stats::JitFailure;

/// A larger file is not read. A jitdump holds the code too.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// A file that takes longer is then left alone, so that it gets a tenth of the thread at most.
const SLOW_READ: Duration = Duration::from_millis(200);
const REST_FACTOR: u32 = 9;
const MAX_CHECKED: usize = 16_384;

pub struct Source {
    format: Format,
    file: GrowingFile,
    parser: Parser,
    table: Table,
    born: Timestamp,
    /// When all of the file was last known, or that there was none.
    known: Timestamp,
    /// When it last changed, at the earliest.
    changed: Timestamp,
    /// Whether it says nothing of the time after it was written.
    pub is_snapshot: bool,
    written: Timestamp,
    resting_until: Instant,
    failure: Option<JitFailure>,
    /// For an incomplete map, by the table's entries.
    checked: HashMap<u64, v8::Checks>,
}

impl Source {
    pub fn new(format: Format, path: PathBuf, born: Timestamp) -> Self {
        let (file, parser, table) = (GrowingFile::new(path), Parser::new(format), Table::default());
        Self {
            format,
            file,
            parser,
            table,
            born,
            known: born,
            changed: born,
            is_snapshot: false,
            written: born,
            resting_until: Instant::now(),
            failure: None,
            checked: HashMap::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.parser.pending_bytes()
    }

    pub fn trim(&mut self, room: usize) {
        self.table.trim(room);
    }

    /// Reads what is new, into at most `room` bytes in all. Returns a failure the first time.
    pub fn update(
        &mut self,
        owner: &Owner,
        tail: &mut FileFollower,
        room: usize,
    ) -> Option<JitFailure> {
        if matches!(self.failure, Some(JitFailure::Malformed | JitFailure::SharedDirectory)) {
            return None;
        }
        let evicted = self.table.evicted_bytes;
        if evicted > 0 && self.bytes() + evicted <= room / 4 * 3 && self.file.rewind() {
            // There is room again for all that the file says.
            (self.table, self.known, self.changed) = (Table::default(), self.born, self.born);
            self.checked.clear();
        }
        if Instant::now() < self.resting_until && !owner.has_ended() {
            return None;
        }
        let (began, mut since, mut fault) = (Timestamp::now(), self.known, None);
        let outcome = tail.read(owner, &mut self.file, MAX_FILE_BYTES, |growth| match growth {
            Growth::Restarted => {
                self.parser = Parser::new(self.format);
                // A map that is written whole says nothing of when each function came.
                since = self.changed;
            }
            Growth::Bytes(..) if fault.is_some() => {}
            Growth::Bytes(bytes, written_by) => {
                let dating = Dating { born: self.born, written: (since, written_by.max(since)) };
                fault = self
                    .parser
                    .add(bytes, dating, &mut self.table)
                    .err()
                    .map(|_| JitFailure::Malformed);
                self.table.trim(room);
                self.changed = self.known;
            }
        });
        let took = Timestamp::now().since(began);
        if took > SLOW_READ {
            self.resting_until = Instant::now() + took * REST_FACTOR;
        }
        self.written = self.file.written().unwrap_or(self.born);
        let fault = fault
            .or((outcome == Err(Refusal::SharedDirectory)).then_some(JitFailure::SharedDirectory));
        if fault.is_some() {
            // Without all of its records, the rest may be out of date.
            (self.parser, self.table) = (Parser::new(self.format), Table::default());
        } else if matches!(outcome, Ok(()) | Err(Refusal::Stale))
            || outcome == Err(Refusal::Absent) && self.table.bytes() == 0
        {
            self.known = began;
        }
        let failure = fault.or(outcome.err().and_then(|refusal| match refusal {
            Refusal::Absent | Refusal::SharedDirectory => None,
            Refusal::NotRegular => Some(JitFailure::NotRegular),
            Refusal::WrongOwner => Some(JitFailure::WrongOwner),
            Refusal::Stale => Some(JitFailure::Stale),
            Refusal::TooLarge => Some(JitFailure::TooLarge),
            Refusal::Unreadable => Some(JitFailure::Unreadable),
        }));
        let failure = failure.or((self.table.evicted_bytes > 0).then_some(JitFailure::NoRoom));
        let before = std::mem::replace(&mut self.failure, failure);
        failure.filter(|_| failure != before)
    }

    /// Its process has ended, so all that the file will ever say has been read.
    pub fn finish(&mut self) {
        self.file.close();
        if matches!(self.failure, None | Some(JitFailure::NoRoom)) {
            self.known = Timestamp(u64::MAX);
        }
    }

    /// Where the map is incomplete, asks the process whether the functions at `addresses` are still there.
    pub fn check(&mut self, owner: &Owner, addresses: impl IntoIterator<Item = Address>) {
        if !self.parser.coverage.is_incomplete() || owner.has_ended() {
            return;
        }
        if self.checked.len() >= MAX_CHECKED {
            self.checked.clear();
        }
        let now = Timestamp::now();
        let listed = addresses
            .into_iter()
            .filter_map(|it| self.table.find(it, &(now..now), Vacancy::default()));
        for Entry { order, function, .. } in listed.take(MAX_CHECKED) {
            // Builtins are a part of the program, and never go.
            let is_there = || {
                if function.line.file.is_none() && function.line.function.starts_with("Builtin:") {
                    return Some(true);
                }
                v8::holds_code(&function.range, |at| owner.read(at))
            };
            self.checked.entry(*order).or_default().add(now, is_there);
        }
    }

    pub fn find(&self, frame: &GeneratedFrame, has_ended: bool) -> Option<Line> {
        let during = frame.slice.span();
        // A slice may go on after the round's end, but then has no more of its samples.
        let known = if self.is_snapshot { self.known.min(self.written) } else { self.known };
        let is_known = during.start <= known && self.parser.is_complete_at(during.end);
        let Entry { order, function, .. } =
            self.table.find(frame.address, &during, frame.vacancy).filter(|_| is_known)?;
        let is_checked = self.checked.get(order).is_some_and(|it| it.vouch_for(&during, has_ended));
        let is_sure = is_checked || !self.parser.coverage.is_incomplete();
        (is_sure && !function.line.function.is_empty()).then(|| Line::clone(&function.line))
    }
}
