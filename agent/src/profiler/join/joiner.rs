//! Resolves each sample's addresses, and holds the sample back while a file or its unwind rules are
//! missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cairn_ebpf::sampling::{Count, CountKey, StackId};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{ChunkKey, HotRange, HotRanges, Rule};
use cairn_profile::units::{Address, FileOffset, Pid, Tid};
use cairn_profile::{Dictionary, Round, Text, Truncation};
use cairn_worker::chunk::ChunkIndex;
use foldhash::HashMap;

use super::backlog::{Backlog, Need, Pending};
use super::found::{FoundFiles, Lookup, MappingId};
use super::known::KnownStacks;
use super::round::{RoundLimits, RoundStacks, USUAL_DEPTH};
use super::sample::{Counted, Description, RawSample};
use super::{locate, resolve};
use crate::profiler::files::{File, SearchContext};
use crate::profiler::model::{Layout, MappedFile, Mapping, Place, Unannounced, View};
use crate::profiler::runtimes::{ProcessId, SampledProcess, jit_frames};
use crate::profiler::unwind::HotAddresses;

/// The I/O that the joiner needs the engine to do.
#[derive(Default)]
pub struct Actions {
    /// Each is answered by [`Joiner::file_found`].
    pub find: Vec<(Arc<MappedFile>, SearchContext)>,
    /// Each is answered by [`Joiner::rules_loaded`].
    pub load_rules: Vec<(File, ChunkIndex)>,
    /// For the sampler, so that each process's next sample is warm.
    pub ranges: HashMap<Pid, HotRanges>,
    /// The mappings of files that hold an interpreter or a VM.
    pub interpreters: Vec<(ProcessId, File, Mapping)>,
    pub generated_code: HashMap<ProcessId, SampledProcess>,
    /// The processes that have had a new stack.
    pub sampled: foldhash::HashSet<ProcessId>,
    /// Updates to the sampler's set of known stacks, in order: `true` adds a stack, `false` removes
    /// it.
    pub known: Vec<(StackId, bool)>,
}

impl Actions {
    fn announce(&mut self, process: ProcessId, file: &File, mapping: &Mapping) {
        let is_same = |(other, _, mapped): &(ProcessId, File, Mapping)| {
            *other == process
                && mapped.range == mapping.range
                && Arc::ptr_eq(&mapped.file, &mapping.file)
        };
        // A process's samples come in runs, and each announcement takes a system call.
        if !self.interpreters.last().is_some_and(is_same) {
            self.interpreters.push((process, file.clone(), mapping.clone()));
        }
    }
}

/// Gives the unwind rule for an offset, if its chunk is loaded.
pub type Rules<'a> = &'a dyn Fn(ChunkKey, FileOffset) -> Option<Rule>;

/// A file with less code holds no VM. Of those with more, only so many are looked at.
const MIN_VM_BYTES: u64 = 1 << 20;
const MAX_VM_CANDIDATES: usize = 16;

enum Missing {
    File(Mapping),
    Rules(File, ChunkIndex),
}

pub struct Joiner {
    dictionary: Dictionary,
    found: FoundFiles,
    pub hot: HotAddresses,
    /// The samples that [`Self::advance`] has yet to look at.
    ready: Vec<Pending>,
    pub backlog: Backlog,
    /// The current round, and the last one until it is closed.
    rounds: BTreeMap<Round, RoundStacks>,
    known: KnownStacks,
    /// The names of living processes' VMs that have turned out to be unreadable.
    refused: HashMap<Pid, Text>,
    limits: RoundLimits,
    actions: Actions,
}

impl Joiner {
    pub fn new(
        dictionary: Dictionary,
        limits: RoundLimits,
        max_hot_processes: usize,
        max_waiting_bytes: usize,
    ) -> Self {
        Self {
            dictionary,
            found: FoundFiles::default(),
            hot: HotAddresses::new(max_hot_processes),
            ready: Vec::new(),
            backlog: Backlog::new(max_waiting_bytes),
            rounds: BTreeMap::from([(Round(0), RoundStacks::new(limits))]),
            known: KnownStacks::new(limits.capacity.min(4096) * USUAL_DEPTH),
            refused: HashMap::default(),
            limits,
            actions: Actions::default(),
        }
    }

