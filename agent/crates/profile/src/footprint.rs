//! Measures the memory that some samples keep alive, so that each holder can keep to a limit.

use std::collections::hash_map;

use foldhash::HashMap;

use crate::dictionary::Entry;
use crate::id::Id;
use crate::sample::Sample;

/// An entry of the table below, which may be half empty.
const HOLD_BYTES: u64 = 32;

/// The bytes of some samples, and of each dictionary entry that they lead to, counted once.
///
/// A sample must stay alive until it has been removed.
#[derive(Default)]
pub struct Footprint {
    /// For each entry, how many samples and entries refer to it.
    holds: HashMap<usize, u32>,
    bytes: u64,
}

impl Footprint {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn holds<T>(&self, id: &Id<T>) -> bool {
        self.holds.contains_key(&id.number())
    }

    pub fn add(&mut self, sample: &Sample) {
        self.bytes += sample.own_bytes();
        self.visit(sample, true);
    }

    /// Adds values to a sample that is counted here, which may make it larger.
    pub fn add_values(&mut self, sample: &mut Sample, more: &Sample) {
        self.bytes -= sample.own_bytes();
        sample.add(more);
        self.bytes += sample.own_bytes();
    }

    pub fn remove(&mut self, sample: &Sample) {
        self.bytes -= sample.own_bytes();
        self.visit(sample, false);
        if self.holds.len() < self.holds.capacity() / 8 {
            self.holds.shrink_to_fit();
        }
    }

    fn visit(&mut self, sample: &Sample, holds: bool) {
        if self.count(&sample.attributes, holds) {
            self.count(sample.process(), holds);
        }
        if let Some(labels) = &sample.context().labels {
            self.count(labels, holds);
        }
        let mut next = Some(&sample.stack);
        while let Some(link) = next.filter(|link| self.count(link, holds)) {
            for location in link.own_frames() {
                let lines = if self.count(location, holds) { &*location.lines } else { &[] };
                for function in lines.iter().map(|line| &line.function) {
                    if self.count(function, holds) {
                        let texts = [&function.name].into_iter().chain(&function.source);
                        texts.for_each(|text| _ = self.count(text, holds));
                    }
                }
            }
            next = link.callers();
        }
    }

    /// Adds or removes a reference to an entry. Returns whether it was the first or the last, in
    /// which case the entries that this entry refers to must be counted too.
    fn count<T: Entry + ?Sized>(&mut self, id: &Id<T>, holds: bool) -> bool {
        match (self.holds.entry(id.number()), holds) {
            (hash_map::Entry::Vacant(new), true) => {
                new.insert(1);
                self.bytes += HOLD_BYTES + id.bytes();
                true
            }
            (hash_map::Entry::Occupied(last), false) if *last.get() == 1 => {
                last.remove();
                self.bytes -= HOLD_BYTES + id.bytes();
                true
            }
            (entry, _) => {
                entry.and_modify(|count| *count = if holds { *count + 1 } else { *count - 1 });
                false
            }
        }
    }
}
