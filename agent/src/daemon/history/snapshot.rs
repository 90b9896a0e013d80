//! A copy of one event's history, which any thread can read without locking the history.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cairn_profile::{Dictionary, Event, Merger, Profile, Sample};
use serde::Serialize;

/// Milliseconds since 1970 on the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Millis(pub u64);

impl From<SystemTime> for Millis {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// The samples of one stretch of time, which is the finest that the history tells apart.
///
/// They have no addresses, line numbers or PIDs, which would multiply the distinct stacks.
#[derive(Clone)]
pub struct Slot {
    pub start: SystemTime,
    pub duration: Duration,
    /// When its last batch came.
    pub arrival: Instant,
    pub samples: Vec<Sample>,
}

impl Slot {
    pub fn from(&self) -> Millis {
        self.start.into()
    }

    pub fn to(&self) -> Millis {
        Millis(self.from().0.saturating_add(self.duration.as_millis() as u64))
    }
}

pub struct Snapshot {
    pub event: Event,
    /// Oldest first.
    pub slots: Vec<Arc<Slot>>,
    /// Whether it would reach further back with more memory.
    pub is_shortened: bool,
    pub dictionary: Dictionary,
}

impl Snapshot {
    pub fn end(&self) -> Millis {
        self.slots.last().map(|slot| slot.to()).unwrap_or_default()
    }

    /// The slots that lie mostly in `range`, or in which most of `range` lies. If `range` is so
    /// short that there is none, the slots that it touches.
    pub fn slots_in(&self, range: &Range<Millis>) -> Vec<&Slot> {
        let length = |from: Millis, to: Millis| to.0.saturating_sub(from.0);
        let shared = |slot: &Slot| length(slot.from().max(range.start), slot.to().min(range.end));
        let is_mostly_shared = |slot: &&Slot| {
            let shorter = length(slot.from(), slot.to()).min(length(range.start, range.end));
            shared(slot) >= shorter.div_ceil(2)
        };
        let mut touched =
            Vec::from_iter(self.slots.iter().map(|it| &**it).filter(|it| shared(it) > 0));
        if touched.iter().any(is_mostly_shared) {
            touched.retain(is_mostly_shared);
        }
        touched
    }

    /// The samples of one service, or of all. Its start and duration are those of the slots.
    pub fn profile(&self, slots: &[&Slot], service: Option<&str>) -> Profile {
        let mut merger = Merger::new(self.event.clone(), u64::MAX);
        for slot in slots {
            let samples =
                slot.samples.iter().filter(|it| service.is_none_or(|name| name == service_of(it)));
            // Without a limit, nothing is refused.
            _ = merger.add_samples(slot.start, slot.duration, samples);
        }
        merger.finish()
    }
}

pub fn service_of(sample: &Sample) -> &str {
    sample.process().labels.as_ref().map_or("", |labels| labels.service_name())
}
