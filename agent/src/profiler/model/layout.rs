//! The file-backed code of one address space at one time.

use std::cmp::Reverse;
use std::sync::Arc;

use cairn_profile::units::{Address, AddressRange, FileOffset};
use rpds::RedBlackTreeMap;

use crate::profiler::model::MappedFile;

/// Room for as many mappings as the kernel allows by default, if their paths are of usual length.
pub const MAX_LAYOUT_BYTES: usize = 24 << 20;

/// A stretch of a file that is mapped as code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: AddressRange,
    /// Of the range's start.
    pub offset: FileOffset,
    pub file: Arc<MappedFile>,
}

impl Mapping {
    /// Roughly the memory that it takes in a layout.
    pub fn bytes(&self) -> usize {
        256 + self.file.path.as_os_str().len()
    }

    pub fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(address.0.wrapping_sub(self.range.start.0).wrapping_add(self.offset.0))
    }

    pub fn within(&self, range: &AddressRange) -> Option<Self> {
        let range = self.range.start.max(range.start)..self.range.end.min(range.end);
        (!range.is_empty()).then(|| Self {
            offset: self.offset_of(range.start),
            range,
            file: Arc::clone(&self.file),
        })
    }

    /// Whether the two have the same bytes wherever they overlap.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.file.inode.number == other.file.inode.number
            && self.offset_of(other.range.start) == other.offset
    }
}

/// What an address lies in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    File(&'a Mapping),
    /// The stretch between two mappings: generated code, data, or nothing.
    Between(AddressRange),
}

/// Clones share their structure, so a fork or an earlier version costs next to nothing.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    mappings: RedBlackTreeMap<Address, Mapping>,
    bytes: usize,
}

impl Layout {
    pub fn find(&self, address: Address) -> Place<'_> {
        match self.at_or_before(address) {
            Some(mapping) if address < mapping.range.end => Place::File(mapping),
            before => {
                let after = self
                    .mappings
                    .range(address..)
                    .next()
                    .map_or(Address(u64::MAX), |(&start, _)| start);
                Place::Between(before.map_or(Address(0), |mapping| mapping.range.end)..after)
            }
        }
    }

    /// The mapping of each frame of a stack. Most stacks go to and fro between a few.
    pub fn mappings_of(&self, addresses: &[Address]) -> impl Iterator<Item = Option<&Mapping>> {
        let mut recent: [Option<&Mapping>; 4] = [None; 4];
        addresses.iter().map(move |address| {
            let holds = |mapping: &&Mapping| mapping.range.contains(address);
            recent.into_iter().flatten().find(holds).or_else(|| {
                recent.rotate_right(1);
                recent[0] = self.at_or_before(*address).filter(holds);
                recent[0]
            })
        })
    }

    /// An address in each of the widest stretches between mappings, widest first.
    pub fn widest_gaps(&self) -> Vec<Address> {
        /// Only so many mappings are looked at, so that the cost does not grow with the process.
        const LOOKED_AT: usize = 512;
        let ranges = || self.iter().take(LOOKED_AT).map(|mapping| &mapping.range);
        let starts = std::iter::once(Address(0)).chain(ranges().map(|range| range.end));
        let ends = ranges().map(|range| range.start).chain([Address(u64::MAX)]);
        let mut gaps: Vec<_> = starts.zip(ends).filter(|(start, end)| start < end).collect();
        gaps.sort_unstable_by_key(|(start, end)| Reverse(end.0 - start.0));
        gaps.into_iter().map(|(start, _)| start).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.values()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }

    /// Whether one is a clone of the other, and neither has been changed since.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.mappings.ptr_eq(&other.mappings)
    }

    /// Returns what the mapping replaced.
    pub fn insert(&mut self, mapping: Mapping) -> Vec<Mapping> {
        let replaced = self.remove(&mapping.range);
        if !mapping.range.is_empty() {
            self.put(mapping);
        }
        replaced
    }

    /// Trims or splits what reaches beyond `range`, and returns what was inside it.
    pub fn remove(&mut self, range: &AddressRange) -> Vec<Mapping> {
        let overlapping: Vec<Mapping> = self.overlapping(range).cloned().collect();
        for mapping in &overlapping {
            self.mappings.remove_mut(&mapping.range.start);
            self.bytes -= mapping.bytes();
            for outside in [Address(0)..range.start, range.end..Address(u64::MAX)] {
                if let Some(rest) = mapping.within(&outside) {
                    self.put(rest);
                }
            }
        }
        overlapping.iter().filter_map(|mapping| mapping.within(range)).collect()
    }

    pub fn overlapping(&self, range: &AddressRange) -> impl Iterator<Item = &Mapping> {
        let first =
            self.at_or_before(range.start).filter(|mapping| mapping.range.end > range.start);
        let starts = first.map_or(range.start, |mapping| mapping.range.start)..range.end;
        (!range.is_empty())
            .then(|| self.mappings.range(starts))
            .into_iter()
            .flatten()
            .map(|(_, mapping)| mapping)
    }

    /// Beyond the limit, a mapping is left out, and its code is unknown.
    fn put(&mut self, mapping: Mapping) {
        if self.bytes < MAX_LAYOUT_BYTES {
            self.bytes += mapping.bytes();
            self.mappings.insert_mut(mapping.range.start, mapping);
        }
    }

    fn at_or_before(&self, address: Address) -> Option<&Mapping> {
        self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping)
    }
}

impl FromIterator<Mapping> for Layout {
    fn from_iter<I: IntoIterator<Item = Mapping>>(mappings: I) -> Self {
        let mut layout = Self::default();
        for mapping in mappings {
            layout.insert(mapping);
        }
        layout
    }
}
