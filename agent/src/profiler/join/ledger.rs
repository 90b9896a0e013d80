//! One round's stacks, and their counts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use cairn_ebpf::interpreted::{CodeId, InterpretedFrame};
use cairn_ebpf::sampling::{Count, CountKey, MAX_FRAMES, StackId};
use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::units::{Address, FileOffset, KernelAddress, Pid, Timestamp};
use cairn_profile::{Process, Truncation};
use foldhash::{HashMap, HashSet};

use super::sample::{Circumstances, Counted};
use crate::profiler::files::{File, FileId};
use crate::profiler::model::MappedFile;
use crate::profiler::model::Unannounced;
use crate::profiler::runtimes::jit::{Scene, Subject};
use crate::profiler::runtimes::python::Code;

/// The ledger has room for this many frames for each stack that it has room for.
const USUAL_DEPTH: usize = 32;

/// A frame, in series that no longer depend on an address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Kernel(KernelAddress),
    /// `source` is an index into [`Ledger::sources`].
    File {
        source: u32,
        offset: FileOffset,
    },
    /// Its code is in [`Ledger::codes`].
    Interpreted(InterpretedFrame),
    /// `scene` is an index into [`Ledger::scenes`].
    Generated {
        scene: u32,
        address: Address,
    },
    Unknown,
}

