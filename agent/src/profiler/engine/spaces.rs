//! Keeps the model true: feeds it the records, and fixes it from `/proc` where they fail.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Once};

use cairn_profile::units::{Pid, Timestamp};

use super::join::Join;
use crate::budget::MemoryMonitor;
use crate::profiler::join::{Joiner, RawSample};
use crate::profiler::kernel::{Followed, Generations, Scope, StartError};
use crate::profiler::model::{Change, Layout, Model, Moment, Record, SpaceChange};
use crate::profiler::settings::Settings;
use crate::profiler::stats::{Fill, Loss, SnapshotReason, Stats};
use crate::profiler::track::{self, Outcome, Snapshots, Taken};

/// With so many snapshots under way, a sample in doubt asks for no more.
const MAX_RECOVERIES: usize = 64;

pub struct Spaces {
    model: Model,
    snapshots: Snapshots,
    generations: Generations,
    max_processes: usize,
    /// Whether the record of any process's end may have been lost.
    may_hold_the_dead: bool,
    /// The processes whose main thread has left. If the hook that reports a process's end is
    /// skipped, this is what finds it.
    leaderless: HashSet<Pid>,
    monitor: Arc<MemoryMonitor>,
    stats: Arc<Stats>,
}

impl Spaces {
    pub fn new(
        snapshots: Snapshots,
        generations: Generations,
        Settings { limits, monitor, .. }: &Settings,
        stats: Arc<Stats>,
    ) -> Self {
        // The model keeps a process for a while after the kernel's map has let go of it.
        let max_processes = limits.processes as usize;
        let model = Model::new(2 * max_processes, limits.model_bytes as usize);
        Self {
            model,
            snapshots,
            generations,
            max_processes,
            may_hold_the_dead: false,
            leaderless: HashSet::new(),
            monitor: Arc::clone(monitor),
            stats,
        }
    }

    /// Asks for a snapshot of each target that is older than the agent.
    pub fn learn_existing(&mut self, scope: &Scope, followed: &Followed) -> Result<(), StartError> {
        let pids = match scope {
            Scope::All => track::processes(),
            Scope::Cgroup(path) => track::processes_in_cgroup(path),
            Scope::Launched => Vec::new(),
            Scope::Processes(roots) | Scope::Threads(roots, _) => {
                let trees = roots.iter().map(|&root| track::follow_descendants(root, followed));
                trees.collect::<Result<Vec<_>, _>>()?.concat()
            }
        };
        for pid in pids {
            self.request(pid, SnapshotReason::Startup);
        }
        Ok(())
    }

    pub fn is_learning(&self) -> bool {
        self.snapshots.under_way() > 0
    }

    pub fn lose(&mut self, gap: Range<Timestamp>) {
        self.model.lose(gap);
        self.may_hold_the_dead = true;
    }

    pub fn apply(&mut self, records: Vec<Record>, join: &mut Join) {
        for record in records {
            join.note_for_probes(&record);
            match record.change {
                Change::Ended => join.process_ended(record.pid),
                Change::Exec => {
                    join.joiner.program_ended(record.pid);
                    join.code_changed(record.pid);
                }
                Change::Space(SpaceChange::Mapped(_) | SpaceChange::Began { .. }) => {
                    join.code_changed(record.pid)
                }
                Change::Space(SpaceChange::ThreadExited(thread)) if thread.0 == record.pid.0 => {
                    self.leaderless.insert(record.pid);
                }
                _ => {}
            }
            self.model.apply(record);
        }
        for change in self.model.take_unannounced() {
            self.stats.count_loss(Loss::MissedCall);
            self.generations.renew(change.pid);
            join.joiner.suspect(change);
        }
    }

    pub fn restore(&mut self, taken: Taken, join: &mut Join) {
        self.snapshots.finish(&taken);
        let Taken { pid, outcome, .. } = taken;
        let failed = match outcome {
            Outcome::Read(snapshot) => !self.model.restore(pid, snapshot),
            Outcome::Absent { time } => {
                self.give_up(pid, time, join);
                false
            }
            Outcome::Unsettled => true,
            Outcome::Refused(error) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!("cannot read the maps of process {pid}, so its code is unknown: {error}; grant CAP_SYS_PTRACE");
                });
                true
            }
        };
        self.stats.snapshot_failures.inc_by(failed.into());
        join.joiner.snapshot_taken(pid, |sample| self.model.view(sample.moment()));
    }

    pub fn join(&mut self, sample: RawSample, followed: &Followed, joiner: &mut Joiner) {
        let moment = sample.moment();
        let view = self.model.view(moment);
        if view.is_some() || !sample.has_user_stack() {
            return joiner.join(sample, view);
        }
        let parent =
            self.model.doubtful_parent(moment.pid).filter(|&parent| followed.contains(parent));
        for pid in [moment.pid].into_iter().chain(parent) {
            self.recover(pid);
        }
        if moment.generation.is_settled() && self.snapshots.is_under_way(moment.pid) {
            joiner.await_snapshot(sample);
        } else {
            joiner.join(sample, None);
        }
    }

    /// A living process's code, if it is certain. If not, a snapshot is asked for.
    pub fn code_of(&mut self, pid: Pid) -> Option<Layout> {
        let generation = self.model.is_living(pid).then(|| self.generations.settled(pid))??;
        let view =
            self.model.view(Moment { pid, born: Timestamp(0), time: Timestamp::now(), generation });
        if view.is_none() {
            self.recover(pid);
        }
        view.map(|view| view.layout)
    }

    /// Drops the history from before `horizon` if there is much of it. A process can change its code
    /// so often that the versions of one tick would not fit in the budget.
    pub fn limit_history(&mut self, horizon: Timestamp) {
        if self.model.has_much_history() {
            self.prune(horizon);
        }
    }

    /// Drops the history from before `horizon`, and the processes that ended unheard.
    pub fn maintain(&mut self, horizon: Timestamp, join: &mut Join) {
        self.leaderless.retain(|&pid| self.model.is_living(pid));
        let suspects: Vec<Pid> = if std::mem::take(&mut self.may_hold_the_dead) {
            self.model.living_pids().collect()
        } else {
            self.leaderless.iter().copied().collect()
        };
        let time = Timestamp::now();
        for pid in suspects.into_iter().filter(|&pid| track::has_ended(pid)) {
            self.give_up(pid, time, join);
        }
        self.prune(horizon);
        self.snapshots.prune();
        self.stats.fill(Fill::Mappings, self.model.bytes(), self.model.max_bytes);
        self.stats.processes.set(self.model.len() as i64);
        self.stats.fill(Fill::Processes, self.model.len(), self.max_processes);
    }

    fn prune(&mut self, horizon: Timestamp) {
        self.model.prune(horizon);
        self.model.is_short_of_memory = self.model.is_full() && !self.monitor.has_memory_to_lend();
    }

    /// For a process that has ended with no record of that.
    fn give_up(&mut self, pid: Pid, time: Timestamp, join: &mut Join) {
        self.model.give_up(pid, time);
        if !self.model.is_living(pid) {
            join.process_ended(pid);
        }
    }

    fn recover(&mut self, pid: Pid) {
        if self.snapshots.may_request(pid) && self.snapshots.under_way() < MAX_RECOVERIES {
            self.request(pid, SnapshotReason::Recovery);
        }
    }

    fn request(&mut self, pid: Pid, reason: SnapshotReason) {
        self.stats.count_snapshot(reason);
        self.model.expect(pid, Timestamp::now());
        self.snapshots.request(pid, self.model.room_for_one());
    }
}