    /// `view` is `None` if it is not known what the process had mapped.
    pub fn join(&mut self, sample: RawSample, view: Option<View>) {
        self.ready.push(Pending::new(sample, view));
    }

    pub fn describe(&mut self, description: Description) {
        if let Some((_, round)) = self.rounds.range_mut(Round(description.header.round)..).next() {
            round.describe(description);
        }
    }

    /// Keeps a sample until [`Self::snapshot_taken`] is called for its process.
    pub fn await_snapshot(&mut self, sample: RawSample) {
        self.wait(Need::Snapshot(sample.moment().pid), Pending::new(sample, None));
    }

    pub fn snapshot_taken(&mut self, pid: Pid, view: impl Fn(&RawSample) -> Option<View>) {
        for mut pending in self.backlog.release(Need::Snapshot(pid)) {
            pending.view = view(&pending.sample);
            self.ready.push(pending);
        }
    }

    pub fn file_found(&mut self, mapped: &Arc<MappedFile>, file: Option<File>) {
        self.found.end_search(mapped, file);
        self.ready.extend(self.backlog.release(Need::File(MappingId::of(mapped))));
    }

    pub fn rules_loaded(&mut self, key: ChunkKey) {
        self.ready.extend(self.backlog.release(Need::Rows(key)));
    }

    /// Notes a change of code that no hook announced.
    pub fn suspect(&mut self, change: Unannounced) {
        self.rounds.values_mut().for_each(|round| round.suspect(change));
        self.code_changed(change.pid);
    }

    pub fn code_changed(&mut self, pid: Pid) {
        self.known.withdraw(pid, self.current_round());
    }

    pub fn runtime_refused(&mut self, pid: Pid, name: &str, is_alive: bool) {
        let name = self.dictionary.text(name);
        self.rounds.values_mut().for_each(|round| _ = round.refused.insert(pid, name.clone()));
        self.refused.extend(is_alive.then_some((pid, name)));
    }

    /// Samples that still wait must not announce a runtime that is gone: nothing would withdraw it.
    pub fn program_ended(&mut self, pid: Pid) {
        self.backlog.outdate(pid);
    }

    pub fn process_ended(&mut self, pid: Pid) {
        self.refused.remove(&pid);
        self.hot.forget(pid);
        self.program_ended(pid);
        self.code_changed(pid);
    }

    /// The actions so far must have been carried out.
    pub fn open_round(&mut self, round: Round) {
        let mut stacks = RoundStacks::new(self.limits);
        stacks.refused.clone_from(&self.refused);
        self.rounds.insert(round, stacks);
    }

    pub fn is_half_full(&self) -> bool {
        self.rounds.values().next_back().is_some_and(RoundStacks::is_half_full)
    }

    /// Adds the kernel's `counts` to the round and returns it, or `None` while one of its samples
    /// is still waiting.
    pub fn close_round(
        &mut self,
        round: Round,
        counts: &mut Vec<(CountKey, Count)>,
    ) -> Option<RoundStacks> {
        if self.backlog.holds_samples_of(round) {
            return None;
        }
        let mut stacks = self.rounds.remove(&round)?;
        let earlier = |key: &CountKey| self.known.take_count(key, round);
        stacks.settle(std::mem::take(counts), &self.dictionary, earlier);
        self.known.close_round(round, self.current_round());
        Some(stacks)
    }

    /// Counts the samples that have waited too long with the frames that they have, and closes the
    /// files that are no longer needed. If `is_crowded`, it closes idle files too.
    pub fn maintain(&mut self, is_crowded: bool) {
        for pending in self.backlog.release_overdue(Instant::now()) {
            self.enter(pending);
        }
        self.found.prune(is_crowded);
    }

    /// Works through the samples that have come, or have got what they waited for.
    pub fn advance(&mut self, rules: Rules<'_>) -> Actions {
        for pending in std::mem::take(&mut self.ready) {
            self.advance_one(pending, rules);
        }
        let known = std::mem::take(&mut self.known.changes);
        Actions { known, ..std::mem::take(&mut self.actions) }
    }

