use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;

use crate::fixtures::{EVENT, batch, folded_lines, sample, samples, seeded};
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
    let at = |time, span| one().within(Context { time, span, labels: None });
    let samples =
        vec![one(), at(Some(5), None), at(None, Span::new(1, 2)), at(None, Span::new(1, 2))];
    for (keeps_times, expected) in [(true, &[1, 1, 2][..]), (false, &[2, 2])] {
        let mut merger = Merger::new(EVENT, u64::MAX);
        merger.keeps_times = keeps_times;
        assert_eq!(merger.add(&batch(0, samples.clone())), 0);
        assert_eq!(Vec::from_iter(merger.finish().samples.iter().map(|it| it.count)), expected);
    }
    assert_eq!(size_of::<Sample>(), 40);
}

#[test]
fn a_flood_of_spans_loses_its_spans_and_leaves_room_for_stacks() {
    const LIMIT: u64 = 64 << 10;
    let within = |span| Context { span: Span::new(1, span), ..Default::default() };
    let flood = (1..=100_000).map(|span| sample("a", &["f"], 1).within(within(span)));
    let mut merger = Merger::new(EVENT, LIMIT);
    assert_eq!(merger.add(&batch(0, flood.chain([sample("a", &["late"], 1)]).collect())), 0);
    assert!(merger.bytes() < LIMIT);
    let (stripped, samples) = (merger.stripped, merger.finish().samples);
    assert_eq!(
        samples.iter().filter(|it| it.context().span.is_some()).count() as u64,
        100_000 - stripped
    );
    assert_eq!(folded_lines(&samples), ["a;f 100000", "a;late 1"]);
}
