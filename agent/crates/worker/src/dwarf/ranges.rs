//! Values by ranges of addresses, which overlap where a linker has folded identical functions.

use std::ops::Range;

pub struct RangeMap<T> {
    /// By their start, each with the highest end of those up to it.
    entries: Vec<(Range<u64>, u64, T)>,
}

impl<T> RangeMap<T> {
    pub fn new(mut ranges: Vec<(Range<u64>, T)>) -> Self {
        ranges.sort_by_key(|(range, _)| range.start);
        let (mut entries, mut reach) = (Vec::with_capacity(ranges.len()), 0);
        for (range, value) in ranges {
            reach = range.end.max(reach);
            entries.push((range, reach, value));
        }
        Self { entries }
    }

    /// The values whose ranges hold `address`, from the range that starts last.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &T> {
        let before = self.entries.partition_point(|(range, ..)| range.start <= address);
        (self.entries[..before].iter().rev())
            .take_while(move |&&(_, reach, _)| reach > address)
            .filter(move |(range, ..)| range.end > address)
            .map(|(.., value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.entries.iter().map(|(range, _, value)| (range.clone(), value))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }
}
