use std::collections::BTreeMap;
use std::time::Duration;

use cairn_profile::fixtures::{DICTIONARY, EVENT, batch, sample, samples, seeded};
use cairn_profile::{Context, Merger, Sample, Span, Traffic};
use proptest::prelude::*;

use super::track::{FINE_SPAN, FULL, SLOT_BYTES, SPAN};
use super::*;
use crate::metrics::fixtures::Scrape;

const AMPLE: u64 = 1 << 30;

/// Weights by `service;leaf;…;root`.
type Weights = BTreeMap<String, u64>;

fn new_track(event: Event, max_bytes: u64) -> Track {
    Track::new(event, max_bytes, DICTIONARY.clone())
}

fn weights(snapshot: &Snapshot) -> Weights {
    let profile = snapshot.profile(&snapshot.slots_in(&(Millis(0)..Millis(u64::MAX))), |_| true);
    assert!(profile.samples.iter().all(|sample| service_of(sample) == sample.process().name));
    expected(&profile.samples)
}

fn expected<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Weights {
    let mut weights = Weights::new();
    for sample in samples {
        let names = sample.stack.functions_leaf_first().map(|function| &*function.name);
        let names = Vec::from_iter([&*sample.process().name].into_iter().chain(names));
        *weights.entry(names.join(";")).or_default() += sample.weight;
    }
    weights
}

/// `stacks` samples, whose leaves no other round has.
fn novel(round: u64, stacks: u64) -> Batch {
    let one = |number| sample("app", &[&*format!("f{round}_{number}"), "main"], 1);
    batch(round, (0..stacks).map(one).collect())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_last_15_minutes_are_kept_exactly_and_all_else_is_freed(
        rounds in prop::collection::vec(samples(), 1..8),
    ) {
        let (mut track, start) = (new_track(EVENT, AMPLE), Instant::now());
        let mut earlier = Vec::new();
        for (last, samples) in rounds.iter().enumerate() {
            let shed = track.push(&batch(last as u64, samples.clone()), start + SPAN / 3 * last as u32);
            prop_assert_eq!(shed, 0);
            let kept = expected(rounds[last.saturating_sub(2)..=last].iter().flatten());
            earlier.push((track.snapshot(), kept));
        }
        for (snapshot, kept) in earlier {
            prop_assert_eq!(weights(&snapshot), kept);
            prop_assert!(!snapshot.is_shortened);
        }
        track.push(&batch(99, vec![]), start + SPAN * 9);
        prop_assert_eq!(track.bytes(), SLOT_BYTES);
    }
}

#[test]
fn a_known_stack_costs_40_bytes_in_each_slot() {
    let (mut track, now) = (new_track(EVENT, AMPLE), Instant::now());
    track.push(&novel(0, 1000), now);
    let first = track.bytes();
    track.push(&novel(0, 1000), now);
    assert_eq!((track.bytes() - first) / 1000, 40);
}

#[test]
fn at_the_limit_the_oldest_go_first_and_are_counted() {
    const LIMIT: u64 = 128 << 10;
    let (registry, start) = (Registry::new(), Instant::now());
    let mut history = History::new(vec![EVENT], LIMIT, &DICTIONARY, &registry).unwrap();
    let metric = |name| Scrape::of(&registry).sum(name, "") as u64;
    for round in 0..50 {
        history.push(&novel(round, 20), start);
        assert!(metric("cairn_history_bytes") <= LIMIT);
    }
    let snapshot = history.snapshot(&EVENT).unwrap();
    let kept = snapshot.slots.len() as u64;
    assert!(snapshot.is_shortened && (5..25).contains(&kept), "{kept}");
    let newest = Vec::from_iter((50 - kept..50).flat_map(|round| novel(round, 20).samples));
    assert_eq!(weights(&snapshot), expected(&newest));
    assert_eq!(metric("cairn_history_shed_samples_total"), (50 - kept) * 20);

    history.push(&novel(50, 1), start + SPAN);
    assert!(!history.snapshot(&EVENT).unwrap().is_shortened);
}

#[test]
fn a_batch_beyond_the_limit_loses_stacks_and_then_services_but_no_weight() {
    const LIMIT: u64 = 16 << 10;
    let mut batch = novel(0, 1000);
    batch.samples.extend((0..1000).map(|number| sample(&format!("s{number}"), &["f"], 1)));
    let mut track = new_track(EVENT, LIMIT);
    let shed = track.push(&batch, Instant::now());
    let weights = weights(&track.snapshot());
    assert!(track.bytes() < LIMIT + 1024, "{}", track.bytes());
    assert_eq!(weights.values().sum::<u64>(), 2000 * EVENT.period());
    assert_eq!(weights.keys().filter(|stack| stack.ends_with("main")).count() as u64, 2000 - shed);
    for service in ["app", "s0", FULL] {
        assert!(weights.contains_key(&format!("{service};{FULL}")), "{service}");
    }
    let shed_later = track.push(&novel(1, 1), Instant::now());
    assert_eq!(shed + shed_later, 2000, "a sample is shed only once");
}

