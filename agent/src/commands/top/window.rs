//! The stacks of the last few seconds, in a limited amount of memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::{self as profile, Batch, Frame, FrameKind, Process};

use super::names::{Name, Names};

/// Allocation headers and a slot in a table.
const OVERHEAD: usize = 128;

pub struct Stack {
    pub container: Name,
    pub process: Name,
    /// Leaf first.
    pub functions: Box<[Name]>,
    /// The position of the function whose own cost this is.
    pub self_frame: usize,
    weight: u64,
    /// What counts once a later round has come.
    lasting_weight: u64,
}

struct Slice {
    duration: Duration,
    samples: u64,
    dropped: u64,
    bytes: u64,
    stacks: Vec<Stack>,
}

/// The window at one moment, oldest first.
#[derive(Clone, Default)]
pub struct Snapshot(VecDeque<Arc<Slice>>);

pub struct Window {
    length: Duration,
    max_bytes: u64,
    pub names: Names,
    pub current: Snapshot,
}

impl Window {
    pub fn new(length: Duration, max_bytes: u64) -> Self {
        Self { length, max_bytes, names: Names::default(), current: Snapshot::default() }
    }

    /// `missed` samples never came this far. Where memory is short, the window gets shorter.
    pub fn add(&mut self, batch: &Batch, missed: u64, container: impl Fn(&Process) -> String) {
        let stacks = self.stacks(batch, container);
        let slice = Slice {
            duration: batch.duration,
            samples: profile::count(&batch.samples),
            dropped: batch.accounts.dropped.values().sum::<u64>() + missed,
            bytes: footprint(&stacks),
            stacks,
        };
        let slices = &mut self.current.0;
        slices.push_back(Arc::new(slice));
        let (mut duration, mut bytes) = (Duration::ZERO, 0);
        let fitting = slices.iter().rev().take_while(|slice| {
            let fits = duration + slice.duration / 2 <= self.length;
            (duration, bytes) = (duration + slice.duration, bytes + slice.bytes);
            fits && bytes <= self.max_bytes
        });
        let kept = fitting.count().max(1);
        slices.drain(..slices.len() - kept);
        self.names.forget_unused();
    }

    fn stacks(&mut self, batch: &Batch, container: impl Fn(&Process) -> String) -> Vec<Stack> {
        let names = &mut self.names;
        let (mut frames, mut owners) = (HashMap::new(), HashMap::new());
        let mut stacks = Vec::new();
        for sample in batch.samples.iter().filter(|sample| sample.weight > 0) {
            let tag = sample.tag.map(|tag| names.get(&format!("[{}]", tag.label().1), ""));
            let (mut functions, mut self_frame) = (Vec::from_iter(tag), 0);
            let own = sample.self_frame(&batch.event);
            let own =
                sample.stack.frames.iter().position(|f| own.is_some_and(|o| ptr::eq(o, &**f)));
            for (position, frame) in sample.stack.frames.iter().enumerate() {
                if own == Some(position) {
                    self_frame = functions.len();
                }
                let known = frames.entry(Arc::as_ptr(frame));
                functions.extend_from_slice(known.or_insert_with(|| name(frame, names)));
            }
            let process = &sample.process;
            let (container, process) = owners.entry(Arc::as_ptr(process)).or_insert_with(|| {
                let own = format!("{} {}", process.pid, process.name);
                (names.get(&container(process), ""), names.get(&own, ""))
            });
            stacks.push(Stack {
                container: container.clone(),
                process: process.clone(),
                functions: functions.into(),
                self_frame,
                weight: sample.weight,
                lasting_weight: match batch.event.is_gauge() {
                    true => sample.traffic.left_at_exit,
                    false => sample.weight,
                },
            });
        }
        stacks
    }
}

fn name(frame: &Frame, names: &mut Names) -> Vec<Name> {
    let file = match (frame.kind, &frame.module) {
        (FrameKind::Kernel, _) => "[kernel]",
        (_, Some(module)) => module.path.rsplit('/').next().unwrap_or_default(),
        (_, None) => "",
    };
    frame.lines.iter().map(|line| names.get(&line.function, file)).collect()
}

/// Counts each name as if no other slice shared it.
fn footprint(stacks: &[Stack]) -> u64 {
    let names = stacks.iter().flat_map(|s| s.functions.iter().chain([&s.container, &s.process]));
    let names: HashSet<_> = names.collect();
    let text = names.iter().map(|name| OVERHEAD + name.name.len() + name.file.len());
    let lists = stacks.iter().map(|stack| OVERHEAD + size_of_val(&*stack.functions));
    (OVERHEAD + text.chain(lists).sum::<usize>()) as u64
}

impl Snapshot {
    pub fn duration(&self) -> Duration {
        self.0.iter().map(|slice| slice.duration).sum()
    }

    pub fn samples(&self) -> u64 {
        self.0.iter().map(|slice| slice.samples).sum()
    }

    pub fn dropped(&self) -> u64 {
        self.0.iter().map(|slice| slice.dropped).sum()
    }

    pub fn total(&self) -> u64 {
        self.stacks().map(|(_, weight)| weight).fold(0, u64::saturating_add)
    }

    /// Each with its weight, which is never zero.
    pub fn stacks(&self) -> impl Iterator<Item = (&Stack, u64)> {
        let slices = self.0.iter().rev().enumerate();
        let stacks = slices.flat_map(|(age, slice)| {
            slice
                .stacks
                .iter()
                .map(move |s| (s, if age == 0 { s.weight } else { s.lasting_weight }))
        });
        stacks.filter(|&(_, weight)| weight > 0)
    }
}
