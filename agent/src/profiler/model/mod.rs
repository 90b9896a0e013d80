//! Every address space over time. It answers "what was mapped here, then?", and does no I/O.

mod call;
mod file;
mod gaps;
mod layout;
mod record;
mod space;
#[cfg(test)]
mod tests;
mod timeline;
mod vacated;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use cairn_ebpf::tracking::Generation;
use cairn_profile::units::{Pid, Timestamp};

pub use file::{Inode, MappedFile};
use gaps::Gaps;
pub use layout::{Layout, MAX_LAYOUT_BYTES, Mapping, Place};
pub use record::{Change, Record, Snapshot, SpaceChange};
use space::{Space, Version};
use timeline::Timeline;
pub use vacated::{Vacancy, Vacated};

const ORDINARY_LAYOUT_BYTES: usize = 256 << 10;
/// The version before a change keeps a path of its tree to itself, which takes up to 2 KiB.
const MANY_CHANGES: usize = 2048;

/// What a sample says about its process.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub pid: Pid,
    pub born: Timestamp,
    pub time: Timestamp,
    pub generation: Generation,
}

/// A process as it was at one moment. It stays valid when the model moves on.
#[derive(Clone, Debug)]
pub struct View {
    pub layout: Layout,
    pub vacated: Vacated,
    pub executable: Option<Arc<MappedFile>>,
    pub parent: Option<Pid>,
    /// Whether the process is, as far as the model has heard, alive and has not called exec since.
    pub runs_same_program: bool,
    /// Whether its code is unchanged too.
    pub current: bool,
}

/// A process's code changed at `time`, but the hooks did not report it, so its generation did not
/// change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unannounced {
    pub pid: Pid,
    pub time: Timestamp,
}

/// One PID from a fork, an exec or a snapshot until the next.
struct Process {
    parent: Option<Pid>,
    /// Shared with a `vfork` child.
    space: Rc<RefCell<Space>>,
    ended: Option<Timestamp>,
}

pub struct Model {
    processes: HashMap<Pid, Timeline<Process>>,
    max_processes: usize,
    /// Once all spaces together take this much, only those below `ORDINARY_LAYOUT_BYTES` may grow.
    pub max_bytes: usize,
    /// If the agent is then also short of memory, only those below an equal part of `max_bytes` may.
    pub is_short_of_memory: bool,
    /// The memory of the latest versions, as measured at the last pruning. What a fork shares with
    /// its parent counts for each of them.
    bytes: usize,
    /// Since the last pruning. A snapshot changes each of its mappings.
    changes: usize,
    gaps: Gaps,
    /// The processes that have history to drop, or a call under way.
    changed: HashSet<Pid>,
    unannounced: Vec<Unannounced>,
}

impl Model {
    /// Processes beyond `max_processes` stay unknown.
    pub fn new(max_processes: usize, max_bytes: usize) -> Self {
        Self {
            processes: HashMap::new(),
            max_processes,
            max_bytes,
            is_short_of_memory: false,
            bytes: 0,
            changes: 0,
            gaps: Gaps::default(),
            changed: HashSet::new(),
            unannounced: Vec::new(),
        }
    }

