//! One round's stacks, and their counts.

use std::collections::BTreeSet;
use std::sync::Arc;

use cairn_ebpf::runtimes::CodeId;
use cairn_ebpf::sampling::{Count, CountKey, MAX_FRAMES, StackId};
use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::units::{Pid, Timestamp};
use cairn_profile::{Dictionary, Text};
use foldhash::HashMap;

use super::sample::{Counted, Description};
use super::trace::{RawFrame, Trace};
use crate::profiler::model::Unannounced;

/// A round has room for this many frames for each stack that it has room for.
pub const USUAL_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    pub weight: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RoundLimits {
    /// The keys that the kernel's map of counts holds. A round takes twice as many stacks, since it
    /// also has the cold ones, and those whose key the map then refused.
    pub capacity: usize,
    /// For each event, whether records of its own refer to its samples by their stack IDs.
    pub has_stack_ids: [bool; MAX_EVENTS],
    /// Likewise records of context, without which a sample loses no weight.
    pub has_context: [bool; MAX_EVENTS],
}

#[derive(Default)]
pub struct RoundStacks {
    pub totals: HashMap<Arc<Trace>, Totals>,
    pub descriptions: HashMap<CodeId, Description>,
    /// The names of the VMs that have turned out to be unreadable.
    pub refused: HashMap<Pid, Text>,
    pub stack_ids: HashMap<StackId, Arc<Trace>>,
    /// For each event, the samples whose stack there was no room for.
    pub dropped: [u64; MAX_EVENTS],

    /// The stacks that the kernel is counting.
    keys: HashMap<CountKey, Arc<Trace>>,
    unannounced: BTreeSet<(Pid, Timestamp)>,
    frames: usize,
    /// Of the stack IDs, those that only context needs.
    context_ids: usize,
    limits: RoundLimits,
}

impl RoundStacks {
    pub fn new(limits: RoundLimits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Whether the round should end now, before anything has to be dropped.
    pub fn is_half_full(&self) -> bool {
        self.load() >= self.limits.capacity.div_ceil(2)
    }

    fn is_full(&self) -> bool {
        self.load() >= 2 * self.limits.capacity
    }

    /// The number of usual stacks that would take as much memory as the fullest table does.
    fn load(&self) -> usize {
        // Even the smallest limit leaves room for a few of the deepest stacks.
        let frames = self.frames.saturating_sub(16 * MAX_FRAMES);
        let keys =
            self.keys.len() + self.stack_ids.len() - self.context_ids.min(self.stack_ids.len());
        keys.max(self.totals.len()).max(frames / USUAL_DEPTH).max(self.unannounced.len())
    }

    /// The symbolizer counts the frames whose description found no room.
    pub fn describe(&mut self, description: Description) {
        if !self.is_full() && !self.descriptions.contains_key(&description.header.id) {
            self.frames += description.body.len() / size_of::<RawFrame>();
            self.descriptions.insert(description.header.id, description);
        }
    }

    /// Returns the round's own copy of the trace, if there is room for it.
    pub fn add(&mut self, trace: Trace, counted: Counted) -> Option<Arc<Trace>> {
        let is_full = self.is_full();
        let trace = match self.totals.get_key_value(&trace) {
            Some((known, _)) => Some(Arc::clone(known)),
            None if is_full => None,
            None => {
                self.frames += trace.frames.raw.len() + 2 * trace.frames.generated.len();
                let trace = Arc::new(trace);
                self.totals.insert(Arc::clone(&trace), Totals::default());
                Some(trace)
            }
        };
        match counted {
            Counted::Here { key, weight } => {
                let lacks_room = is_full && self.limits.has_stack_ids[event_of(&key)];
                self.count(
                    &key,
                    trace.clone().filter(|_| !lacks_room),
                    Totals { samples: 1, weight },
                );
            }
            Counted::InKernel(key) => {
                self.keys.extend(trace.clone().filter(|_| !is_full).map(|trace| (key, trace)));
            }
        }
        trace
    }

    /// Notes a change of code that no hook announced.
    pub fn suspect(&mut self, Unannounced { pid, time }: Unannounced) {
        self.unannounced.insert((pid, time));
    }

    /// Adds the kernel's counts, once all the round's stacks are in. `earlier` finds the stack of a
    /// key whose frames were sent in an earlier round.
    pub fn settle(
        &mut self,
        counts: Vec<(CountKey, Count)>,
        dictionary: &Dictionary,
        mut earlier: impl FnMut(&CountKey) -> Option<Arc<Trace>>,
    ) {
        let mut keys = std::mem::take(&mut self.keys);
        for (key, count) in counts {
            let mut trace = keys.remove(&key).or_else(|| earlier(&key));
            if self.straddles_a_change(&key, &count) {
                trace = trace.map(|trace| Arc::new(trace.without_user_frames(dictionary)));
            }
            self.count(&key, trace, Totals { samples: count.samples, weight: count.weight });
        }
        self.totals.retain(|_, totals| totals.samples > 0);
    }

    /// Whether the process's code changed unannounced while this key was counted. If so, the key's
    /// samples may not all have seen the same code.
    fn straddles_a_change(&self, key: &CountKey, count: &Count) -> bool {
        let pid = Pid(key.pid);
        let next = self.unannounced.range((pid, Timestamp(key.generation.0))..).next();
        key.generation.0 != 0 && next.is_some_and(|&change| change <= (pid, Timestamp(count.last)))
    }

    fn count(&mut self, key: &CountKey, trace: Option<Arc<Trace>>, more: Totals) {
        let Some(trace) = trace else {
            self.dropped[event_of(key)] += more.samples;
            return;
        };
        let entry = self.totals.entry(trace);
        let is_needed = self.limits.has_stack_ids[event_of(key)];
        let has_room = self.context_ids < 8 * self.limits.capacity;
        if is_needed || self.limits.has_context[event_of(key)] && has_room {
            self.context_ids += usize::from(!is_needed);
            // Store the table's own copy, because the symbolizer identifies a trace by its address.
            self.stack_ids.insert(key.stack_id(), Arc::clone(entry.key()));
        }
        let totals = entry.or_default();
        totals.samples += more.samples;
        totals.weight += more.weight;
    }
}

fn event_of(key: &CountKey) -> usize {
    key.event as usize % MAX_EVENTS
}