pub struct Source {
    pub path: PathBuf,
    /// `None` if the file could not be had.
    pub file: Option<File>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trace {
    pub process: Arc<Process>,
    pub circumstances: Circumstances,
    /// Leaf first.
    pub frames: Box<[Location]>,
    pub truncation: Option<Truncation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    pub weight: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct LedgerPlan {
    /// That of the kernel's map. A ledger takes twice as many stacks, as it also has the cold
    /// ones, and those whose key the map then refused.
    pub capacity: usize,
    /// For each event, whether other records refer to its samples.
    pub has_stack_ids: [bool; MAX_EVENTS],
}

pub struct Ledger {
    pub sources: Vec<Source>,
    pub totals: HashMap<Arc<Trace>, Totals>,
    pub codes: HashMap<CodeId, Code>,
    pub scenes: Vec<Scene>,
    /// The processes of those that have yet to be followed.
    pub newcomers: Vec<Subject>,
    pub stack_ids: HashMap<StackId, Arc<Trace>>,
    /// For each event, the samples whose stack there was no room for.
    pub dropped: [u64; MAX_EVENTS],
    by_file: HashMap<FileId, u32>,
    by_path: HashMap<PathBuf, u32>,
    by_scene: HashMap<Scene, u32>,
    subjects: HashSet<Subject>,
    processes: HashSet<Arc<Process>>,
    keys: HashMap<CountKey, Arc<Trace>>,
    unannounced: BTreeSet<(Pid, Timestamp)>,
    frames: usize,
    plan: LedgerPlan,
}

impl Ledger {
    pub fn new(plan: LedgerPlan) -> Self {
        Self {
            sources: Vec::new(),
            totals: HashMap::default(),
            codes: HashMap::default(),
            scenes: Vec::new(),
            newcomers: Vec::new(),
            by_scene: HashMap::default(),
            subjects: HashSet::default(),
            stack_ids: HashMap::default(),
            dropped: [0; MAX_EVENTS],
            by_file: HashMap::default(),
            by_path: HashMap::default(),
            processes: HashSet::default(),
            keys: HashMap::default(),
            unannounced: BTreeSet::new(),
            frames: 0,
            plan,
        }
    }

    /// Whether the round should end before anything is dropped.
    pub fn is_half_full(&self) -> bool {
        self.load() >= self.plan.capacity.div_ceil(2)
    }

    fn load(&self) -> usize {
        // Even the smallest ledger has room for a few of the deepest stacks.
        let frames = self.frames.saturating_sub(16 * MAX_FRAMES);
        let keys = self.keys.len() + self.stack_ids.len();
        keys.max(self.totals.len()).max(frames / USUAL_DEPTH).max(self.unannounced.len())
    }

    pub fn is_full(&self) -> bool {
        self.load() >= 2 * self.plan.capacity
    }

    pub fn locate(
        &mut self,
        mapped: &MappedFile,
        file: Option<&File>,
        offset: FileOffset,
    ) -> Location {
        let known = match file {
            Some(file) => self.by_file.get(&file.id()),
            None => self.by_path.get(&mapped.path),
        };
        let source = match known {
            Some(&source) => source,
            // No new stack will be taken, so neither is its file.
            None if self.is_full() => return Location::Unknown,
            None => {
                let source = self.sources.len() as u32;
                match file {
                    Some(file) => self.by_file.insert(file.id(), source),
                    None => self.by_path.insert(mapped.path.clone(), source),
                };
                self.sources.push(Source { path: mapped.path.clone(), file: file.cloned() });
                source
            }
        };
        Location::File { source, offset }
    }

    pub fn locate_generated(&mut self, scene: Scene, address: Address) -> Location {
        if self.is_full() && !self.by_scene.contains_key(&scene) {
            return Location::Unknown;
        }
        let scene = *self.by_scene.entry(scene).or_insert_with(|| {
            self.newcomers.extend(self.subjects.insert(scene.subject).then_some(scene.subject));
            self.scenes.push(scene);
            self.scenes.len() as u32 - 1
        });
        Location::Generated { scene, address }
    }

    pub fn describe(&mut self, code: Code) {
        if !self.is_full() && !self.codes.contains_key(&code.id) {
            self.frames += code.bytes() / size_of::<Location>();
            self.codes.insert(code.id, code);
        }
    }

    pub fn add(
        &mut self,
        process: Process,
        circumstances: Circumstances,
        mut frames: Vec<Location>,
        truncation: Option<Truncation>,
        counted: Counted,
    ) {
        // Each mark is one of the frames.
        let room = MAX_FRAMES - usize::from(circumstances.fault_mapping.is_some());
        let truncation = truncation.or((frames.len() > room).then_some(Truncation::Depth));
        frames.truncate(room - usize::from(truncation.is_some()));
        let process = self.processes.get(&process).cloned().unwrap_or_else(|| Arc::new(process));
        let full = self.is_full();
        let trace = Trace { process, circumstances, frames: frames.into(), truncation };
        let trace = match self.totals.get_key_value(&trace) {
            Some((known, _)) => Some(Arc::clone(known)),
            None if full => None,
            None => {
                self.frames += trace.frames.len();
                self.processes.insert(Arc::clone(&trace.process));
                let trace = Arc::new(trace);
                self.totals.insert(Arc::clone(&trace), Totals::default());
                Some(trace)
            }
        };
        match counted {
            Counted::Here { key, weight } => {
                let trace = trace.filter(|_| !(full && self.plan.has_stack_ids[event_of(&key)]));
                self.count(&key, trace, Totals { samples: 1, weight })
            }
            Counted::InKernel(key) => {
                self.keys.extend(trace.filter(|_| !full).map(|trace| (key, trace)))
            }
        }
    }

    pub fn suspect(&mut self, Unannounced { pid, time }: Unannounced) {
        self.unannounced.insert((pid, time));
    }

    /// Adds the kernel's counts, once all the round's stacks are in.
    pub fn settle(&mut self, counts: Vec<(CountKey, Count)>) {
        for (key, count) in counts {
            let mut trace = self.keys.remove(&key);
            if self.straddles_a_change(&key, &count) {
                trace = trace.map(|trace| Arc::new(trace.without_user_frames()));
            }
            self.count(&key, trace, Totals { samples: count.samples, weight: count.weight });
        }
        self.keys = HashMap::default();
        self.totals.retain(|_, totals| totals.samples > 0);
    }

    /// If so, the key's samples may not all have seen the same code.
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
        if self.plan.has_stack_ids[event_of(key)] {
            self.stack_ids.insert(key.stack_id(), Arc::clone(&trace));
        }
        let totals = self.totals.entry(trace).or_default();
        totals.samples += more.samples;
        totals.weight += more.weight;
    }
}

fn event_of(key: &CountKey) -> usize {
    key.event as usize % MAX_EVENTS
}

impl Trace {
    fn without_user_frames(&self) -> Self {
        let kernel = self.frames.iter().take_while(|frame| matches!(frame, Location::Kernel(_)));
        Self {
            process: Arc::clone(&self.process),
            circumstances: self.circumstances.clone(),
            frames: kernel.copied().chain([Location::Unknown]).collect(),
            truncation: Some(Truncation::UnknownCode),
        }
    }
}
