//! The history of one event, within a limit on its memory.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::text::printable;
use cairn_profile::units::Pid;
use cairn_profile::{
    Attributes, Batch, Context, Dictionary, Event, Footprint, Frame, Id, LabelSet, Process, Sample,
    Stack,
};
use foldhash::HashMap;

use super::seconds::{self, Part};
use super::snapshot::{Millis, Slot, Snapshot};
use crate::output::label;

pub const SPAN: Duration = Duration::from_secs(15 * 60);
/// For this long, slots stay a second long and keep their spans. Then they are joined.
pub const FINE_SPAN: Duration = Duration::from_secs(5 * 60);
/// The same while memory is short.
const LEAST_FINE_SPAN: Duration = Duration::from_secs(60);
const JOINED_SLOT: Duration = Duration::from_secs(10);
/// A slot that is shorter than this takes the next batch too, unless that is long. It is under a second because rounds
/// of a second vary a little in length.
const SHORTEST_SLOT: Duration = Duration::from_millis(900);
/// A slot's own memory, with the counts of its `Arc` and the allocator's headers.
pub const SLOT_BYTES: u64 = size_of::<Slot>() as u64 + 48;
/// Stands for a stack, or a service, for which even an empty history had no room.
pub const FULL: &str = "[history full]";

pub struct Track {
    pub event: Event,
    slots: VecDeque<Arc<Slot>>,
    /// How many of those are too old to be fine, and have been joined where they were.
    joined: usize,
    /// When the first batch began.
    started: Option<Millis>,
    /// For a gauge, its last batch's processes, each with its weight.
    latest: Arc<HashMap<Id<Process>, u64>>,
    footprint: Footprint,
    dictionary: Dictionary,
    /// The stack that has only the marker [`FULL`].
    full: Id<Stack>,
    pub max_bytes: u64,
    /// When the last slot that was evicted for lack of room had arrived. `None` once that slot
    /// would have expired anyway.
    shed: Option<Instant>,
}

impl Track {
    pub fn new(event: Event, max_bytes: u64, dictionary: Dictionary) -> Self {
        let (slots, joined, started, latest, footprint) = Default::default();
        let full = dictionary.stack(&[dictionary.location(&Frame::marker(FULL))]);
        Self {
            event,
            slots,
            joined,
            started,
            latest,
            footprint,
            dictionary,
            full,
            max_bytes,
            shed: None,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.footprint.bytes() + SLOT_BYTES * self.slots.len() as u64
    }

    pub fn snapshot(&self) -> Snapshot {
        let slots = self.slots.iter().cloned().collect();
        Snapshot {
            event: self.event.clone(),
            dictionary: self.dictionary.clone(),
            slots,
            is_shortened: self.shed.is_some(),
            started: self.started.unwrap_or_default(),
            latest: Arc::clone(&self.latest),
        }
    }

    /// Returns the number of samples that left early, or lost their stacks, for lack of room.
    pub fn push(&mut self, batch: &Batch, arrival: Instant) -> u64 {
        let is_old = |time: Instant| arrival.saturating_duration_since(time) >= SPAN;
        self.shed.take_if(|shed| is_old(*shed));
        while self.slots.front().is_some_and(|slot| is_old(slot.arrival)) {
            self.evict();
        }
        while self.join_older_than(FINE_SPAN, arrival) {}
        self.started.get_or_insert(batch.start.into());
        if self.event.is_gauge() {
            let mut latest = HashMap::<_, u64>::default();
            batch
                .samples
                .iter()
                .for_each(|it| *latest.entry(it.process().clone()).or_default() += it.weight);
            self.latest = Arc::new(latest);
        }
        let mut origins = Origins::default();
        seconds::of(batch).iter().map(|part| self.push_part(part, arrival, &mut origins)).sum()
    }

    fn push_part<'a>(
        &mut self,
        part: &Part<'a>,
        arrival: Instant,
        origins: &mut Origins<'a>,
    ) -> u64 {
        let mut filling = Filling::new(self.open_slot(part, arrival));
        let mut shed = self.make_room(arrival);
        for &sample in &part.samples {
            shed += self.make_room(arrival);
            let attributes =
                origins.entry(&sample.attributes).or_insert_with(|| self.origin(sample));
            let (stack, context) = if self.has_room_for_stacks() {
                let context = Context { time: None, ..sample.context().clone() };
                (self.dictionary.without_addresses(&sample.stack), context)
            } else {
                shed += sample.count;
                (self.full.clone(), Context::NONE)
            };
            filling.slot.is_fine |= sample.context().time.is_some() || context.span.is_some();
            let blank = Sample::new(stack, attributes.clone(), 0, 0).within(context);
            filling.add(blank, sample, &mut self.footprint);
        }
        self.slots.push_back(filling.finish());
        shed
    }

