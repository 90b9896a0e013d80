//! The samples of the last few seconds, in a limited amount of memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::text::printable;
use cairn_profile::{self as profile, Batch, Dictionary, Footprint, Names, Process, Sample, Text};
use foldhash::HashMap;

/// A sample, with what a ranking needs to know of it.
pub struct Entry {
    pub sample: Sample,
    /// The groups that it can be shown in. Their text is safe to show.
    pub container: Text,
    pub process: Text,
    pub thread: Text,
    /// The position, from the leaf, of the function whose own cost this is.
    pub self_frame: usize,
    /// The weight that still counts after a later round has arrived. See `Sample::lasting_weight`.
    lasting_weight: u64,
}

struct Slice {
    duration: Duration,
    samples: u64,
    dropped: u64,
    entries: Vec<Entry>,
}

/// The window at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Oldest first.
    slices: VecDeque<Arc<Slice>>,
    pub names: Arc<Names>,
}

pub struct Window {
    length: Duration,
    max_bytes: u64,
    dictionary: Dictionary,
    footprint: Footprint,
    pub current: Snapshot,
}

impl Window {
    pub fn new(length: Duration, max_bytes: u64, dictionary: Dictionary) -> Self {
        let (footprint, current) = Default::default();
        Self { length, max_bytes, dictionary, footprint, current }
    }

    /// `missed` is the number of samples that were dropped on their way here. If memory is short,
    /// the window gets shorter.
    pub fn add(&mut self, batch: &Batch, missed: u64, container: impl Fn(&Process) -> String) {
        let entries = self.entries(batch, container);
        entries.iter().for_each(|entry| self.footprint.add(&entry.sample));
        self.current.slices.push_back(Arc::new(Slice {
            duration: batch.duration,
            samples: profile::count(&batch.samples),
            dropped: batch.accounts.dropped.values().sum::<u64>() + missed,
            entries,
        }));
        while self.is_overfull()
            && let Some(oldest) = self.current.slices.pop_front()
        {
            oldest.entries.iter().for_each(|entry| self.footprint.remove(&entry.sample));
        }
        let stacks = self.current.entries().map(|(entry, _)| &entry.sample.stack);
        self.current.names = Arc::new(Names::new(stacks));
    }

    /// The newest slice always stays. The oldest stays while half of it is within the length.
    fn is_overfull(&self) -> bool {
        let slices = &self.current.slices;
        let entries: usize = slices.iter().map(|slice| slice.entries.len()).sum();
        let bytes =
            self.footprint.bytes() + (entries * (size_of::<Entry>() - size_of::<Sample>())) as u64;
        slices.len() > 1
            && (bytes > self.max_bytes
                || self.current.duration() - slices[0].duration / 2 > self.length)
    }

    fn entries(&self, batch: &Batch, container: impl Fn(&Process) -> String) -> Vec<Entry> {
        let text = |text: String| self.dictionary.text(&printable(&text));
        let mut groups = HashMap::default();
        let entries = batch.samples.iter().filter(|sample| sample.weight > 0).map(|sample| {
            let (container, process) =
                groups.entry(sample.process()).or_insert_with_key(|process| {
                    (text(container(process)), text(format!("{} {}", process.pid, process.name)))
                });
            let own = sample.self_frame(&batch.event);
            let below = sample.stack.leaf_first().take_while(|&location| Some(location) != own);
            Entry {
                sample: sample.clone(),
                container: container.clone(),
                process: process.clone(),
                thread: text(match &sample.attributes.thread {
                    Some(thread) => format!("{} {}", thread.tid, &*thread.name),
                    None => "[unknown]".to_owned(),
                }),
                self_frame: usize::from(sample.attributes.tag.is_some())
                    + below.map(|it| it.lines.len()).sum::<usize>(),
                lasting_weight: sample.lasting_weight(&batch.event),
            }
        });
        entries.collect()
    }
}

impl Snapshot {
    pub fn duration(&self) -> Duration {
        self.slices.iter().map(|slice| slice.duration).sum()
    }

    pub fn samples(&self) -> u64 {
        self.slices.iter().map(|slice| slice.samples).sum()
    }

    pub fn dropped(&self) -> u64 {
        self.slices.iter().map(|slice| slice.dropped).sum()
    }

    pub fn total(&self) -> u64 {
        self.entries().map(|(_, weight)| weight).fold(0, u64::saturating_add)
    }

    /// Each with its weight, which is never zero.
    pub fn entries(&self) -> impl Iterator<Item = (&Entry, u64)> {
        let entries = self.slices.iter().rev().enumerate().flat_map(|(age, slice)| {
            slice
                .entries
                .iter()
                .map(move |it| (it, if age == 0 { it.sample.weight } else { it.lasting_weight }))
        });
        entries.filter(|&(_, weight)| weight > 0)
    }
}
