//! One address space over time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_ebpf::tracking::Generation;
use cairn_profile::units::{Address, Tid, Timestamp};

use super::call::Call;
use super::timeline::Timeline;
use super::{Layout, Snapshot, SpaceChange, Vacated};
use crate::profiler::model::MappedFile;

/// A call that seems to last longer than this has ended, and the record of its end was missed.
const LONGEST_CALL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Version {
    pub layout: Layout,
    pub vacated: Vacated,
    /// The time of the exec or snapshot since which no record has been missed. `None` if the
    /// address space is in doubt.
    pub known_since: Option<Timestamp>,
    /// For a snapshot, its generation.
    snapshot: Option<Generation>,
}

impl Version {
    pub fn bytes(&self) -> usize {
        self.layout.bytes() + self.vacated.bytes()
    }
}

/// The records contradict one another, so the hooks have missed a call.
pub struct Missed;

pub struct Space {
    versions: Timeline<Version>,
    calls: HashMap<Tid, Call>,
    /// Between an exec's first record and its last.
    loading: bool,
    last_heard: Timestamp,
    pub executable: Option<Arc<MappedFile>>,
}

impl Space {
    fn new(since: Timestamp, layout: Layout, known_since: Option<Timestamp>) -> Self {
        Self {
            versions: Timeline::new(
                since,
                Version { layout, vacated: Vacated::default(), known_since, snapshot: None },
            ),
            calls: HashMap::new(),
            loading: false,
            last_heard: since,
            executable: None,
        }
    }

    pub fn unknown() -> Self {
        Self::new(Timestamp(0), Layout::default(), None)
    }

    pub fn loading(time: Timestamp) -> Self {
        let mut space = Self::new(time, Layout::default(), Some(time));
        space.versions.latest_mut().vacated = Vacated::after_exec(time);
        Self { loading: true, ..space }
    }

    /// A snapshot says nothing of what has been `vacated`, so that carries over.
    pub fn restored(snapshot: Snapshot, vacated: Vacated) -> Self {
        let mut space =
            Self::new(snapshot.time, snapshot.mappings.into_iter().collect(), Some(snapshot.time));
        let version = space.versions.latest_mut();
        (version.snapshot, version.vacated) = (Some(snapshot.generation), vacated);
        Self { executable: snapshot.executable, ..space }
    }

    pub fn fork(&self, time: Timestamp) -> Self {
        let Version { layout, known_since, .. } = self.latest().clone();
        Self { executable: self.executable.clone(), ..Self::new(time, layout, known_since) }
    }

    pub fn latest(&self) -> &Version {
        self.versions.latest()
    }

    pub fn at(&self, time: Timestamp) -> Option<&Version> {
        self.versions.at(time)
    }

    pub fn snapshot_of(&self, generation: Generation) -> Option<&Version> {
        Some(self.versions.oldest()).filter(|version| version.snapshot == Some(generation))
    }

    /// Whether a snapshot from `time` is unusable, because there are newer records or an exec was
    /// under way.
    pub fn outdates(&self, time: Timestamp) -> bool {
        self.last_heard > time || self.loading && time.since(self.last_heard) < LONGEST_CALL
    }

    pub fn is_at_rest(&self) -> bool {
        !self.versions.has_history() && self.calls.is_empty()
    }

    /// The layout may take `room` bytes, and so may the vacated ranges. After `Missed`, the space is
    /// in doubt.
    pub fn apply(
        &mut self,
        time: Timestamp,
        change: SpaceChange,
        room: usize,
    ) -> Result<(), Missed> {
        let change = match change {
            SpaceChange::Mapped(mapping) if self.latest().layout.bytes() >= room => {
                SpaceChange::Covered(mapping.range)
            }
            change => change,
        };
        let mut next = Version { snapshot: None, ..self.latest().clone() };
        let was_known = next.known_since.is_some();
        let vacates = matches!(change, SpaceChange::Vacated(_));
        let result = self.edit(&mut next, time, change, room);
        if result.is_err() {
            next.known_since = None;
        }
        if vacates
            || !next.layout.is_same_as(&self.latest().layout)
            || next.known_since != self.latest().known_since
        {
            self.last_heard = time;
            self.versions.push(time, next);
        }
        // In a space that is in doubt anyway, records need not make sense.
        if was_known { result } else { Ok(()) }
    }

