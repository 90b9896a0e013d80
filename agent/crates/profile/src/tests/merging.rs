use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;

use crate::fixtures::{EVENT, batch, sample, samples, seeded};
use crate::*;

fn totals<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> BTreeMap<String, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    for sample in samples {
        let key = format!("{:?} {:?}", sample.process(), sample.stack);
        let total = totals.entry(key).or_default();
        *total = (total.0 + sample.count, total.1 + sample.weight);
    }
    totals
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn merging_sums_equal_stacks_and_no_others(first in samples(), second in samples()) {
        let expected = totals(first.iter().chain(&second));
        let (first, second) = (batch(0, first), batch(1, second));
        let mut merger = Merger::new(EVENT, u64::MAX);
        prop_assert_eq!(merger.add(&first) + merger.add(&second), 0);
        let profile = merger.finish();
        prop_assert_eq!(profile.samples.len(), expected.len());
        prop_assert_eq!(totals(&profile.samples), expected);
        prop_assert_eq!((profile.start, profile.duration), (first.start, Duration::from_secs(2)));
    }

    #[test]
    fn a_sample_is_merged_or_counted_as_refused(samples in samples(), limit in 0..8000u64) {
        let taken = count(&samples);
        let mut merger = Merger::new(EVENT, limit);
        let refused = merger.add(&batch(0, samples));
        prop_assert!(merger.bytes() < limit + 1500);
let kept = batch(0, merger.finish().samples);
        prop_assert_eq!(count(&kept.samples) + refused, taken);

    }
}

#[test]
fn a_full_profile_still_counts_the_stacks_that_it_knows() {
    let (known, new) = (sample("app", &["f"], 2), sample("app", &["g"], 5));
    let mut merger = Merger::new(EVENT, 1);
    assert_eq!(merger.add(&batch(0, vec![known.clone()])), 0);
    assert_eq!(merger.add(&batch(1, vec![new, known])), 5);
    assert_eq!(count(&merger.finish().samples), 4);
}

#[test]
fn samples_at_other_times_or_in_other_spans_stay_apart() {
    let one = || sample("app", &["f"], 1);
    let span = Some(Span { trace_id: 1, span_id: 2 });
    let samples = vec![one(), one().at(Some(5), None), one().at(None, span), one().at(None, span)];
    let counts = fixtures::profile(samples).samples.into_iter().map(|sample| sample.count);
    assert_eq!(Vec::from_iter(counts), [1, 1, 2]);
    assert_eq!(size_of::<Sample>(), 40);
}
