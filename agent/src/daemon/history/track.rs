//! The history of one event, within a limit on its memory.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::text::printable;
use cairn_profile::units::Pid;
use cairn_profile::{
    Attributes, Batch, Cgroups, Dictionary, Event, Footprint, Frame, Id, LabelSet, Process, Sample,
    Stack,
};
use foldhash::HashMap;

use super::snapshot::{Slot, Snapshot};
use crate::output::label;

pub const SPAN: Duration = Duration::from_secs(15 * 60);
/// A slot that is shorter than this takes the next batch too. It is under a second because rounds
/// of a second vary a little in length.
const SHORTEST_SLOT: Duration = Duration::from_millis(900);
/// A slot's own memory, with the counts of its `Arc` and the allocator's headers.
pub const SLOT_BYTES: u64 = size_of::<Slot>() as u64 + 48;
/// Stands for a stack, or a service, for which even an empty history had no room.
pub const FULL: &str = "[history full]";

pub struct Track {
    pub event: Event,
    slots: VecDeque<Arc<Slot>>,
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
        let (slots, footprint) = Default::default();
        let full = dictionary.stack(&[dictionary.location(&Frame::marker(FULL))]);
        Self { event, slots, footprint, dictionary, full, max_bytes, shed: None }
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
        }
    }

    /// Returns the number of samples that left early, or lost their stacks, for lack of room.
    pub fn push(&mut self, batch: &Batch, arrival: Instant) -> u64 {
        let is_old = |time: Instant| arrival.saturating_duration_since(time) >= SPAN;
        self.shed.take_if(|shed| is_old(*shed));
        while let Some(slot) = self.slots.pop_front_if(|slot| is_old(slot.arrival)) {
            slot.samples.iter().for_each(|sample| self.footprint.remove(sample));
        }

        let mut slot = self.open_slot(batch, arrival);
        let keys = slot.samples.iter().map(|it| (it.stack.number(), it.attributes.number()));
        let mut positions: HashMap<_, _> = keys.zip(0..).collect();

        let mut origins = HashMap::default();
        let mut shed = self.make_room();
        for sample in &batch.samples {
            shed += self.make_room();
            let attributes =
                origins.entry(&sample.attributes).or_insert_with(|| self.origin(sample));
            let stack = if self.has_room_for_stacks() {
                self.dictionary.without_addresses(&sample.stack)
            } else {
                shed += sample.count;
                self.full.clone()
            };
            let position = match positions.entry((stack.number(), attributes.number())) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let blank = Sample::new(stack, attributes.clone(), 0, 0);
                    self.footprint.add(&blank);
                    slot.samples.push(blank);
                    *new.insert(slot.samples.len() - 1)
                }
            };
            self.footprint.add_values(&mut slot.samples[position], sample);
        }
        slot.samples.shrink_to_fit();
        self.slots.push_back(Arc::new(slot));
        shed
    }

    /// The slot for `batch`, which is outside the track's list until it is filled.
    fn open_slot(&mut self, batch: &Batch, arrival: Instant) -> Slot {
        let new =
            || Slot { start: batch.start, duration: Duration::ZERO, arrival, samples: Vec::new() };
        let short = self.slots.pop_back_if(|slot| slot.duration < SHORTEST_SLOT);
        let mut slot = short.map_or_else(new, Arc::unwrap_or_clone);
        (slot.duration, slot.arrival) = (slot.duration + batch.duration, arrival);
        slot.samples.iter_mut().for_each(|it| it.weight = it.lasting_weight(&self.event));
        slot
    }

    /// The last eighth is kept for the totals of the samples whose stacks find no room.
    fn has_room_for_stacks(&self) -> bool {
        self.bytes() < self.max_bytes - self.max_bytes / 8
    }

    /// Returns the number of samples that had to go, and had not been counted as shed before.
    fn make_room(&mut self) -> u64 {
        let mut shed = 0;
        while !self.has_room_for_stacks()
            && let Some(oldest) = self.slots.pop_front()
        {
            self.shed = Some(oldest.arrival);
            for sample in &oldest.samples {
                shed += if sample.stack == self.full { 0 } else { sample.count };
                self.footprint.remove(sample);
            }
        }
        shed
    }

    /// The sample's attributes, with nothing of its process but the name and the service.
    fn origin(&self, sample: &Sample) -> Id<Attributes> {
        let named = |name: &str, service: &str| {
            let process = self.dictionary.intern(Process {
                // To a reader of pprof, a label of zero is no label.
                pid: Pid(0),
                name: printable(name).into_owned(),
                executable: None,
                kernel_thread: false,
                cgroups: Cgroups::default(),
                identity: 0,
                labels: Some(Arc::new(LabelSet::new(service, []))),
            });
            self.dictionary.intern(Attributes {
                process,
                thread: None,
                ..Attributes::clone(&sample.attributes)
            })
        };
        let origin = named(&sample.process().name, label::of(sample.process()).service_name());
        if self.bytes() < self.max_bytes || self.footprint.holds(&origin) {
            origin
        } else {
            named(FULL, FULL)
        }
    }
}