#[test]
fn short_rounds_share_a_slot_and_a_range_takes_the_nearest_slots() {
    let mut track = new_track(EVENT, AMPLE);
    let first = batch(0, vec![]).start;
    for round in 0..12 {
        let duration = Duration::from_millis(250);
        let batch = Batch { start: first + duration * round, duration, ..novel(0, 1) };
        track.push(&batch, Instant::now());
    }
    let (snapshot, zero) = (track.snapshot(), Millis::from(first).0);
    assert!(snapshot.slots.iter().all(|slot| slot.samples.len() == 1));
    let starts = |from, to| {
        let slots = snapshot.slots_in(&(Millis(zero + from)..Millis(zero + to)));
        Vec::from_iter(slots.iter().map(|slot| slot.from().0 - zero))
    };
    assert_eq!(starts(0, 9000), [0, 1000, 2000]);
    assert_eq!(starts(990, 2010), [1000]);
    assert_eq!(starts(2100, 2200), [2000]);
    assert_eq!(starts(2900, 3200), [2000]);
    assert_eq!(starts(3000, 9000), [0; 0]);
}

#[test]
fn a_gauge_adds_up_as_in_a_merged_profile() {
    let mapped = |name, weight, left_at_exit| {
        let mut sample = sample(name, &["grow"], 1);
        sample.weight = weight;
        sample.add_traffic(Traffic { left_at_exit, ..Traffic::default() });
        sample
    };
    let rounds = [
        vec![mapped("lives", 100, 0), mapped("exits", 7, 7), mapped("frees", 50, 0)],
        vec![mapped("lives", 300, 0)],
        vec![mapped("lives", 200, 0)],
    ];
    for duration in [100, 1000].map(Duration::from_millis) {
        let (mut track, mut merger) =
            (new_track(Event::Mmap, AMPLE), Merger::new(Event::Mmap, AMPLE));
        for (round, samples) in (0..).zip(rounds.clone()) {
            let batch = Batch { event: Event::Mmap, duration, ..batch(round, samples) };
            assert_eq!(track.push(&batch, Instant::now()) + merger.add(&batch), 0);
        }
        let weights = weights(&track.snapshot());
        assert_eq!(weights, expected(&merger.finish().samples));
        assert_eq!(weights["lives;grow"], 200);
    }
}

/// A round of 20 s with a sample in each second, of a function and a span of its own.
fn timed(round: u64) -> Batch {
    let (start, duration) = (1_700_000_000 + 20 * round, Duration::from_secs(20));
    let samples = (0..20).map(|second| {
        let time = Some((start + second) * 1_000_000_000 + 500_000_000);
        let context = Context { time, span: Span::new(1, second + 1), labels: None };
        sample("app", &[format!("f{}", second % 2)], 1).within(context)
    });
    Batch { duration, ..batch(20 * round, samples.collect()) }
}

#[test]
fn the_last_minutes_are_kept_to_the_second_and_older_ones_are_joined() {
    let (mut track, start) = (new_track(EVENT, AMPLE), Instant::now());
    track.push(&timed(0), start);
    let zero = Millis::from(timed(0).start).0;
    let seventh = |track: &Track| {
        let snapshot = track.snapshot();
        snapshot
            .profile(&snapshot.slots_in(&(Millis(zero + 7000)..Millis(zero + 8000))), |_| true)
            .samples
    };
    let spans = Vec::from_iter(seventh(&track).iter().map(|it| it.context().span));
    assert_eq!(spans, [Span::new(1, 8)]);

    let fine_bytes = track.bytes();
    track.push(&batch(999, vec![]), start + 2 * FINE_SPAN);
    assert_eq!(track.snapshot().slots.len(), 3);
    assert_eq!(weights(&track.snapshot()), expected(&timed(0).samples));
    assert!(seventh(&track).iter().all(|it| it.count == 5 && it.context().span.is_none()));
    assert!(track.bytes() < fine_bytes / 2);
    track.push(&batch(9999, vec![]), start + 9 * SPAN);
    assert_eq!(track.bytes(), SLOT_BYTES);
}

#[test]
fn a_range_that_the_history_lacks_has_its_cause() {
    let (mut track, start) = (new_track(EVENT, AMPLE), Instant::now());
    let zero = Millis::from(timed(0).start).0;
    let gap = |track: &Track, from: u64, to: u64| {
        let gap = track
            .snapshot()
            .gap(&(Millis(zero + from * 1000 - 9000)..Millis(zero + to * 1000 - 9000)));
        gap.map(|gap| (gap.is_whole, gap.why.split_once(": ").unwrap().1.to_owned()))
    };
    let lacks = |is_whole, why: &str| Some((is_whole, why.to_owned()));
    track.push(&timed(0), start);
    assert_eq!(gap(&track, 9, 29), None);
    assert_eq!(gap(&track, 0, 5), lacks(true, "it goes back to before Cairn last started"));
    assert_eq!(gap(&track, 0, 15), lacks(false, "it goes back to before Cairn last started"));
    assert_eq!(gap(&track, 20, 99), lacks(false, "it reaches into the future"));
    assert_eq!(gap(&track, 90, 99), lacks(true, "it reaches into the future"));
    track.push(&timed(1), start + SPAN);
    assert_eq!(gap(&track, 9, 20), lacks(true, "Cairn keeps the last 15 minutes"));
    track.max_bytes = track.bytes();
    track.push(&timed(2), start + SPAN);
    assert!(
        gap(&track, 29, 69)
            .is_some_and(|(is_whole, why)| !is_whole && why.contains("history_memory"))
    );
}
