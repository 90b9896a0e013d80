//! Which of each process's mappings the sampler should know.

use std::num::NonZeroUsize;

use cairn_ebpf::unwind::{HOT_RANGES, HotRange, HotRanges};
use cairn_profile::units::{Address, Pid};
use lru::LruCache;

use crate::profiler::model::Moment;

const SPARE_RANGES: usize = 32;

/// For each process, an address in each range that it was lately seen in, latest first.
///
/// Addresses outlast a generation where ranges do not, so one cold sample after a change makes all
/// that was hot before it hot again.
pub struct HotAddresses(LruCache<Pid, Vec<Address>>);

impl HotAddresses {
    pub fn new(max_processes: usize) -> Self {
        Self(LruCache::new(NonZeroUsize::new(max_processes).unwrap_or(NonZeroUsize::MIN)))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.pop(&pid);
    }

    /// The table for a process that has been seen at `addresses`. `range_of` says what holds an
    /// address at that moment, if it knows. The ranges of `spare` get the room that is left.
    pub fn table(
        &mut self,
        moment: Moment,
        addresses: &[Address],
        spare: &[Address],
        mut range_of: impl FnMut(Address) -> Option<HotRange>,
    ) -> HotRanges {
        let remembered = self.0.get_or_insert_mut(moment.pid, Vec::new);
        let mut table = HotRanges {
            generation: moment.generation,
            pid: moment.pid.0.into(),
            ranges: [HotRange::UNUSED; HOT_RANGES],
        };
        let mut used = 0;
        let mut add = |&address: &Address| {
            let (known, free) = table.ranges.split_at_mut(used);
            let new = !known.iter().any(|range| (range.start..range.end).contains(&address.0));
            let slot = free.first_mut().filter(|_| new)?;
            *slot = range_of(address)?;
            used += 1;
            Some(address)
        };
        *remembered = addresses.iter().chain(remembered.iter()).filter_map(&mut add).collect();
        spare.iter().filter_map(add).take(SPARE_RANGES).for_each(drop);
        table.ranges[..used].sort_unstable_by_key(|range| range.start);
        table
    }
}

#[cfg(test)]
mod tests {
    use cairn_ebpf::tracking::Generation;
    use cairn_profile::units::Timestamp;

    use super::*;

    const MOMENT: Moment =
        Moment { pid: Pid(7), born: Timestamp(1), time: Timestamp(9), generation: Generation(4) };

    /// Every other page is a mapping.
    fn range_of(address: Address) -> Option<HotRange> {
        let start = address.0 & !0x1fff;
        Some(HotRange { start, end: start + 0x1000, page: 0, file: (start >> 13) as u32 })
    }

    #[test]
    fn the_ranges_seen_longest_ago_make_room() {
        let mut hot = HotAddresses::new(1);
        let address = |number: u64| Address((number * 37 % 200) << 13 | 0x10);
        let tables: Vec<_> = (0..200)
            .map(|number| hot.table(MOMENT, &[address(number); 2], &[], range_of))
            .collect();
        for number in 0..200 {
            let expected = range_of(address(number)).filter(|_| number >= 200 - HOT_RANGES as u64);
            assert_eq!(tables[199].find(address(number).0), expected);
            assert_eq!(tables[199].find(address(number).0 + 0x1000), None);
            assert_eq!(tables[3].find(address(number).0).is_some(), number <= 3);
        }
    }
}
