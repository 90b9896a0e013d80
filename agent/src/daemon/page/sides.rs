//! An amount in the chosen range, and in the range that it is compared with.

use std::ops::AddAssign;

use serde::Serialize;

use crate::daemon::history::Total;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Sides {
    pub range: u64,
    pub baseline: u64,
}

impl Sides {
    /// The totals of both ranges that weigh anything.
    pub fn weigh<'a>(
        range: &'a [Total<'a>],
        baseline: &'a [Total<'a>],
    ) -> impl Iterator<Item = (&'a Total<'a>, Self)> + Clone {
        let range = range.iter().map(|total| (total, Self { range: total.weight, baseline: 0 }));
        let baseline =
            baseline.iter().map(|total| (total, Self { range: 0, baseline: total.weight }));
        range.chain(baseline).filter(|(total, _)| total.weight > 0)
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// The greater of its shares of `whole`, in units of 2⁻⁶³.
    pub fn share_of(self, whole: Self) -> u64 {
        let share = |part: u64, whole: u64| (u128::from(part) << 63) / u128::from(whole.max(1));
        share(self.range, whole.range).max(share(self.baseline, whole.baseline)) as u64
    }
}

impl AddAssign for Sides {
    fn add_assign(&mut self, more: Self) {
        self.range = self.range.saturating_add(more.range);
        self.baseline = self.baseline.saturating_add(more.baseline);
    }
}
