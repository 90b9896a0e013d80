//! Checks the names in V8's perf map, where that lists only JavaScript functions.
//!
//! With `--perf-basic-prof-only-functions`, V8 puts regular expressions and stubs where collected
//! functions were, and lists none of them. A listed function is still there if the header in front
//! of its code is: V8 fills free memory from its start, so a header goes before the code after it.

use std::ops::Range;
use std::time::Duration;

use cairn_profile::units::{Address, AddressRange, Timestamp};

const HEADER_BYTES: usize = 128;
/// The low bit of a pointer to one of V8's objects.
const OBJECT_TAG: u64 = 1;
/// A process that has ended cannot be checked, so its last check stands for this long.
const LAST_CHECK: Duration = Duration::from_millis(500);

/// What a perf map has shown of itself so far.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    has_javascript: bool,
    /// A complete map begins with these.
    has_bytecode_handlers: bool,
}

impl Coverage {
    pub fn note(&mut self, line: &[u8]) {
        let name = line.splitn(3, |&byte| byte == b' ').nth(2).unwrap_or_default();
        self.has_javascript |=
            super::tidy::V8_KINDS.iter().any(|kind| name.starts_with(kind.as_bytes()));
        self.has_bytecode_handlers |= name.starts_with(b"BytecodeHandler:");
    }

    pub fn is_incomplete(self) -> bool {
        self.has_javascript && !self.has_bytecode_handlers
    }
}

/// When a listed function was last looked for, and when it was last there.
#[derive(Default)]
pub struct Checks {
    sought: Timestamp,
    seen: Timestamp,
}

impl Checks {
    /// A check that cannot tell counts as none.
    pub fn add(&mut self, now: Timestamp, is_there: impl FnOnce() -> Option<bool>) {
        if self.sought != now
            && let Some(is_there) = is_there()
        {
            (self.sought, self.seen) = (now, if is_there { now } else { self.seen });
        }
    }

    /// Whether the function was there for all the samples of a time. If it was seen within that
    /// time and has gone since, some of them may be in its successor.
    pub fn vouch_for(&self, during: &Range<Timestamp>, has_ended: bool) -> bool {
        let earliest = if has_ended { during.start.minus(LAST_CHECK) } else { during.start };
        self.seen >= during.end || self.seen == self.sought && self.seen >= earliest
    }
}

/// Whether V8 has a function's code in exactly this range. `read` reads the process's memory.
///
/// `None` if that range is gone, as it is when the process exits.
pub fn holds_code(
    code: &AddressRange,
    read: impl Fn(Address) -> Option<[u8; HEADER_BYTES]>,
) -> Option<bool> {
    let size = (code.end.0 - code.start.0) as u32;
    let words = |bytes| bytemuck::cast::<[u8; HEADER_BYTES], [u64; 16]>(bytes);
    let has_size = |words: &[u64]| bytemuck::cast_slice::<u64, u32>(words).contains(&size);
    let header = words(read(Address(code.start.0.wrapping_sub(HEADER_BYTES as u64)))?);
    // Up to Node.js 18, the header begins with pointers, then has the size, and ends in padding.
    if header[15] == 0 {
        let is_object = |&word: &u64| word & OBJECT_TAG != 0 && (1 << 32..1 << 48).contains(&word);
        return Some(
            header.windows(7).any(|it| it[..4].iter().all(is_object) && has_size(&it[4..])),
        );
    }
    // Since then it points to a `Code` object, which has the code's start and then its size.
    let objects = header[12..].iter().filter(|&word| word & OBJECT_TAG != 0);
    let mut objects = objects.filter_map(|word| read(Address(word - OBJECT_TAG)).map(words));
    Some(objects.any(|object| {
        let start = object[..8].iter().position(|&word| word == code.start.0);
        start.is_some_and(|at| has_size(&object[at + 1..at + 3]))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_has_gone_vouches_only_for_times_that_it_outlived() {
        let mut checks = Checks::default();
        let (earlier, then) = (Timestamp(100)..Timestamp(200), Timestamp(200)..Timestamp(300));
        checks.add(Timestamp(210), || Some(true));
        checks.add(Timestamp(390), || None);
        assert!(checks.vouch_for(&then, false));
        checks.add(Timestamp(400), || Some(false));
        for has_ended in [false, true] {
            assert!(checks.vouch_for(&earlier, has_ended) && !checks.vouch_for(&then, has_ended));
        }
    }
}
