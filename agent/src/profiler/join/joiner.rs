//! Takes each sample as far as it can go, and keeps it waiting for what it lacks.
//!
//! Nothing here blocks: snapshots, files and rows are asked for, and come back as replies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{ChunkKey, HotRange, Rule};
use cairn_profile::units::{Address, Pid, Tid};
use cairn_profile::{Process, Round, Truncation};
use cairn_worker::chunk::ChunkIndex;

use super::backlog::{Backlog, Need, Pending};
use super::found::{Claim, FoundFiles, Lookup};
use super::interpreters::Interpreters;
use super::{Ledger, LedgerPlan, RawSample, locate, resolve};
use crate::profiler::files::{File, Files, Reply, SearchContext};
use crate::profiler::kernel::Pythons;
use crate::profiler::model::{Layout, Mapping, Place, Unannounced, View};
use crate::profiler::runtimes::jit::{Jit, Sighting, is_jitdump, is_jvm};
use crate::profiler::runtimes::python::Code;
use crate::profiler::stats::{Fill, Stats};
use crate::profiler::unwind::{HotAddresses, UnwindTable};

enum Missing {
    File(Mapping),
    Rows(File, ChunkIndex),
}

pub struct Joiner {
    files: Files,
    found: FoundFiles,
    rows: UnwindTable,
    hot: HotAddresses,
    interpreters: Interpreters,
    jit: Option<Jit>,
    backlog: Backlog,
    /// The current round's, and the last one's until it is closed.
    ledgers: BTreeMap<Round, Ledger>,
    plan: LedgerPlan,
    stats: Arc<Stats>,
}

impl Joiner {
    pub fn new(
        files: Files,
        rows: UnwindTable,
        pythons: Option<Pythons>,
        jit: Option<Jit>,
        plan: LedgerPlan,
        max_waiting_bytes: usize,
        stats: Arc<Stats>,
    ) -> Self {
        Self {
            files,
            found: FoundFiles::default(),
            hot: HotAddresses::new(rows.max_processes()),
            rows,
            interpreters: Interpreters::new(pythons, Arc::clone(&stats)),
            jit,
            backlog: Backlog::new(max_waiting_bytes),
            ledgers: BTreeMap::from([(Round(0), Ledger::new(plan))]),
            plan,
            stats,
        }
    }

    pub fn join(&mut self, sample: RawSample, view: Option<View>) {
        self.advance(Pending::new(sample, view));
    }

    pub fn describe(&mut self, code: Code) {
        if let Some((_, ledger)) = self.ledgers.range_mut(code.round..).next() {
            ledger.describe(code);
        }
    }

    /// Keeps a sample until [`Self::snapshot_taken`] is called for its process.
    pub fn await_snapshot(&mut self, sample: RawSample) {
        self.wait(Need::Snapshot(sample.moment().pid), Pending::new(sample, None));
    }

    pub fn snapshot_taken(&mut self, pid: Pid, view: impl Fn(&RawSample) -> Option<View>) {
        for mut pending in self.backlog.release(Need::Snapshot(pid)) {
            pending.view = view(&pending.sample);
            self.advance(pending);
        }
    }

    pub fn receive(&mut self, reply: Reply) {
        let need = match reply {
            Reply::Found { mapped, file } => {
                self.found.end_search(&mapped, file);
                Need::File(Claim::of(&mapped))
            }
            Reply::Rows { file, index, chunk } => {
                let key = ChunkKey { file: file.0, index: index.0 };
                self.rows.load(key, chunk);
                Need::Rows(key)
            }
        };
        for pending in self.backlog.release(need) {
            self.advance(pending);
        }
    }

    pub fn suspect(&mut self, change: Unannounced) {
        self.ledgers.values_mut().for_each(|ledger| ledger.suspect(change));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.hot.forget(pid);
        self.interpreters.forget(pid);
    }

    pub fn open_round(&mut self, round: Round) {
        self.ledgers.insert(round, Ledger::new(self.plan));
    }

    pub fn is_half_full(&self) -> bool {
        self.ledgers.values().next_back().is_some_and(Ledger::is_half_full)
    }

    /// Whether any sample waits, and may have to be given up.
    pub fn is_waiting(&self) -> bool {
        self.backlog.bytes() > 0
    }

    /// The round's ledger, unless one of its samples is still waiting.
    pub fn close_round(&mut self, round: Round) -> Option<Ledger> {
        if self.backlog.holds_samples_of(round) { None } else { self.ledgers.remove(&round) }
    }

    /// Counts the samples that have waited long enough, and lets go of what is no longer needed.
    pub fn maintain(&mut self) {
        for pending in self.backlog.release_overdue(Instant::now()) {
            self.enter(pending);
        }
        self.found.prune(self.files.is_crowded());
        self.rows.maintain();
        self.stats.fill(Fill::HotRanges, self.hot.len(), self.rows.max_processes());
    }

