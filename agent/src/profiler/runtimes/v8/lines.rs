//! Turns a character of a script into a line.
//!
//! V8 finds a script's line ends only when it needs them, so Cairn reads the script's text to count
//! them. It keeps nothing of the text.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::heap::{Characters, Heap, Object};
use crate::profiler::runtimes::vm::Lease;

/// A longer script has no lines.
const MAX_SCRIPT_BYTES: u64 = 64 << 20;
/// Over time, no more of one process's scripts is read than this.
const BYTES_PER_SECOND: u64 = 4 << 20;
const PIECE_BYTES: usize = 32 << 10;
/// What a script's entry takes, apart from its lines.
const ENTRY_BYTES: usize = 128;

const MAX_FAILURES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A thread, and a script's ID in it.
type ScriptKey = (u32, u64);

pub struct LineTables {
    /// The character at which each line but the first begins.
    scripts: LruCache<ScriptKey, (Box<[u32]>, Lease)>,
    /// The scripts whose lines could not be had, and when.
    failures: LruCache<ScriptKey, Instant>,
    /// How much may be read now, and when that was worked out.
    credit: (u64, Instant),
}

impl Default for LineTables {
    fn default() -> Self {
        Self {
            scripts: LruCache::unbounded(),
            failures: LruCache::sparse(MAX_FAILURES),
            credit: (MAX_SCRIPT_BYTES, Instant::now()),
        }
    }
}

impl LineTables {
    pub fn line(
        &mut self,
        heap: &mut Heap,
        thread: u32,
        script: Object,
        character: u32,
    ) -> Option<u32> {
        let key = (thread, heap.raw(script, heap.build.sampler_layout().script_id)?);
        // The number of the script's first line follows its name, and counts from zero.
        let first = heap.integer(script, u64::from(heap.build.script_name) + 8)?;
        if !self.scripts.contains(&key) {
            if self.failures.get(&key).is_some_and(|since| since.elapsed() < RETRY_AFTER) {
                return None;
            }
            self.failures.put(key, Instant::now());
            let starts = self.count(heap, script, key.1)?;
            let lease = loop {
                match heap.memory.allowance.lease(ENTRY_BYTES + size_of_val(&*starts)) {
                    Some(lease) => break lease,
                    None => drop(self.scripts.pop_lru()?),
                }
            };
            self.failures.pop(&key);
            self.scripts.put(key, (starts, lease));
        }
        let before = self.scripts.get(&key)?.0.partition_point(|&start| start <= character);
        (before as u32 + 1).checked_add_signed(first)
    }

    fn count(&mut self, heap: &mut Heap, script: Object, id: u64) -> Option<Box<[u32]>> {
        let locate = |heap: &mut Heap| {
            let source = heap.object(script, heap.build.script_source)?;
            (heap.raw(script, heap.build.sampler_layout().script_id) == Some(id)).then_some(())?;
            heap.characters(source)
        };
        let parts = locate(heap)?;
        self.spend(parts.iter().map(|part| u64::from(part.count) * u64::from(part.width)).sum())?;
        let (mut counter, mut piece) = (LineStarts::default(), vec![0; PIECE_BYTES]);
        for &part @ Characters { address, count, width } in &parts {
            let bytes = count as usize * usize::from(width);
            for start in (0..bytes).step_by(PIECE_BYTES) {
                let piece = &mut piece[..(bytes - start).min(PIECE_BYTES)];
                heap.memory.read_directly(address.wrapping_add(start as u64), piece)?;
                part.units(piece).try_for_each(|unit| counter.add(unit))?;
            }
        }
        // The collector may have moved the text in the meantime.
        heap.memory.refresh();
        (locate(heap)? == parts).then(|| counter.starts.into())
    }

    fn spend(&mut self, bytes: u64) -> Option<()> {
        let earned = (self.credit.1.elapsed().as_secs_f64() * BYTES_PER_SECOND as f64) as u64;
        let credit = self.credit.0.saturating_add(earned).min(MAX_SCRIPT_BYTES);
        self.credit = (credit.checked_sub(bytes)?, Instant::now());
        Some(())
    }
}

#[derive(Default)]
struct LineStarts {
    starts: Vec<u32>,
    length: u32,
    is_after_return: bool,
}

impl LineStarts {
    /// A script with more lines has none.
    const MAX: usize = 1 << 20;

    fn add(&mut self, unit: u16) -> Option<()> {
        self.length += 1;
        if matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029) {
            self.starts.pop_if(|_| unit == 0x0a && self.is_after_return);
            self.starts.push(self.length);
        }
        self.is_after_return = unit == 0x0d;
        (self.starts.len() < Self::MAX).then_some(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_ends_as_the_language_says() {
        let mut counter = super::LineStarts::default();
        "a\nb\r\nc\rd\u{2028}\n".encode_utf16().try_for_each(|unit| counter.add(unit)).unwrap();
        assert_eq!(counter.starts, [2, 5, 7, 9, 10]);
    }
}