    /// Returns the time of a call that has ended unseen, if there is one.
    pub fn prune(&mut self, horizon: Timestamp) -> Result<(), Timestamp> {
        self.versions.prune(horizon);
        let overdue = self.calls.extract_if(|_, call| horizon.since(call.began) > LONGEST_CALL);
        let Some(began) = overdue.map(|(_, call)| call.began).min() else {
            return Ok(());
        };
        self.versions
            .push(horizon, Version { known_since: None, snapshot: None, ..self.latest().clone() });
        Err(began)
    }

    fn edit(
        &mut self,
        next: &mut Version,
        time: Timestamp,
        change: SpaceChange,
        room: usize,
    ) -> Result<(), Missed> {
        let layout = &mut next.layout;
        let sound = match change {
            SpaceChange::Mapped(mapping) => {
                if self.loading {
                    self.executable.get_or_insert_with(|| Arc::clone(&mapping.file));
                }
                // `mprotect` reports the whole of a mapping that it has merged with another.
                let replaced = layout.insert(mapping.clone());
                self.loading || replaced.iter().all(|old| old.agrees_with(&mapping))
            }
            SpaceChange::Covered(range) => {
                self.calls.values_mut().for_each(|call| call.cover(&range));
                layout.remove(&range).is_empty() || self.loading
            }
            SpaceChange::Loaded { end_of_code, end_of_entry } => {
                let last = Address(end_of_entry.0.saturating_sub(1))..end_of_entry;
                let linker = layout.overlapping(&last).next().map(|it| Arc::clone(&it.file));
                trim(layout, self.executable.as_ref(), end_of_code);
                trim(layout, linker.as_ref(), end_of_entry);
                std::mem::take(&mut self.loading)
            }
            SpaceChange::Began { thread, target, destination } => {
                let call = Call::begin(time, layout, target, destination);
                self.last_heard = time;
                self.calls.insert(thread, call).is_none()
            }
            SpaceChange::Leaving { thread, range } => {
                self.calls.get_mut(&thread).ok_or(Missed)?.expect_to_move(range);
                true
            }
            SpaceChange::Moved { thread, from, to } => {
                self.calls.get_mut(&thread).ok_or(Missed)?.complete_move(layout, &from, &to);
                true
            }
            SpaceChange::Survived { thread, range } => {
                self.calls.get_mut(&thread).ok_or(Missed)?.put_back(layout, &range);
                true
            }
            SpaceChange::Finished { thread, certain } => {
                let call = self.calls.remove(&thread).ok_or(Missed)?;
                if !certain && call.holds_code() {
                    next.known_since = None;
                }
                true
            }
            SpaceChange::Vacated(ranges) => {
                ranges.iter().for_each(|range| next.vacated.add(range, time, room));
                true
            }
            SpaceChange::ThreadExited(thread) => self.calls.remove(&thread).is_none(),
            SpaceChange::Doubted => {
                next.known_since = None;
                true
            }
        };
        if sound { Ok(()) } else { Err(Missed) }
    }
}

/// The kernel maps the first segment of a program, and of its dynamic linker, at the length of the
/// whole, and takes the excess away again without a record. The vDSO may then land in the gap.
fn trim(layout: &mut Layout, file: Option<&Arc<MappedFile>>, end: Address) {
    let beyond = end..Address(u64::MAX);
    let excess: Vec<_> = (layout.overlapping(&beyond))
        .filter(|mapping| file.is_some_and(|file| Arc::ptr_eq(file, &mapping.file)))
        .filter_map(|mapping| mapping.within(&beyond))
        .collect();
    for mapping in excess {
        layout.remove(&mapping.range);
    }
}
