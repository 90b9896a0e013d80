//! When the addresses that hold generated code were last emptied.
//!
//! A JIT lists each function that it compiles, but never says when a function is freed. Still, a
//! name that was listed before its address was unmapped, or before an exec, cannot belong to the
//! code that is there now.

use cairn_profile::units::{Address, AddressRange, Timestamp};
use rpds::RedBlackTreeMap;

/// Beyond its room, the ranges that lie closest together are merged, which may end some names early.
/// It has room for at least and at most so many.
const MIN_RANGES: usize = 16;
const MAX_RANGES: usize = 4096;
const RANGE_BYTES: usize = 144;

/// What is known of one address. A time of zero stands for never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Vacancy {
    /// All of the address space was emptied then, by an exec.
    pub reset: Timestamp,
    /// The last time that it was unmapped, and the time before that.
    pub last: Timestamp,
    pub previous: Timestamp,
}

/// Clones share their structure.
#[derive(Clone, Debug, Default)]
pub struct Vacated {
    reset: Timestamp,
    /// By their starts, and each with its end. None overlaps another.
    ranges: RedBlackTreeMap<Address, (Address, Vacancy)>,
}

impl Vacated {
    pub fn after_exec(time: Timestamp) -> Self {
        Self { reset: time, ..Self::default() }
    }

    pub fn at(&self, address: Address) -> Vacancy {
        let covering =
            self.ranges.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
        Vacancy {
            reset: self.reset,
            ..covering.map(|(_, &(_, vacancy))| vacancy).unwrap_or_default()
        }
    }

    pub fn bytes(&self) -> usize {
        self.ranges.size() * RANGE_BYTES
    }

    pub fn add(&mut self, range: &AddressRange, time: Timestamp, max_bytes: usize) {
        if range.is_empty() {
            return;
        }
        let before_end = self
            .ranges
            .range(..range.end)
            .rev()
            .map(|(&start, &(end, vacancy))| (start, end, vacancy));
        let mut new = Vacancy { last: time, ..Vacancy::default() };
        for (start, end, old) in
            Vec::from_iter(before_end.take_while(|&(_, end, _)| end > range.start))
        {
            new.previous = new.previous.max(old.last);
            self.ranges.remove_mut(&start);
            for rest in
                [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty())
            {
                self.ranges.insert_mut(rest.start, (rest.end, old));
            }
        }
        self.ranges.insert_mut(range.start, (range.end, new));
        if self.ranges.size() > (max_bytes / RANGE_BYTES).clamp(MIN_RANGES, MAX_RANGES) {
            self.merge_closest();
        }
    }

    fn merge_closest(&mut self) {
        let ranges = Vec::from_iter(
            self.ranges.iter().map(|(&start, &(end, vacancy))| (start, end, vacancy)),
        );
        let mut gaps =
            Vec::from_iter(ranges.windows(2).map(|pair| pair[1].0.0 - pair[0].1.0).zip(1..));
        gaps.sort_unstable();
        let mut merged = Vec::from_iter(
            gaps[..ranges.len() / 4].iter().map(|&(_, at): &(u64, usize)| ranges[at].0),
        );
        merged.sort_unstable();
        for start in merged {
            let mut both = self.ranges.range(..=start).rev().map(|(&start, &rest)| (start, rest));
            let (Some((_, (end, upper))), Some((first, (_, lower)))) = (both.next(), both.next())
            else {
                continue;
            };
            let (last, previous) = (upper.last.max(lower.last), upper.previous.max(lower.previous));
            self.ranges.remove_mut(&start);
            self.ranges.insert_mut(first, (end, Vacancy { last, previous, ..lower }));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn many_ranges_leave_distant_code_alone_and_none_is_forgotten() {
        let page =
            |number: u64| Address((1 << 40) + 2 * number)..Address((1 << 40) + 2 * number + 1);
        for (room, most) in [(usize::MAX, MAX_RANGES), (100 * RANGE_BYTES, 100), (0, MIN_RANGES)] {
            let (mut vacated, mut pages) = (Vacated::default(), 1..3 * MAX_RANGES as u64);
            pages.clone().for_each(|number| vacated.add(&page(number), Timestamp(number), room));
            assert!(vacated.ranges.size() <= most && vacated.at(Address(5)) == Vacancy::default());
            assert!(pages.all(|number| vacated.at(page(number).start).last.0 >= number));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn each_address_has_the_time_of_the_last_range_that_covered_it(ranges in vec((0..40_u64, 0..20_u64), 0..30)) {
            let (mut vacated, mut truth) = (Vacated::default(), [0; 60]);
            for ((start, length), time) in ranges.into_iter().zip(1..) {
                vacated.add(&(Address(start)..Address(start + length)), Timestamp(time), usize::MAX);
                truth[start as usize..][..length as usize].fill(time);
            }
            prop_assert_eq!(Vec::from_iter((0..60).map(|it| vacated.at(Address(it)).last.0)), truth);
        }
    }
}
