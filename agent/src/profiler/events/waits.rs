//! Adds the time that each sampled wait lasts to the stack that began it.

use cairn_ebpf::sampling::StackId;
use cairn_ebpf::waiting::WaitRecord;
use cairn_profile::units::Timestamp;
use cairn_profile::{Id, Sample, Stack, Tag};
use foldhash::HashMap;

use super::wakers::woken_by;
use crate::profiler::symbols::EventSamples;

/// The waits that are under way, by thread. The kernel's map of them bounds their number.
#[derive(Default)]
pub struct Waits(HashMap<u64, Wait>);

struct Wait {
    /// With neither count nor weight.
    sample: Sample,
    /// The sample's index among the current round's samples, if the wait began in this round.
    place: Option<usize>,
    stride: u64,
    /// The wait's time up to this moment has already been added to a sample.
    since: Timestamp,
    /// Its stack with that of its waker on top.
    woken: Option<Id<Stack>>,
}

impl Waits {
    /// Adds the time up to the round's `end`, also for waits that go on.
    ///
    /// Returns the number of waits whose end was missed, since their threads began another.
    pub fn add_weights(
        &mut self,
        records: &[WaitRecord],
        named: &mut EventSamples,
        wakers: Option<&EventSamples>,
        end: Timestamp,
        dictionary: &cairn_profile::Dictionary,
    ) -> u64 {
        let EventSamples { samples, stack_ids } = named;
        // A wait has a waiting part and a runnable part. For a waiting sample's index, this has the
        // index of the sample that gets the runnable part.
        let mut halves = HashMap::default();
        let mut add = |samples: &mut Vec<Sample>, wait: &mut Wait, tag, until: Timestamp| {
            let weight = (until.since(wait.since).as_nanos() as u64).saturating_mul(wait.stride);
            wait.since = wait.since.max(until);
            let woken = wait.woken.take();
            let mut new = || {
                samples.push(dictionary.with_tag(&wait.sample, tag));
                samples.len() - 1
            };
            let place = match wait.place {
                _ if weight == 0 => return,
                _ if woken.is_some() => new(),
                Some(place) if tag == wait.sample.attributes.tag => place,
                Some(place) => *halves.entry(place).or_insert_with(new),
                None => new(),
            };
            if let Some(stack) = woken {
                samples[place].stack = stack;
            }
            samples[place].weight = samples[place].weight.saturating_add(weight);
        };

        let mut unfollowed = 0;
        for record in records {
            if record.stride == 0 && record.stack_id != StackId::NONE {
                let waker =
                    wakers.and_then(|it| it.samples.get(*it.stack_ids.get(&record.stack_id)?));
                if let Some((wait, waker)) = self.0.get_mut(&record.thread).zip(waker) {
                    wait.woken = woken_by(&wait.sample.stack, waker, dictionary);
                }
                continue;
            }
            let (earlier, time) = (self.0.remove(&record.thread), Timestamp(record.time));
            unfollowed += u64::from(earlier.is_some() && record.stack_id != StackId::NONE);
            if let Some(&place) = stack_ids.get(&record.stack_id) {
                let (sample, stride) = (samples[place].blank(), record.stride);
                let wait = Wait { sample, place: Some(place), stride, since: time, woken: None };
                self.0.insert(record.thread, wait);
            } else if let Some(mut wait) = earlier.filter(|_| record.stack_id == StackId::NONE) {
                let woken =
                    if record.woken == 0 { time } else { time.min(Timestamp(record.woken)) };
                add(samples, &mut wait, Some(Tag::Waiting), woken);
                add(samples, &mut wait, Some(Tag::Runnable), time);
            }
        }
        for wait in self.0.values_mut() {
            add(samples, wait, wait.sample.attributes.tag, end);
            wait.place = None;
        }
        unfollowed
    }

    /// Forgets all open waits, and returns their number. Call it if a wait's end may have been
    /// lost, or that wait would seem to last for ever.
    pub fn abandon_all(&mut self) -> usize {
        std::mem::take(&mut self.0).len()
    }
}

#[cfg(test)]
mod tests {
    use cairn_profile::fixtures::{DICTIONARY, sample};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn blocked() -> EventSamples {
        let mut blocked = DICTIONARY.with_tag(&sample("a", &["f"], 1), Some(Tag::Waiting));
        blocked.count = 1;
        EventSamples { samples: vec![blocked], stack_ids: [(StackId(1), 0)].into_iter().collect() }
    }

    #[test]
    fn a_wait_whose_end_was_missed_is_counted_and_gets_no_time() {
        let records =
            [(10, StackId(1)), (50, StackId(1)), (57, StackId::NONE)].map(|(time, stack_id)| {
                WaitRecord { time, round: 0, thread: 1, stack_id, stride: 1, woken: 0 }
            });
        let (mut open, mut named) = (Waits::default(), blocked());
        assert_eq!(open.add_weights(&records, &mut named, None, Timestamp(100), &DICTIONARY), 1);
        assert_eq!(named.samples.iter().map(|sample| sample.weight).sum::<u64>(), 7);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn each_round_gets_the_part_of_each_wait_that_falls_in_it(
            waits in vec((1..500_u64, 0..500_u64, 0..50_u64, 1..9_u64), 1..20),
        ) {
            const ROUND: u64 = 100;
            let mut records = Vec::new();
            for (&(begin, asleep, queued, stride), thread) in waits.iter().zip(0..) {
                let record = |time, stack_id, woken| {
                    WaitRecord { time, round: time / ROUND, thread, stack_id, stride, woken }
                };
                records.push(record(begin, StackId(1), 0));
                records.push(record(begin + asleep + queued, StackId::NONE, begin + asleep));
            }
            let (mut open, mut runnable) = (Waits::default(), 0);
            for round in 0..12 {
                let (start, end) = (round * ROUND, (round + 1) * ROUND);
                let mut named = blocked();
                let own = Vec::from_iter(records.iter().copied().filter(|r| r.round == round));
                prop_assert_eq!(open.add_weights(&own, &mut named, None, Timestamp(end), &DICTIONARY), 0);

                let overlap = |&(begin, asleep, queued, stride): &(u64, u64, u64, u64)| {
                    (begin + asleep + queued).min(end).saturating_sub(begin.max(start)) * stride
                };
                let weights = named.samples.iter().map(|sample| sample.weight);
                prop_assert_eq!(weights.sum::<u64>(), waits.iter().map(overlap).sum::<u64>());
                prop_assert_eq!(cairn_profile::count(&named.samples), 1);
                let halves = named.samples.iter().filter(|sample| sample.attributes.tag == Some(Tag::Runnable));
                runnable += halves.map(|sample| sample.weight).sum::<u64>();
            }
            // What was runnable at a round's end counts as waiting until then.
            let in_last_round = |&(begin, asleep, queued, stride): &(u64, u64, u64, u64)| {
                queued.min((begin + asleep + queued) % ROUND) * stride
            };
            prop_assert_eq!(runnable, waits.iter().map(in_last_round).sum::<u64>());
            prop_assert_eq!(open.abandon_all(), 0);
        }
    }
}
