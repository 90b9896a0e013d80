//! The stacks that have mapped or allocated memory, kept for as long as any of it is there.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cairn_profile::{Attributes, Context, Dictionary, Footprint, Id, Sample, Stack, Tag, Traffic};
use foldhash::HashMap;

/// An origin and its slot in the table.
const ORIGIN_BYTES: u64 = 160;

/// An origin is a stack that takes memory. These are its totals, for one process and one kind of
/// mapping.
#[derive(Default)]
pub struct Origin {
    /// That are still mapped, or in use.
    pub bytes: Cell<u64>,
    pub objects: Cell<u64>,
    /// In this round.
    pub calls: Cell<u64>,
    pub traffic: RefCell<Traffic>,
}

pub struct Origins {
    known: HashMap<(Id<Stack>, Id<Attributes>), Rc<Origin>>,
    dictionary: Dictionary,
    footprint: Footprint,
    max_bytes: u64,
}

impl Origins {
    pub fn new(dictionary: Dictionary, max_bytes: u64) -> Self {
        Self { known: HashMap::default(), dictionary, footprint: Footprint::default(), max_bytes }
    }

    /// `None` if it is new and there is no room.
    pub fn of(&mut self, sample: &Sample, tag: Option<Tag>) -> Option<Rc<Origin>> {
        // Memory outlives the request that mapped it, so only its thread is kept.
        let sample = self.dictionary.with_tag(sample, tag).within(Context::NONE);
        let key = (sample.stack.clone(), sample.attributes.clone());
        if !self.known.contains_key(&key) {
            if self.footprint.bytes() + ORIGIN_BYTES * self.known.len() as u64 >= self.max_bytes {
                return None;
            }
            self.footprint.add(&sample);
        }
        Some(Rc::clone(self.known.entry(key).or_default()))
    }

    /// Adds a sample for each origin that has anything to show, and forgets those that are unused.
    pub fn end_round(&mut self, samples: &mut Vec<Sample>) {
        self.known.retain(|(stack, attributes), origin| {
            let (count, mut traffic) = (origin.calls.take(), origin.traffic.take());
            traffic.objects = origin.objects.get() + traffic.objects_left_at_exit;
            let weight = origin.bytes.get().saturating_add(traffic.left_at_exit);
            let mut sample = Sample::new(stack.clone(), attributes.clone(), count, weight);
            let is_used = Rc::strong_count(origin) > 1;
            if !is_used {
                self.footprint.remove(&sample);
            }
            sample.add_traffic(traffic);
            samples.extend((!sample.is_blank()).then_some(sample));
            is_used
        });
    }
}
