//! Batches, and the profile that they add up to.

use std::collections::hash_map::Entry;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use crate::accounts::SampleCounts;
use crate::event::Event;
use crate::footprint::Footprint;
use crate::sample::{Key, Sample};

/// A slot in the table of positions, and as much again for the room that lists and tables keep.
const POSITION_BYTES: u64 = 96;

/// A round is the time between two collections of the kernel's counts. Rounds are numbered from
/// zero, in the order in which they are delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Round(pub u64);

/// All samples of one event in one round.
#[derive(Clone, Debug)]
pub struct Batch {
    pub round: Round,
    pub event: Event,
    pub start: SystemTime,
    /// Measured on the monotonic clock.
    pub duration: Duration,
    pub accounts: SampleCounts,
    pub samples: Vec<Sample>,
}

/// The samples of consecutive batches, with one entry for each stack and set of attributes.
#[derive(Clone, Debug)]
pub struct Profile {
    pub event: Event,
    pub start: SystemTime,
    pub duration: Duration,
    pub samples: Vec<Sample>,
}

/// Adds batches up to a profile, in a limited amount of memory.
pub struct Merger {
    event: Event,
    start: Option<SystemTime>,
    duration: Duration,
    samples: Vec<Sample>,
    positions: HashMap<Key, usize>,
    footprint: Footprint,
    pub max_bytes: u64,
}

impl Merger {
    pub fn new(event: Event, max_bytes: u64) -> Self {
        let (start, duration, samples, positions, footprint) = Default::default();
        Self { event, start, duration, samples, positions, footprint, max_bytes }
    }

    pub fn bytes(&self) -> u64 {
        self.footprint.bytes() + POSITION_BYTES * self.samples.len() as u64
    }

    /// Returns the number of samples for which there was no room. Known stacks always have room.
    #[must_use]
    pub fn add(&mut self, batch: &Batch) -> u64 {
        self.add_samples(batch.start, batch.duration, &batch.samples)
    }

    /// As [`Self::add`], for any samples that follow those before them.
    #[must_use]
    pub fn add_samples<'a>(
        &mut self,
        start: SystemTime,
        duration: Duration,
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> u64 {
        self.start.get_or_insert(start);
        self.duration += duration;
        if self.event.is_gauge() {
            self.samples.iter_mut().for_each(|it| it.weight = it.lasting_weight(&self.event));
        }
        let mut refused = 0;
        for sample in samples {
            let has_room = self.bytes() < self.max_bytes;
            match self.positions.entry(sample.key()) {
                Entry::Occupied(known) => self.samples[*known.get()].add(sample),
                Entry::Vacant(new) if has_room => {
                    new.insert(self.samples.len());
                    // With no limit there is nothing to measure.
                    if self.max_bytes < u64::MAX {
                        self.footprint.add(sample);
                    }
                    self.samples.push(sample.clone());
                }
                Entry::Vacant(_) => refused += sample.count,
            }
        }
        refused
    }

    pub fn finish(mut self) -> Profile {
        self.samples.retain(|sample| !sample.is_blank());
        let Self { event, start, duration, samples, .. } = self;
        Profile { event, start: start.unwrap_or_else(SystemTime::now), duration, samples }
    }
}
