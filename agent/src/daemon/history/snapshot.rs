//! One event's history at one moment, which can be read on any thread without holding it up.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::{Event, Traffic};

use super::slot::{Millis, Origin, Slot};
use super::stacks::{Call, CallId, Function, FunctionId};
use super::table::Values;

pub struct Snapshot {
    pub event: Event,
    /// Oldest first.
    pub slots: Vec<Arc<Slot>>,
    pub calls: Values<Call>,
    pub functions: Values<Arc<Function>>,
    pub origins: Values<Arc<Origin>>,
    /// Whether it would reach further back with more memory.
    pub is_shortened: bool,
}

/// Some of a snapshot's slots, oldest first.
pub struct Window<'a> {
    snapshot: &'a Snapshot,
    pub slots: Vec<&'a Slot>,
}

/// Samples with one origin and one stack.
#[derive(Clone, Copy)]
pub struct Total<'a> {
    pub origin: &'a Origin,
    pub stack: CallId,
    pub self_frame: FunctionId,
    pub count: u64,
    pub weight: u64,
}

impl Snapshot {
    pub fn end(&self) -> Millis {
        self.slots.last().map(|slot| slot.to()).unwrap_or_default()
    }

    /// The slots that lie mostly in `range`, or in which most of `range` lies.
    pub fn window(&self, range: &Range<Millis>) -> Window<'_> {
        let length = |from: Millis, to: Millis| to.0.saturating_sub(from.0);
        let belongs = |slot: &&Slot| {
            let shared = length(slot.from().max(range.start), slot.to().min(range.end));
            let shorter = length(slot.from(), slot.to()).min(length(range.start, range.end));
            shared > 0 && shared >= shorter.div_ceil(2)
        };
        Window { snapshot: self, slots: self.slots.iter().map(|s| &**s).filter(belongs).collect() }
    }

    /// Leaf first, each with its function.
    pub fn calls(&self, stack: CallId) -> impl Iterator<Item = (CallId, FunctionId)> {
        let mut next = Some(stack);
        iter::from_fn(move || {
            let id = next?;
            let call = self.calls.get(id)?;
            next = call.caller;
            Some((id, call.function))
        })
    }
}

impl<'a> Window<'a> {
    pub fn duration(&self) -> Duration {
        self.slots.iter().map(|slot| slot.duration).sum()
    }

    /// Every slot's entries, with weights that add up. Of a level, only the last slot counts,
    /// and what exited processes had left.
    pub fn entries(&self, service: Option<&str>) -> impl Iterator<Item = (Total<'a>, Traffic)> {
        let (origins, slots) = (&self.snapshot.origins, self.slots.len());
        self.slots.iter().zip(1..).flat_map(move |(slot, number)| {
            slot.entries.iter().enumerate().filter_map(move |(place, entry)| {
                let origin = origins.get(entry.origin)?;
                let traffic = slot.traffic.get(place);
                let outdated = traffic.filter(|_| number < slots);
                let total = Total {
                    origin,
                    stack: entry.stack,
                    self_frame: entry.self_frame,
                    count: entry.count.into(),
                    weight: outdated.map_or(entry.weight, |traffic| traffic.left_at_exit),
                };
                let is_wanted = service.is_none_or(|service| *origin.service == *service);
                is_wanted.then(|| (total, traffic.copied().unwrap_or_default()))
            })
        })
    }

    /// One for each origin and stack.
    pub fn totals(&self, service: Option<&str>) -> Vec<Total<'a>> {
        let (mut places, mut totals) = (HashMap::new(), Vec::new());
        for (entry, _) in self.entries(service) {
            let place = *places.entry(entry.key()).or_insert_with(|| {
                totals.push(Total { count: 0, weight: 0, ..entry });
                totals.len() - 1
            });
            totals[place].count += entry.count;
            totals[place].weight = totals[place].weight.saturating_add(entry.weight);
        }
        totals
    }
}

impl Total<'_> {
    pub fn key(&self) -> (*const Origin, CallId) {
        (self.origin, self.stack)
    }
}
