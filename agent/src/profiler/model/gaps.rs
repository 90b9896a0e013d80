use std::collections::VecDeque;
use std::ops::Range;

use cairn_profile::units::Timestamp;

/// Beyond this many, the oldest two become one.
const MAX_GAPS: usize = 256;

/// The periods from which records may be missing. They are sorted, and do not overlap.
#[derive(Default)]
pub struct Gaps(VecDeque<Range<Timestamp>>);

impl Gaps {
    pub fn add(&mut self, mut gap: Range<Timestamp>) {
        while let Some(last) = self.0.pop_back_if(|last| last.end >= gap.start) {
            gap = last.start.min(gap.start)..last.end.max(gap.end);
        }
        self.0.push_back(gap);
        if self.0.len() > MAX_GAPS
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0].start = oldest.start;
        }
    }

    pub fn overlap(&self, times: Range<Timestamp>) -> bool {
        let next = self.0.partition_point(|gap| gap.end <= times.start);
        !times.is_empty() && self.0.get(next).is_some_and(|gap| gap.start < times.end)
    }
}
