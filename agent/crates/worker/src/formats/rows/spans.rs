//! Collects rules from several sources and turns them into a chunk.

use std::ops::Range;

use cairn_ebpf::unwind::{PackedRule, Row, Rule};
use cairn_profile::units::FileOffset;

use foldhash::{HashMap, HashMapExt};

use crate::chunk::{Chunk, ChunkIndex};

/// Rules for some of the addresses within bounds, in order and without overlap.
pub struct Spans<R> {
    bounds: Range<u64>,
    spans: Vec<(Range<u64>, R)>,
}

impl<R: Copy + PartialEq> Spans<R> {
    pub fn new(bounds: Range<u64>) -> Self {
        Self { bounds, spans: Vec::new() }
    }

    /// Sets the rule for those of `addresses` that are in bounds and past every earlier span.
    pub fn push(&mut self, addresses: Range<u64>, rule: R) {
        let last = self.spans.last_mut();
        let free = last.as_ref().map_or(self.bounds.start, |last| last.0.end);
        let addresses = addresses.start.max(free)..addresses.end.min(self.bounds.end);
        match last {
            _ if addresses.is_empty() => {}
            Some(last) if free == addresses.start && last.1 == rule => last.0.end = addresses.end,
            _ => self.spans.push((addresses, rule)),
        }
    }

    #[cfg(any(test, target_arch = "x86_64"))]
    pub fn at(&self, address: u64) -> Option<R> {
        self.spans.iter().find(|(span, _)| span.contains(&address)).map(|&(_, rule)| rule)
    }

    /// Leaves it empty, and returns its bounds and what it held.
    #[cfg(target_arch = "x86_64")]
    pub fn take(&mut self) -> (Range<u64>, Vec<(Range<u64>, R)>) {
        let room = Vec::with_capacity(self.spans.len() * 3 / 2);
        (self.bounds.clone(), std::mem::replace(&mut self.spans, room))
    }

    /// Sets the rule for code that is returned to without having called, as from a signal handler.
    ///
    /// A caller is looked up in the byte before its return address, so that byte changes its rule too.
    pub fn push_returned_to(&mut self, code: Range<u64>, rule: R) {
        let start = code.start.saturating_sub(1);
        while self.spans.pop_if(|last| last.0.start >= start).is_some() {}
        if let Some((last, _)) = self.spans.last_mut() {
            last.end = last.end.min(start);
        }
        self.push(start..code.end, rule);
    }

    pub fn gaps(&self) -> Vec<Range<u64>> {
        let ends = self.spans.iter().map(|(span, _)| span.end);
        let starts = self.spans.iter().map(|(span, _)| span.start);
        std::iter::once(self.bounds.start)
            .chain(ends)
            .zip(starts.chain([self.bounds.end]))
            .map(|(start, end)| start..end)
            .filter(|gap| !gap.is_empty())
            .collect()
    }

    /// Lets `source` give rules for each stretch that has none yet.
    pub fn fill_gaps(&mut self, mut source: impl FnMut(Range<u64>, &mut Self)) {
        let known = self.spans.len();
        for gap in self.gaps() {
            let mut found = Self::new(gap.clone());
            source(gap, &mut found);
            match self.spans.is_empty() {
                true => self.spans = found.spans,
                false => self.spans.append(&mut found.spans),
            }
        }
        if known > 0 && self.spans.len() > known {
            self.spans.sort_by_key(|(span, _)| span.start);
        }
    }

    /// Where each rule starts. A gap goes to the rule before it, which saves a row for the
    /// padding after each function.
    pub fn starts(self) -> impl Iterator<Item = (u64, R)> {
        self.spans.into_iter().map(|(at, rule)| (at.start, rule))
    }
}

/// A packed rule as one number, which is quick to compare and to hash.
type RuleBits = u128;

/// Builds a chunk from rules in file order, with no row or rule twice.
pub struct ChunkBuilder {
    offsets: Range<FileOffset>,
    starts: Vec<(u16, RuleBits)>,
}

impl ChunkBuilder {
    pub fn new(index: ChunkIndex) -> Self {
        Self {
            offsets: index.offsets(),
            starts: vec![(0, bytemuck::cast(Rule::FramePointer.pack()))],
        }
    }

    /// Sets the rule from `offset` to the end of the chunk.
    pub fn push(&mut self, offset: FileOffset, rule: Rule) {
        if !self.offsets.contains(&offset) {
            return;
        }
        let rule: RuleBits = bytemuck::cast(rule.pack());
        let start = (offset.0 - self.offsets.start.0) as u16;
        while self.starts.pop_if(|last| last.0 >= start).is_some() {}
        if self.starts.last().is_none_or(|last| last.1 != rule) {
            self.starts.push((start, rule));
        }
    }

    pub fn finish(self) -> Chunk {
        let mut rules: Vec<PackedRule> = Vec::new();
        let mut numbers = HashMap::with_capacity(128);
        let rows = self.starts.into_iter().map(|(start, rule)| {
            let rule = *numbers.entry(rule).or_insert_with(|| {
                rules.push(bytemuck::cast(rule));
                (rules.len() - 1) as u16
            });
            Row { start, rule }
        });
        Chunk::new(rows.collect(), rules).unwrap_or_else(|| Chunk::uniform(Rule::Unreadable))
    }
}
