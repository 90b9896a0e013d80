//! A copy of one event's history, which any thread can read without locking the history.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cairn_profile::{Dictionary, Event, Id, Merger, Process, Profile, Sample};
use foldhash::HashMap;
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
    /// Whether it is yet to be joined with its neighbours, once it is old.
    pub is_fine: bool,
    pub samples: Vec<Sample>,
}

impl Slot {
    pub fn empty(start: SystemTime, arrival: Instant) -> Self {
        Self { start, duration: Duration::ZERO, arrival, is_fine: false, samples: Vec::new() }
    }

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
    /// When the daemon began to sample, or zero before its first batch.
    pub started: Millis,
    /// For a gauge, the processes that it last had, each with its weight.
    pub latest: Arc<HashMap<Id<Process>, u64>>,
    pub dictionary: Dictionary,
}

/// Why the history lacks a range, or a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub is_whole: bool,
    /// A sentence without its capital and its full stop.
    pub why: String,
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

    /// `None` if the history has all of `range`, give or take a second. An end of `u64::MAX` means
    /// the present.
    pub fn gap(&self, range: &Range<Millis>) -> Option<Gap> {
        const SLACK: u64 = 1000;
        let first = self.slots.first().map_or_else(|| SystemTime::now().into(), |slot| slot.from());
        let is_live = range.end.0 == u64::MAX;
        let is_whole = !is_live && self.slots_in(range).is_empty();
        let extent = if is_whole {
            "this range is not in the history"
        } else {
            "only a part of this range is in the history"
        };
        let is_early = range.start < first && (is_whole || first.0 - range.start.0 > SLACK);
        let cause = match () {
            () if !is_early
                && !is_whole
                && (is_live || range.end.0.saturating_sub(self.end().0) <= SLACK) =>
            {
                return None;
            }
            () if !is_early && range.end > self.end() => "it reaches into the future",
            () if !is_early => "the node's clock was set, or Cairn fell behind",
            () if self.is_shortened && range.end > self.started => {
                "older samples were shed to stay within limits.history_memory"
            }
            () if first > self.started && range.end > self.started && self.started.0 > 0 => {
                "Cairn keeps the last 15 minutes"
            }
            () => "it goes back to before Cairn last started",
        };
        Some(Gap { is_whole, why: format!("{extent}: {cause}") })
    }

    /// The samples that are wanted. Its start and duration are those of the slots.
    pub fn profile(&self, slots: &[&Slot], mut is_wanted: impl FnMut(&Sample) -> bool) -> Profile {
        let mut merger = Merger::new(self.event.clone(), u64::MAX);
        for slot in slots {
            let samples = slot.samples.iter().filter(|sample| is_wanted(sample));
            // Without a limit, nothing is refused.
            _ = merger.add_samples(slot.start, slot.duration, samples);
        }
        merger.finish()
    }
}

pub fn service_of(sample: &Sample) -> &str {
    sample.process().labels.as_ref().map_or("", |labels| labels.service_name())
}

/// What tells apart the processes of one service: the script that each runs, or else its name.
pub fn process_of(sample: &Sample) -> &str {
    sample.process().script.as_ref().unwrap_or(&sample.process().name)
}