    fn advance_one(&mut self, mut pending: Pending, rules: Rules<'_>) {
        let Pending { sample, view: Some(view), .. } = &mut pending else {
            return self.enter(pending);
        };
        let need = match self.resolve(sample, &view.layout, rules) {
            Ok(()) => return self.enter(pending),
            Err(Missing::File(mapping)) => self.seek(&mapping, sample, view),
            Err(Missing::Rules(file, index)) => {
                let need = Need::Rows(ChunkKey { file: file.id().0, index: index.0 });
                self.actions.load_rules.extend(self.backlog.open(need).then_some((file, index)));
                need
            }
        };
        self.wait(need, pending);
    }

    fn resolve(
        &self,
        sample: &mut RawSample,
        layout: &Layout,
        rules: Rules<'_>,
    ) -> Result<(), Missing> {
        let pid = sample.moment().pid;
        let is_behind_trampoline = |callee| {
            let Place::File(mapping) = layout.find(callee) else { return false };
            let Lookup::Found(file) = self.found.get(&mapping.file, pid) else { return false };
            file.interpreter()
                .is_some_and(|it| it.has_trampolines && it.is_loop(mapping.offset_of(callee)))
        };
        let rule = |mapping: &Mapping, offset: FileOffset| match self.found.get(&mapping.file, pid)
        {
            Lookup::Found(file) => rules(ChunkKey::containing(file.id().0, offset.0), offset)
                .ok_or_else(|| Missing::Rules(file.clone(), ChunkIndex::containing(offset))),
            Lookup::Lost => Ok(Rule::Unreadable),
            Lookup::Generated => Ok(Rule::FramePointer),
            Lookup::Searching | Lookup::NotSought => Err(Missing::File(mapping.clone())),
        };
        let lacks_vm = sample.rest.as_ref().is_some_and(|rest| !rest.has_vm());
        let large = || {
            layout
                .iter()
                .filter(|it| it.range.end.0 - it.range.start.0 >= MIN_VM_BYTES)
                .take(MAX_VM_CANDIDATES)
        };
        let jit = || {
            large().find_map(|mapping| match self.found.get(&mapping.file, pid) {
                Lookup::Found(file) => jit_frames(file.interpreter()?, mapping),
                _ => None,
            })
        };
        resolve::unwind(sample, layout, is_behind_trampoline, jit, rule)?;
        if lacks_vm && layout.mappings_of(&sample.user).any(|mapping| mapping.is_none()) {
            // The stack may never reach the VM that has generated this code.
            sample.candidates = large().cloned().collect();
        }
        while let Some(mapping) = sample.candidates.last() {
            // A file is known for what it is once it has given any rules.
            rule(mapping, mapping.offset)?;
            sample.passed.extend(sample.candidates.pop().map(|mapping| mapping.range.start));
        }
        let undecided = |mapping: &&Mapping| {
            matches!(self.found.get(&mapping.file, pid), Lookup::Searching | Lookup::NotSought)
        };
        match layout.mappings_of(&sample.user).flatten().find(undecided) {
            Some(mapping) => Err(Missing::File(mapping.clone())),
            None => Ok(()),
        }
    }

    fn seek(&mut self, mapping: &Mapping, sample: &RawSample, view: &View) -> Need {
        let pid = sample.moment().pid;
        if let Lookup::NotSought = self.found.get(&mapping.file, pid) {
            self.found.begin_search(&mapping.file, pid, &self.dictionary);
            let context = SearchContext {
                pid,
                tid: Tid(sample.header.tid),
                sampled_at: sample.moment().time,
                parent: view.parent,
                mount_namespace: sample.header.mount_namespace,
                range: mapping.range.clone(),
            };
            self.actions.find.push((Arc::clone(&mapping.file), context));
        }
        Need::File(MappingId::of(&mapping.file))
    }

    fn wait(&mut self, need: Need, pending: Pending) {
        if let Some(refused) = self.backlog.hold(need, pending) {
            self.enter(refused);
        }
    }