    fn advance(&mut self, mut pending: Pending) {
        let Pending { sample, view: Some(view), .. } = &mut pending else {
            return self.enter(pending);
        };
        let need = match self.resolve(sample, &view.layout) {
            Ok(()) => return self.enter(pending),
            Err(Missing::File(mapping)) => self.seek(&mapping, sample, view),
            Err(Missing::Rows(file, index)) => {
                let need = Need::Rows(ChunkKey { file: file.id().0, index: index.0 });
                if self.backlog.open(need) {
                    self.files.load_rows(&file, index);
                }
                need
            }
        };
        self.wait(need, pending);
    }

    fn resolve(&self, sample: &mut RawSample, layout: &Layout) -> Result<(), Missing> {
        let pid = sample.moment().pid;
        resolve::unwind(sample, layout, |mapping, offset| {
            match self.found.get(&mapping.file, pid) {
                Lookup::Found(file) => {
                    let rule = self.rows.rule(ChunkKey::containing(file.id().0, offset.0), offset);
                    rule.ok_or_else(|| Missing::Rows(file.clone(), ChunkIndex::containing(offset)))
                }
                Lookup::Lost => Ok(Rule::Unreadable),
                Lookup::Generated => Ok(Rule::FramePointer),
                Lookup::Searching | Lookup::NotSought => Err(Missing::File(mapping.clone())),
            }
        })?;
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
            self.found.begin_search(&mapping.file, pid);
            let context = SearchContext {
                pid,
                tid: Tid(sample.header.tid),
                sampled_at: sample.moment().time,
                parent: view.parent,
                mount_namespace: sample.header.mount_namespace,
                range: mapping.range.clone(),
            };
            self.files.find(Arc::clone(&mapping.file), context);
        }
        Need::File(Claim::of(&mapping.file))
    }

    fn wait(&mut self, need: Need, pending: Pending) {
        if let Some(refused) = self.backlog.hold(need, pending) {
            self.enter(refused);
        }
        self.stats.fill(Fill::Backlog, self.backlog.bytes(), self.backlog.max_bytes());
    }

    /// Enters a sample in its round's ledger with what is known now.
    fn enter(&mut self, Pending { mut sample, view, .. }: Pending) {
        let moment = sample.moment();
        match &view {
            Some(view) => {
                resolve::abandon(&mut sample, Truncation::Backlog);
                self.publish(&sample, view);
            }
            None if sample.has_user_stack() => {
                // Not even the frames' number is to be trusted: they may come from stale rules.
                (sample.user, sample.rest) = (vec![Address(0)], None);
                sample.truncation = Some(Truncation::UnknownCode);
            }
            None => {}
        }

        // Only a record that was stuck behind an unfinished one can be later than its round's end.
        let Some((_, ledger)) = self.ledgers.range_mut(sample.round()..).next() else {
            return;
        };
        let (layout, executable) =
            view.map(|view| (view.layout, view.executable)).unwrap_or_default();
        let (frames, truncation) = locate::frames(&sample, &layout, &self.found, ledger);
        for subject in ledger.newcomers.drain(..) {
            let Some(jit) = &self.jit else { continue };
            let mut paths = layout.iter().map(|mapping| &mapping.file.path);
            let jitdump = paths.find(|path| is_jitdump(path)).cloned();
            let is_jvm = layout.iter().any(|mapping| is_jvm(&mapping.file.path));
            jit.follow(Sighting { subject, thread: Tid(sample.header.tid), jitdump, is_jvm });
        }
        let process = Process {
            pid: moment.pid,
            name: sample.comm(),
            executable: executable.map(|file| file.path.to_string_lossy().into_owned()),
            kernel_thread: sample.header.kernel_thread != 0,
            cgroups: sample.cgroups(),
            identity: sample.header.identity,
            labels: None,
        };
        ledger.add(process, sample.circumstances, frames, truncation, sample.counted);
    }

    /// Tells the sampler the ranges that a sample needed, so that the next one is warm.
    fn publish(&mut self, sample: &RawSample, view: &View) {
        let moment = sample.moment();
        if !sample.was_unknown_to_sampler() || !moment.generation.is_settled() || !view.current {
            return;
        }
        // The gaps tell the hooks, without a lock, that unmapping data concerns no code.
        let gaps = view.layout.widest_gaps();
        let table = self.hot.table(moment, &sample.user, &gaps, |address| {
            let (range, page, file) = match view.layout.find(address) {
                Place::Between(range) => (range, 0, HotRange::NO_FILE),
                Place::File(mapping) => {
                    let file = match self.found.get(&mapping.file, moment.pid) {
                        Lookup::Found(file) => {
                            if let Some(runtime) = &crate::profiler::runtimes::Runtime::of(file) {
                                self.interpreters.announce(moment.pid, runtime, mapping);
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
        self.rows.publish(moment.pid, &table);
    }
}
