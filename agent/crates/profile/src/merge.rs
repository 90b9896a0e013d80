//! Batches, and the profile that they add up to.

use std::collections::hash_map::Entry;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use crate::accounts::SampleCounts;
use crate::context::Context;
use crate::dictionary::Dictionary;
use crate::event::Event;
use crate::footprint::Footprint;
use crate::frame::Frame;
use crate::sample::Sample;

/// A slot in the table of positions, and as much again for the room that lists and tables keep.
const POSITION_BYTES: u64 = 96;

/// A stack, attributes and a context. Samples with equal keys can be added up.
type Key = (usize, usize, Option<Box<Context>>);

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

/// The samples of consecutive batches, with one entry for each stack, attributes and context.
#[derive(Clone, Debug)]
pub struct Profile {
    pub event: Event,
    pub start: SystemTime,
    pub duration: Duration,
    pub samples: Vec<Sample>,
}

impl Profile {
    pub fn is_timed(&self) -> bool {
        self.samples.iter().any(|sample| sample.context().time.is_some())
    }

    /// The same, with each sample's thread as the root of its stack, for formats that have no labels.
    pub fn with_thread_frames(&self, dictionary: &Dictionary) -> Self {
        let mut profile = self.clone();
        for sample in &mut profile.samples {
            let text = match &sample.attributes.thread {
                Some(thread) if thread.tid.0 == 0 => thread.name.to_string(),
                Some(thread) => format!("{}/{}", &*thread.name, thread.tid),
                None => "[unknown thread]".to_owned(),
            };
            let root = dictionary.location(&Frame::marker(&text));
            sample.stack =
                dictionary.stack(&Vec::from_iter(sample.stack.leaf_first().chain([&root])));
        }
        profile
    }
}

/// Adds batches up to a profile, in a limited amount of memory.
pub struct Merger {
    event: Event,
    start: Option<SystemTime>,
    duration: Duration,
    samples: Vec<Sample>,
    positions: HashMap<Key, usize>,
    /// How many of those keys have a context.
    contexts: u64,
    footprint: Footprint,
    pub max_bytes: u64,
    /// Whether samples that differ only in their time stay apart.
    pub keeps_times: bool,
    /// The samples that have kept their stack, and lost their context for lack of room.
    pub stripped: u64,
}

impl Merger {
    pub fn new(event: Event, max_bytes: u64) -> Self {
        let (start, duration, samples, positions, contexts, footprint, keeps_times, stripped) =
            Default::default();
        Self {
            event,
            start,
            duration,
            samples,
            positions,
            contexts,
            footprint,
            max_bytes,
            keeps_times,
            stripped,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.footprint.bytes() + POSITION_BYTES * (self.samples.len() as u64 + self.contexts)
    }

    /// Returns the number of samples for which there was no room. Known stacks always have room,
    /// and the last quarter of the room is for stacks alone.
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
            self.samples.iter_mut().for_each(|it| it.outdate(&self.event));
        }
        samples.into_iter().map(|sample| self.add_sample(sample)).sum()
    }

    fn add_sample(&mut self, sample: &Sample) -> u64 {
        let time = sample.context().time.filter(|_| self.keeps_times);
        let mut context = Context { time, ..sample.context().clone() };
        let is_crowded = self.bytes() >= self.max_bytes / 4 * 3 && context != Context::NONE;
        if is_crowded && !self.positions.contains_key(&key(sample, &context)) {
            (context, self.stripped) = (Context::NONE, self.stripped + sample.count);
        }
        let has_room = self.bytes() < self.max_bytes;
        match self.positions.entry(key(sample, &context)) {
            Entry::Occupied(known) => self.samples[*known.get()].add(sample),
            Entry::Vacant(new) if has_room => {
                new.insert(self.samples.len());
                let sample = sample.clone().within(context);
                // With no limit there is nothing to measure.
                if self.max_bytes < u64::MAX {
                    self.footprint.add(&sample);
                }
                self.contexts += u64::from(*sample.context() != Context::NONE);
                self.samples.push(sample);
            }
            Entry::Vacant(_) => return sample.count,
        }
        0
    }

    pub fn finish(mut self) -> Profile {
        self.samples.retain(|sample| !sample.is_blank());
        let Self { event, start, duration, samples, .. } = self;
        Profile { event, start: start.unwrap_or_else(SystemTime::now), duration, samples }
    }
}

fn key(sample: &Sample, context: &Context) -> Key {
    let context = (*context != Context::NONE).then(|| Box::new(context.clone()));
    (sample.stack.number(), sample.attributes.number(), context)
}
