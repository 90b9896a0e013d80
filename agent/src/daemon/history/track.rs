//! The history of one event, within a limit on its memory.

use std::collections::{VecDeque, hash_map};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::{Batch, Event, Frame, FrameKind, Line, Sample, Stack, Traffic};
use foldhash::HashMap;

use super::slot::{Entry, Origin, OriginId, Slot};
use super::snapshot::Snapshot;
use super::stacks::{Stacks, text};
use super::table::Table;
use crate::output::label;

pub const SPAN: Duration = Duration::from_secs(15 * 60);
/// A shorter slot takes the next batch too. Rounds of a second vary a little in length.
const SHORTEST_SLOT: Duration = Duration::from_millis(900);
/// Stands for a stack, or a service, for which even an empty history had no room.
pub const FULL: &str = "[history full]";

pub struct Track {
    pub event: Event,
    slots: VecDeque<Arc<Slot>>,
    slot_bytes: u64,
    stacks: Stacks,
    origins: Table<Arc<Origin>>,
    pub max_bytes: u64,
    /// The arrival of the last slot that left to make room, while it would otherwise be here.
    shed: Option<Instant>,
}

impl Track {
    pub fn new(event: Event, max_bytes: u64) -> Self {
        let (slots, stacks, origins) = Default::default();
        Self { event, slots, slot_bytes: 0, stacks, origins, max_bytes, shed: None }
    }

    pub fn bytes(&self) -> u64 {
        self.slot_bytes + self.stacks.bytes() + self.origins.bytes()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            event: self.event.clone(),
            slots: self.slots.iter().cloned().collect(),
            calls: self.stacks.calls.values(),
            functions: self.stacks.functions.values(),
            origins: self.origins.values(),
            is_shortened: self.shed.is_some(),
        }
    }

    /// Returns the number of samples that left early, or lost their stacks, for lack of room.
    pub fn push(&mut self, batch: &Batch, arrival: Instant) -> u64 {
        let is_old = |time: Instant| arrival.saturating_duration_since(time) >= SPAN;
        self.shed.take_if(|shed| is_old(*shed));
        while let Some(slot) = self.slots.pop_front_if(|slot| is_old(slot.arrival)) {
            self.forget(&slot);
        }

        let mut slot = self.open_slot(batch, arrival);
        let keys = slot.entries.iter().map(|entry| (entry.origin, entry.stack));
        let mut places: HashMap<_, _> = keys.zip(0..).collect();
        let mut origins = HashMap::default();
        let marker =
            Frame { lines: vec![Line::function(FULL)], ..Frame::unknown(FrameKind::Marker) };
        let stand_in = Stack { frames: Arc::new([Arc::new(marker)]), truncation: None };
        let mut shed = self.make_room(&slot);
        for whole in &batch.samples {
            shed += self.make_room(&slot);
            let origin = *origins
                .entry((Arc::as_ptr(&whole.process), whole.tag, whole.stack.truncation))
                .or_insert_with(|| self.hold_origin(whole, &slot));
            let sample = if self.has_room_for_stacks(&slot) {
                whole
            } else {
                shed += whole.count;
                &Sample { stack: stand_in.clone(), ..whole.clone() }
            };
            let Some((stack, self_frame)) = self.stacks.hold(sample, &self.event) else { continue };
            let place = match places.entry((origin, stack)) {
                hash_map::Entry::Occupied(place) => {
                    self.stacks.release(stack);
                    *place.get()
                }
                hash_map::Entry::Vacant(place) => {
                    self.origins.hold_again(origin);
                    slot.entries.push(Entry { origin, stack, self_frame, count: 0, weight: 0 });
                    slot.traffic.extend(self.event.is_gauge().then(Traffic::default));
                    *place.insert(slot.entries.len() - 1)
                }
            };
            let entry = &mut slot.entries[place];
            entry.count = entry.count.saturating_add(sample.count.try_into().unwrap_or(u32::MAX));
            entry.weight = entry.weight.saturating_add(sample.weight);
            if let Some(traffic) = slot.traffic.get_mut(place) {
                *traffic += sample.traffic;
            }
        }
        self.stacks.end_batch();
        for origin in origins.into_values() {
            self.origins.release(origin);
        }

        slot.entries.shrink_to_fit();
        slot.traffic.shrink_to_fit();
        self.slot_bytes += slot.bytes();
        self.slots.push_back(Arc::new(slot));
        shed
    }

    /// The slot for `batch`, which is outside the track's list and its count of bytes.
    fn open_slot(&mut self, batch: &Batch, arrival: Instant) -> Slot {
        let short = self.slots.pop_back_if(|slot| slot.duration < SHORTEST_SLOT);
        self.slot_bytes -= short.as_ref().map_or(0, |slot| slot.bytes());
        let mut slot = short.map_or_else(|| Slot::new(batch.start, arrival), Arc::unwrap_or_clone);
        slot.duration += batch.duration;
        slot.arrival = arrival;
        for (entry, traffic) in slot.entries.iter_mut().zip(&slot.traffic) {
            entry.weight = traffic.left_at_exit;
        }
        slot
    }

    /// The last eighth is kept for the totals of the samples whose stacks find no room.
    fn has_room_for_stacks(&self, open: &Slot) -> bool {
        self.bytes() + open.bytes() < self.max_bytes - self.max_bytes / 8
    }

    /// Returns the number of samples that had to go.
    fn make_room(&mut self, open: &Slot) -> u64 {
        let mut shed = 0;
        while !self.has_room_for_stacks(open)
            && let Some(oldest) = self.slots.pop_front()
        {
            shed += oldest.entries.iter().map(|entry| u64::from(entry.count)).sum::<u64>();
            self.shed = Some(oldest.arrival);
            self.forget(&oldest);
        }
        shed
    }

    fn hold_origin(&mut self, sample: &Sample, open: &Slot) -> OriginId {
        let mut origin = Arc::new(Origin {
            service: text(label::of(&sample.process).service_name()),
            process: text(&sample.process.name),
            tag: sample.tag,
            truncation: sample.stack.truncation,
        });
        if self.bytes() + open.bytes() >= self.max_bytes && !self.origins.contains(&origin) {
            origin = Arc::new(Origin { service: FULL.into(), process: FULL.into(), ..*origin });
        }
        self.origins.hold(origin).0
    }

    fn forget(&mut self, slot: &Slot) {
        self.slot_bytes -= slot.bytes();
        for entry in &slot.entries {
            self.stacks.release(entry.stack);
            self.origins.release(entry.origin);
        }
    }
}
