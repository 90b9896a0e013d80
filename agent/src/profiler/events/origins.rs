//! The stacks that have mapped memory, kept for as long as any of it is mapped.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use cairn_profile::{Footprint, Frame, Process, Sample, Stack, Tag, Traffic};
use foldhash::{HashMap, HashSet};

/// A process's stack, for one kind of mapping.
#[derive(Default)]
pub struct Origin {
    pub still_mapped: Cell<u64>,
    /// In this round.
    pub calls: Cell<u64>,
    pub traffic: RefCell<Traffic>,
}

type Key = (Arc<Process>, Stack, Option<Tag>);

pub struct Origins {
    /// Each with the bytes that it takes.
    known: HashMap<Key, (Rc<Origin>, u64)>,
    /// Each round names its frames afresh. One copy of each is enough.
    frames: HashSet<Arc<Frame>>,
    bytes: u64,
    max_bytes: u64,
}

impl Origins {
    pub fn new(max_bytes: u64) -> Self {
        Self { known: HashMap::default(), frames: HashSet::default(), bytes: 0, max_bytes }
    }

    /// `None` if it is new and there is no room.
    pub fn of(&mut self, sample: &Sample, tag: Option<Tag>) -> Option<Rc<Origin>> {
        let mut key = (Arc::clone(&sample.process), sample.stack.clone(), tag);
        if let Some((origin, _)) = self.known.get(&key) {
            return Some(Rc::clone(origin));
        }
        if self.bytes >= self.max_bytes {
            return None;
        }
        key.1.frames = sample.stack.frames.iter().map(|frame| self.share(frame)).collect();
        let (origin, bytes) = (Rc::default(), sample.footprint() + sample.process.footprint());
        self.bytes += bytes;
        self.known.insert(key, (Rc::clone(&origin), bytes));
        Some(origin)
    }

    /// Adds a sample for each origin that has anything to show, and forgets those that are unused.
    pub fn end_round(&mut self, samples: &mut Vec<Sample>) {
        // Those that the last round's samples have let go of since.
        for frame in self.frames.extract_if(|frame| Arc::strong_count(frame) == 1) {
            self.bytes -= frame.footprint();
        }
        self.known.retain(|(process, stack, tag), (origin, bytes)| {
            let (count, traffic) = (origin.calls.take(), origin.traffic.take());
            let weight = origin.still_mapped.get().saturating_add(traffic.left_at_exit);
            let (process, stack) = (Arc::clone(process), stack.clone());
            let sample = Sample { process, stack, tag: *tag, count, weight, traffic };
            samples.extend((!sample.is_blank()).then_some(sample));
            let is_used = Rc::strong_count(origin) > 1;
            self.bytes -= if is_used { 0 } else { *bytes };
            is_used
        });
    }

    fn share(&mut self, frame: &Arc<Frame>) -> Arc<Frame> {
        self.frames.get(frame).cloned().unwrap_or_else(|| {
            self.bytes += frame.footprint();
            self.frames.insert(Arc::clone(frame));
            Arc::clone(frame)
        })
    }
}