    /// The slot for `part`, which is outside the track's list until it is filled.
    fn open_slot(&mut self, part: &Part, arrival: Instant) -> Slot {
        let is_short = |slot: &mut Arc<Slot>| {
            slot.duration < SHORTEST_SLOT && part.duration < 2 * SHORTEST_SLOT
        };
        let short = self.slots.pop_back_if(is_short);
        self.joined = self.joined.min(self.slots.len());
        let mut slot = short.map_or_else(|| Slot::empty(part.start, arrival), Arc::unwrap_or_clone);
        (slot.duration, slot.arrival) = (slot.duration + part.duration, arrival);
        slot.samples.iter_mut().for_each(|it| it.outdate(&self.event));
        slot
    }

    /// Joins the oldest fine slots into one that has no spans. Returns false if none is that old.
    fn join_older_than(&mut self, age: Duration, now: Instant) -> bool {
        let is_due =
            |slot: &&Arc<Slot>| now.saturating_duration_since(slot.arrival) >= age + JOINED_SLOT;
        let Some(first) = self.slots.get(self.joined).filter(is_due) else { return false };
        if first.is_fine {
            let mut filling = Filling::new(Slot::empty(first.start, first.arrival));
            while filling.slot.duration < JOINED_SLOT
                && self.slots.get(self.joined).is_some_and(|it| it.is_fine || it.samples.is_empty())
                && let Some(fine) = self.slots.remove(self.joined)
            {
                filling.slot.duration += fine.duration;
                filling.slot.arrival = fine.arrival;
                for sample in &fine.samples {
                    let blank =
                        sample.blank().within(Context { span: None, ..sample.context().clone() });
                    filling.add(blank, sample, &mut self.footprint);
                    self.footprint.remove(sample);
                }
            }
            self.slots.insert(self.joined, filling.finish());
        }
        self.joined += 1;
        true
    }

    /// Removes the oldest slot.
    fn evict(&mut self) -> Option<Arc<Slot>> {
        let oldest = self.slots.pop_front()?;
        self.joined = self.joined.saturating_sub(1);
        oldest.samples.iter().for_each(|sample| self.footprint.remove(sample));
        Some(oldest)
    }

    /// The last eighth is kept for the totals of the samples whose stacks find no room.
    fn has_room_for_stacks(&self) -> bool {
        self.bytes() < self.max_bytes - self.max_bytes / 8
    }

    /// Returns the number of samples that had to go, and had not been counted as shed before.
    fn make_room(&mut self, now: Instant) -> u64 {
        while !self.has_room_for_stacks() && self.join_older_than(LEAST_FINE_SPAN, now) {}
        let mut shed = 0;
        while !self.has_room_for_stacks()
            && let Some(oldest) = self.evict()
        {
            self.shed = Some(oldest.arrival);
            let with_stacks = oldest.samples.iter().filter(|sample| sample.stack != self.full);
            shed += with_stacks.map(|sample| sample.count).sum::<u64>();
        }
        shed
    }

    /// The sample's attributes, with nothing of its process but its names and its service.
    fn origin(&self, sample: &Sample) -> Id<Attributes> {
        let named = |name: &str, script: Option<&String>, service: &str| {
            self.dictionary.intern(Process {
                script: script.map(|script| printable(script).into()),
                labels: Some(Arc::new(LabelSet::new(service, []))),
                ..Process::named(Pid(0), &printable(name))
            })
        };
        let (own, attributes) = (sample.process(), Attributes::clone(&sample.attributes));
        let process = named(&own.name, own.script.as_ref(), label::of(own).service_name());
        let origin = self.dictionary.intern(Attributes { process, ..attributes.clone() });
        if self.bytes() < self.max_bytes || self.footprint.holds(&origin) {
            return origin;
        }
        self.dictionary.intern(Attributes {
            process: named(FULL, None, FULL),
            thread: None,
            ..attributes
        })
    }
}

/// For the attributes in a batch, those that the history keeps.
type Origins<'a> = HashMap<&'a Id<Attributes>, Id<Attributes>>;

/// A slot that samples are being added to.
struct Filling {
    slot: Slot,
    positions: HashMap<(usize, usize, Context), usize>,
}

impl Filling {
    fn new(slot: Slot) -> Self {
        Self { positions: slot.samples.iter().map(Self::key).zip(0..).collect(), slot }
    }

    fn key(sample: &Sample) -> (usize, usize, Context) {
        (sample.stack.number(), sample.attributes.number(), sample.context().clone())
    }

    /// Adds one sample's values to the entry that `blank` stands for.
    fn add(&mut self, blank: Sample, values: &Sample, footprint: &mut Footprint) {
        let samples = &mut self.slot.samples;
        let position = match self.positions.entry(Self::key(&blank)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                footprint.add(&blank);
                samples.push(blank);
                *new.insert(samples.len() - 1)
            }
        };
        footprint.add_values(&mut samples[position], values);
    }

    fn finish(mut self) -> Arc<Slot> {
        self.slot.samples.shrink_to_fit();
        Arc::new(self.slot)
    }
}
