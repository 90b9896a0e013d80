use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};

use super::{Batch, Event, Frame, Line, Process, Sample, Stack, Tag};

/// The samples of consecutive batches, with one entry for each process and stack.
#[derive(Clone, Debug)]
pub struct Profile {
    pub event: Event,
    pub start: SystemTime,
    pub duration: Duration,
    pub samples: Vec<Sample>,
}

/// Adds batches up to a profile, in a limited amount of memory.
pub struct Merger {
    event: Event,
    start: Option<SystemTime>,
    duration: Duration,
    samples: Vec<Sample>,
    positions: HashMap<Key, usize>,
    /// One copy of each frame, so that stacks can be compared by their pointers.
    frames: HashSet<Arc<Frame>>,
    processes: HashSet<Arc<Process>>,
    bytes: u64,
    max_bytes: u64,
}

#[derive(PartialEq, Eq)]
struct Key(Arc<Process>, Stack, Option<Tag>);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
        for frame in self.1.frames.iter() {
            Arc::as_ptr(frame).hash(state);
        }
    }
}

impl Merger {
    pub fn new(event: Event, max_bytes: u64) -> Self {
        Self {
            event,
            start: None,
            duration: Duration::ZERO,
            samples: Vec::new(),
            positions: HashMap::default(),
            frames: HashSet::default(),
            processes: HashSet::default(),
            bytes: 0,
            max_bytes,
        }
    }

    /// Returns the number of samples for which there was no room. Known stacks always have room.
    #[must_use]
    pub fn add(&mut self, batch: &Batch) -> u64 {
        self.start.get_or_insert(batch.start);
        self.duration += batch.duration;
        if self.event.is_gauge() {
            self.samples.iter_mut().for_each(|sample| sample.weight = sample.traffic.left_at_exit);
        }
        let mut seen = HashMap::default();
        let mut refused = 0;
        for sample in &batch.samples {
            if self.add_sample(sample, &mut seen).is_none() {
                refused += sample.count;
            }
        }
        refused
    }

    pub fn finish(mut self) -> Profile {
        self.samples.retain(|sample| !sample.is_blank());
        Profile {
            event: self.event,
            start: self.start.unwrap_or_else(SystemTime::now),
            duration: self.duration,
            samples: self.samples,
        }
    }

    /// `seen` spares hashing a frame's text more than once for each batch.
    fn add_sample(
        &mut self,
        sample: &Sample,
        seen: &mut HashMap<*const Frame, Option<Arc<Frame>>>,
    ) -> Option<()> {
        let has_room = self.bytes < self.max_bytes;
        let bytes = &mut self.bytes;
        let process = intern(&mut self.processes, &sample.process, has_room, bytes)?;
        let frames = sample.stack.frames.iter().map(|frame| {
            seen.entry(Arc::as_ptr(frame))
                .or_insert_with(|| intern(&mut self.frames, frame, has_room, bytes))
                .clone()
        });
        let stack =
            Stack { frames: frames.collect::<Option<_>>()?, truncation: sample.stack.truncation };
        let key = Key(process, stack, sample.tag);
        if let Some(&position) = self.positions.get(&key) {
            let total = &mut self.samples[position];
            total.count += sample.count;
            total.weight = total.weight.saturating_add(sample.weight);
            total.traffic += sample.traffic;
            return Some(());
        }
        has_room.then(|| {
            self.bytes += sample.footprint();
            self.samples.push(Sample { process: key.0.clone(), stack: key.1.clone(), ..*sample });
            self.positions.insert(key, self.samples.len() - 1);
        })
    }
}

fn intern<T: Footprint + Hash + Eq>(
    known: &mut HashSet<Arc<T>>,
    value: &Arc<T>,
    has_room: bool,
    bytes: &mut u64,
) -> Option<Arc<T>> {
    known.get(value).cloned().or_else(|| {
        has_room.then(|| {
            *bytes += value.footprint();
            known.insert(value.clone());
            value.clone()
        })
    })
}

/// Roughly the memory that holding a value takes, apart from what it shares with others.
pub trait Footprint {
    fn footprint(&self) -> u64;
}

/// Allocation headers and a slot in a table.
const OVERHEAD: usize = 64;

impl Footprint for Frame {
    fn footprint(&self) -> u64 {
        let line = |line: &Line| {
            size_of::<Line>() + line.function.len() + line.file.as_ref().map_or(0, String::len)
        };
        (OVERHEAD + size_of::<Self>() + self.lines.iter().map(line).sum::<usize>()) as u64
    }
}

impl Footprint for Process {
    fn footprint(&self) -> u64 {
        let text = self.name.len() + self.executable.as_ref().map_or(0, String::len);
        let pairs = self.labels.iter().flat_map(|labels| labels.pairs());
        let labels: usize = pairs.map(|(k, v)| OVERHEAD + k.len() + v.len()).sum();
        (OVERHEAD + size_of::<Self>() + text + labels) as u64
    }
}

impl Footprint for Sample {
    fn footprint(&self) -> u64 {
        (OVERHEAD + size_of::<Self>() + size_of_val(&*self.stack.frames)) as u64
    }
}

impl Footprint for Batch {
    fn footprint(&self) -> u64 {
        let (mut frames, mut processes) = (HashSet::default(), HashSet::default());
        let mut bytes = (OVERHEAD + size_of::<Self>()) as u64;
        for sample in &self.samples {
            bytes += sample.footprint();
            if processes.insert(Arc::as_ptr(&sample.process)) {
                bytes += sample.process.footprint();
            }
            for frame in sample.stack.frames.iter() {
                if frames.insert(Arc::as_ptr(frame)) {
                    bytes += frame.footprint();
                }
            }
        }
        bytes
    }
}

/// How many times the sampler ran for these entries.
pub fn count(samples: &[Sample]) -> u64 {
    samples.iter().map(|sample| sample.count).sum()
}
