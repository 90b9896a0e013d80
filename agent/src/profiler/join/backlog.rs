//! The samples that wait for a snapshot of `/proc/PID/maps`, for a file, or for unwind rules.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use cairn_ebpf::unwind::ChunkKey;
use cairn_profile::Round;
use cairn_profile::units::Pid;
use foldhash::HashMap;

use super::found::MappingId;
use super::sample::RawSample;
use crate::profiler::model::View;

/// How long a sample waits, in all, before it is counted as it is.
pub const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Snapshot(Pid),
    File(MappingId),
    Rows(ChunkKey),
}

pub struct Pending {
    pub sample: RawSample,
    /// `None` if it is not known what the process had mapped.
    pub view: Option<View>,
    since: Instant,
    has_waited: bool,
}

impl Pending {
    pub fn new(sample: RawSample, view: Option<View>) -> Self {
        Self { sample, view, since: Instant::now(), has_waited: false }
    }
}

pub struct Backlog {
    /// An entry lasts from a request until its reply, even if its samples have stopped waiting, so
    /// that nothing is requested twice.
    queues: HashMap<Need, Vec<Pending>>,
    bytes: usize,
    max_bytes: usize,
}

impl Backlog {
    pub fn new(max_bytes: usize) -> Self {
        Self { queues: HashMap::default(), bytes: 0, max_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Returns whether the need is new, and so has yet to be asked for.
    pub fn open(&mut self, need: Need) -> bool {
        let entry = self.queues.entry(need);
        let new = matches!(entry, Entry::Vacant(_));
        entry.or_default();
        new
    }

    /// Keeps a sample until `need` is met, or gives it back if there is no room.
    ///
    /// One need gets half the room at most, so that a file that hangs leaves room for other files.
    /// A sample that has waited before is always kept, or the end of a burst would push out its
    /// beginning.
    pub fn hold(&mut self, need: Need, mut pending: Pending) -> Option<Pending> {
        let queue = self.queues.entry(need).or_default();
        let bytes = pending.sample.bytes();
        let is_new = !std::mem::replace(&mut pending.has_waited, true);
        if is_new && self.bytes + (queue.len() + 1) * bytes > self.max_bytes {
            return Some(pending);
        }
        self.bytes += bytes;
        queue.push(pending);
        None
    }

    /// Notes in the views of a process's waiting samples that it has ended or called exec.
    pub fn outdate(&mut self, pid: Pid) {
        let own = self.queues.values_mut().flatten().filter(|it| it.sample.moment().pid == pid);
        for view in own.filter_map(|pending| pending.view.as_mut()) {
            (view.runs_same_program, view.current) = (false, false);
        }
    }

    pub fn release(&mut self, need: Need) -> Vec<Pending> {
        let released = self.queues.remove(&need).unwrap_or_default();
        self.debit(released)
    }

    pub fn release_overdue(&mut self, now: Instant) -> Vec<Pending> {
        let overdue =
            |pending: &mut Pending| now.saturating_duration_since(pending.since) > PATIENCE;
        let released =
            self.queues.values_mut().flat_map(|queue| queue.extract_if(.., overdue)).collect();
        self.debit(released)
    }

    pub fn holds_samples_of(&self, round: Round) -> bool {
        self.queues.values().flatten().any(|pending| pending.sample.round() <= round)
    }

    fn debit(&mut self, released: Vec<Pending>) -> Vec<Pending> {
        self.bytes -= released.iter().map(|pending| pending.sample.bytes()).sum::<usize>();
        released
    }
}
