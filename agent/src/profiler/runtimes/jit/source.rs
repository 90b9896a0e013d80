//! One of a process's files, and the table that it has given so far.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cairn_profile::Line;
use cairn_profile::units::{Address, Timestamp};

use super::formats::{Dating, Format, Parser};
use super::table::Table;
use crate::profiler::files::{FileFollower, GrowingFile, Growth, Owner, Refusal};
use crate::profiler::stats::JitFailure;

/// A larger file is not read. A jitdump holds the code too.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// A file that takes longer is then left alone, so that it gets a tenth of the thread at most.
const SLOW_READ: Duration = Duration::from_millis(200);
const REST_FACTOR: u32 = 9;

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
        }
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.parser.pending_bytes()
    }

    /// Reads what is new, into at most `room` bytes in all. Returns a failure the first time.
    pub fn update(
        &mut self,
        owner: &Owner,
        tail: &mut FileFollower,
        room: usize,
    ) -> Option<JitFailure> {
        if matches!(self.failure, Some(JitFailure::Malformed | JitFailure::NoRoom)) {
            return None;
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
            Growth::Bytes(_) if fault.is_some() => {}
            Growth::Bytes(bytes) => {
                let dating = Dating { born: self.born, written: (since, Timestamp::now()) };
                fault = self
                    .parser
                    .add(bytes, dating, &mut self.table)
                    .err()
                    .map(|_| JitFailure::Malformed);
                fault = fault.or((self.table.bytes() > room).then_some(JitFailure::NoRoom));
                self.changed = self.known;
            }
        });
        let took = Timestamp::now().since(began);
        if took > SLOW_READ {
            self.resting_until = Instant::now() + took * REST_FACTOR;
        }
        self.written = self.file.written().unwrap_or(self.born);
        if fault.is_some() {
            // Without all of its records, the rest may be out of date.
            (self.parser, self.table) = (Parser::new(self.format), Table::default());
        } else if matches!(outcome, Ok(()) | Err(Refusal::Stale))
            || outcome == Err(Refusal::Absent) && self.table.bytes() == 0
        {
            self.known = began;
        }
        let failure = fault.or(outcome.err().and_then(|refusal| match refusal {
            Refusal::Absent => None,
            Refusal::NotRegular => Some(JitFailure::NotRegular),
            Refusal::WrongOwner => Some(JitFailure::WrongOwner),
            Refusal::Stale => Some(JitFailure::Stale),
            Refusal::TooLarge => Some(JitFailure::TooLarge),
            Refusal::Unreadable => Some(JitFailure::Unreadable),
        }));
        let before = std::mem::replace(&mut self.failure, failure);
        failure.filter(|_| failure != before)
    }

    /// Its process has ended, so all that the file will ever say has been read.
    pub fn finish(&mut self) {
        self.file.close();
        if self.failure.is_none() {
            self.known = Timestamp(u64::MAX);
        }
    }

    pub fn find(&self, address: Address, during: &Range<Timestamp>) -> Option<Line> {
        // A slice may go on after the round's end, but then has no more of its samples.
        let known = if self.is_snapshot { self.known.min(self.written) } else { self.known };
        let is_known = during.start <= known && self.parser.is_complete_at(during.end);
        let line = self.table.find(address, during).filter(|_| is_known)?;
        (!line.function.is_empty()).then(|| Line::clone(line))
    }
}