    /// Records must come in time order.
    pub fn apply(&mut self, Record { time, pid, change }: Record) {
        self.changes += 1;
        let latest = self.processes.get(&pid).map(Timeline::latest);
        let parent = latest.and_then(|process| process.parent);
        match change {
            Change::Forked { parent } => {
                let copy = self
                    .living(parent)
                    .map_or_else(Space::unknown, |parent| parent.space.borrow().fork(time));
                self.begin(pid, time, Some(parent), Rc::new(RefCell::new(copy)));
            }
            Change::Shared => {
                if let Some(owner) = parent.and_then(|parent| self.living(parent)) {
                    self.begin(pid, time, parent, Rc::clone(&owner.space));
                }
            }
            Change::Exec => {
                self.begin(pid, time, parent, Rc::new(RefCell::new(Space::loading(time))))
            }
            Change::Ended => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.latest_mut().ended.get_or_insert(time);
                    self.changed.insert(pid);
                }
            }
            Change::Space(change) => {
                let Some(process) = latest else { return };
                if process.space.borrow_mut().apply(time, change, self.room_for_one()).is_err() {
                    self.unannounced.push(Unannounced { pid, time });
                }
                self.changed.insert(pid);
            }
        }
    }

    /// Takes note that records from this time may be missing.
    pub fn lose(&mut self, gap: Range<Timestamp>) {
        self.gaps.add(gap);
    }

    /// Starts to watch a process of which a snapshot is about to be taken, so that [`Self::restore`]
    /// can tell whether the snapshot is out of date.
    pub fn expect(&mut self, pid: Pid, time: Timestamp) {
        if self.living(pid).is_none() {
            self.begin(pid, time, None, Rc::new(RefCell::new(Space::unknown())));
        }
    }

    /// Takes a snapshot as the truth, unless the process has changed since. Returns whether it did.
    pub fn restore(&mut self, pid: Pid, mut snapshot: Snapshot) -> bool {
        let Some(process) = self.processes.get(&pid) else {
            return false;
        };
        if process.latest_since() > snapshot.time
            || process.latest().space.borrow().outdates(snapshot.time)
        {
            return false;
        }
        let mut room = self.room_for_one();
        snapshot.mappings.retain(|mapping| {
            room = room.saturating_sub(mapping.bytes());
            room > 0
        });
        self.changes += snapshot.mappings.len();
        let (time, parent, ended) = (snapshot.time, snapshot.parent, process.latest().ended);
        let vacated = process.latest().space.borrow().latest().vacated.clone();
        self.begin(pid, time, parent, Rc::new(RefCell::new(Space::restored(snapshot, vacated))));
        if let Some(ended) = ended {
            self.apply(Record { time: ended, pid, change: Change::Ended });
        }
        true
    }

    /// Ends a process that was found to be gone at `time`, unless its PID has been reused since.
    pub fn give_up(&mut self, pid: Pid, time: Timestamp) {
        if self.processes.get(&pid).is_some_and(|process| process.latest_since() <= time) {
            self.apply(Record { time, pid, change: Change::Ended });
        }
    }

    /// The process as the sample saw it, or `None` if that is not certain.
    pub fn view(&self, moment: Moment) -> Option<View> {
        let timeline = self.processes.get(&moment.pid)?;
        // Entries from before the process was born belong to an earlier process with the same PID.
        let incarnations =
            || timeline.newest_first().take_while(|(since, _)| *since >= moment.born);
        let is_latest =
            |process: &Process| process.ended.is_none() && ptr::eq(process, timeline.latest());
        let view = |process: &Process, space: &Space, version: &Version| View {
            layout: version.layout.clone(),
            vacated: version.vacated.clone(),
            executable: space.executable.clone(),
            parent: process.parent,
            runs_same_program: is_latest(process),
            current: is_latest(process) && ptr::eq(version, space.latest()),
        };
        let by_time = || {
            let (_, process) = incarnations().find(|(since, _)| *since <= moment.time)?;
            let space = process.space.borrow();
            let version = space.at(moment.time)?;
            // A gap matters only if the code has changed since it began.
            let last_change = Timestamp(moment.generation.0).min(moment.time);
            (!self.gaps.overlap(version.known_since?..last_change))
                .then(|| view(process, &space, version))
        };
        // A snapshot shows what the earlier samples of its generation saw.
        let by_generation = || {
            incarnations().take_while(|(since, _)| *since > moment.time).find_map(|(_, process)| {
                let space = process.space.borrow();
                space.snapshot_of(moment.generation).map(|version| view(process, &space, version))
            })
        };
        by_time().or_else(by_generation)
    }

    /// A process's parent, if records of the parent may be missing too. Each child that such a
    /// parent forks would be in doubt as well.
    pub fn doubtful_parent(&self, pid: Pid) -> Option<Pid> {
        let parent = self.processes.get(&pid)?.latest().parent?;
        let known_since =
            self.living(parent).and_then(|parent| parent.space.borrow().latest().known_since);
        known_since
            .is_none_or(|known| self.gaps.overlap(known..Timestamp(u64::MAX)))
            .then_some(parent)
    }

    pub fn living_pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.keys().copied().filter(|&pid| self.living(pid).is_some())
    }

    pub fn is_living(&self, pid: Pid) -> bool {
        self.living(pid).is_some()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.max_bytes
    }

    pub fn len(&self) -> usize {
        self.processes.len()
    }

    pub fn take_unannounced(&mut self) -> Vec<Unannounced> {
        std::mem::take(&mut self.unannounced)
    }

    /// Whether history has piled up, so that pruning should not wait for its usual time.
    pub fn has_much_history(&self) -> bool {
        self.changes >= MANY_CHANGES
    }

    /// Drops what only a sample from before `horizon` could need.
    pub fn prune(&mut self, horizon: Timestamp) {
        self.changes = 0;
        if self.changed.is_empty() {
            return;
        }
        let spaces = self.processes.values().map(|process| process.latest().space.borrow());
        self.bytes = spaces.map(|space| space.latest().bytes()).sum();
        self.changed.retain(|&pid| {
            let Some(process) = self.processes.get_mut(&pid) else {
                return false;
            };
            if process.latest().ended.is_some_and(|ended| ended < horizon) {
                self.processes.remove(&pid);
                return false;
            }
            process.prune(horizon);
            let mut space = process.latest().space.borrow_mut();
            if let Err(time) = space.prune(horizon) {
                self.unannounced.push(Unannounced { pid, time });
            }
            process.has_history() || process.latest().ended.is_some() || !space.is_at_rest()
        });
    }

    /// The most that one process's layout may take now.
    pub fn room_for_one(&self) -> usize {
        if !self.is_full() {
            self.max_bytes.clamp(ORDINARY_LAYOUT_BYTES, MAX_LAYOUT_BYTES)
        } else if self.is_short_of_memory {
            (self.max_bytes / self.len().max(1)).min(ORDINARY_LAYOUT_BYTES)
        } else {
            ORDINARY_LAYOUT_BYTES
        }
    }

    fn living(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid).map(Timeline::latest).filter(|process| process.ended.is_none())
    }

    fn begin(&mut self, pid: Pid, time: Timestamp, parent: Option<Pid>, space: Rc<RefCell<Space>>) {
        let process = Process { parent, space, ended: None };
        if let Some(timeline) = self.processes.get_mut(&pid) {
            timeline.push(time, process);
            self.changed.insert(pid);
        } else if self.processes.len() < self.max_processes {
            self.processes.insert(pid, Timeline::new(time, process));
        }
    }
}