    /// Enters a sample in its round with what is known now.
    fn enter(&mut self, Pending { mut sample, view, .. }: Pending) {
        match &view {
            Some(view) => {
                resolve::abandon(&mut sample, Truncation::Backlog);
                self.publish(&sample, view);
                let moment = sample.moment();
                self.actions.sampled.insert(ProcessId { pid: moment.pid, born: moment.born });
            }
            None if sample.has_user_stack() => {
                // Even the number of frames may be wrong, since the sampler may have used stale
                // unwind rules.
                (sample.user, sample.vm, sample.rest) = (vec![Address(0)], Vec::new(), None);
                sample.truncation = Some(Truncation::UnknownCode);
            }
            None => {}
        }
        let current = self.current_round();
        // A record can arrive after its round has closed only if it was stuck in the ring behind an
        // unfinished record. It then goes to the next round.
        let Some((_, round)) = self.rounds.range_mut(sample.round()..).next() else { return };

        let trace = locate::trace(&sample, view.as_ref(), &self.found, &self.dictionary);
        if let Some((first, view)) = trace.frames.generated.first().zip(view.as_ref()) {
            let process =
                self.actions.generated_code.entry(first.process).or_insert_with_key(|&id| {
                    let (thread, layout) = (Tid(sample.header.tid), view.layout.clone());
                    SampledProcess { id, thread, layout, addresses: Default::default() }
                });
            process.addresses.extend(trace.frames.generated.iter().map(|frame| frame.address));
        }
        // Only a fully resolved stack becomes known. The sampler must send any other stack again:
        // it may resolve better next time, or its JIT code must be looked at again.
        let is_settled = view.map_or(sample.header.kernel_thread != 0, |view| view.current)
            && !sample.was_unknown_to_sampler()
            && trace.frames.generated.is_empty()
            && trace.frames.sources.iter().all(|source| source.file.is_some());
        if let (Some(trace), Counted::InKernel(key), true) =
            (round.add(trace, sample.counted), sample.counted, is_settled)
        {
            self.known.add(key, trace, current);
        }
    }

    /// Gives the sampler the ranges that a sample needed, so that the next one is warm, and the
    /// runtimes in them.
    ///
    /// The ranges hold only until the process changes its code. A JIT may do so before each sample is
    /// joined, so its runtime is announced all the same.
    fn publish(&mut self, sample: &RawSample, view: &View) {
        let moment = sample.moment();
        if !sample.was_unknown_to_sampler()
            || !moment.generation.is_settled()
            || !view.runs_same_program
        {
            return;
        }
        // The gaps tell the hooks, without a lock, that unmapping data concerns no code.
        let gaps = if view.current { view.layout.widest_gaps() } else { Default::default() };
        let addresses = [&sample.user[..], &sample.passed].concat();
        let table = self.hot.table(moment, &addresses, &gaps, |address| {
            let (range, page, file) = match view.layout.find(address) {
                Place::Between(range) => (range, 0, HotRange::NO_FILE),
                Place::File(mapping) => {
                    let file = match self.found.get(&mapping.file, moment.pid) {
                        Lookup::Found(file) => {
                            // An appended assembly's mapping does not say where the VM is.
                            let is_appended = (file.bundle_start()).is_some_and(|it| {
                                mapping.offset.0 / PAGE_BYTES >= it.0 / PAGE_BYTES
                            });
                            if file.interpreter().is_some() && !is_appended {
                                let process = ProcessId { pid: moment.pid, born: moment.born };
                                self.actions.announce(process, file, mapping);
                            }
                            file.id().0
                        }
                        Lookup::Lost => HotRange::UNREADABLE_FILE,
                        Lookup::Generated => HotRange::GENERATED_FILE,
                        Lookup::Searching | Lookup::NotSought => return None,
                    };
                    (mapping.range.clone(), (mapping.offset.0 / PAGE_BYTES).try_into().ok()?, file)
                }
            };
            Some(HotRange { start: range.start.0, end: range.end.0, page, file })
        });
        self.actions.ranges.extend(view.current.then_some((moment.pid, table)));
    }

    fn current_round(&self) -> Round {
        self.rounds.keys().next_back().copied().unwrap_or_default()
    }
}
