//! One address space over time.
//!
//! Nobody knows at which instant of a call its code goes. So the code is withdrawn when the call
//! begins, and what turns out to have moved or survived is put back when it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_ebpf::tracking::Generation;

use super::timeline::Timeline;
use super::{Layout, Mapping, Snapshot, SpaceChange};
use crate::files::MappedFile;
use crate::units::{Address, AddressRange, Tid, Timestamp};

/// A call that seems to last longer has ended unseen.
const LONGEST_CALL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Version {
    pub layout: Layout,
    /// The exec or snapshot from which the records lead here. `None` if they do not.
    pub known_since: Option<Timestamp>,
    /// For a snapshot, its generation.
    snapshot: Option<Generation>,
}

/// The records contradict one another, so the hooks have missed a call.
pub struct Missed;

struct Call {
    began: Timestamp,
    withdrawn: Layout,
    target: AddressRange,
    destination: AddressRange,
    moved: bool,
    /// Where code that is no file's has been mapped meanwhile.
    covered: Vec<AddressRange>,
}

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
            versions: Timeline::new(since, Version { layout, known_since, snapshot: None }),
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
        Self { loading: true, ..Self::new(time, Layout::default(), Some(time)) }
    }

    pub fn restored(snapshot: Snapshot) -> Self {
        let mut space =
            Self::new(snapshot.time, snapshot.mappings.into_iter().collect(), Some(snapshot.time));
        space.versions.latest_mut().snapshot = Some(snapshot.generation);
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

    /// Whether records have overtaken a snapshot from `time`, or it shows half of an exec.
    pub fn outdates(&self, time: Timestamp) -> bool {
        self.last_heard > time || self.loading && time.since(self.last_heard) < LONGEST_CALL
    }

    pub fn is_at_rest(&self) -> bool {
        !self.versions.has_history() && self.calls.is_empty()
    }

    /// After `Missed`, the space is in doubt.
    pub fn apply(&mut self, time: Timestamp, change: SpaceChange) -> Result<(), Missed> {
        let mut next = Version { snapshot: None, ..self.latest().clone() };
        let was_known = next.known_since.is_some();
        let result = self.edit(&mut next, time, change);
        if result.is_err() {
            next.known_since = None;
        }
        if !next.layout.is_same_as(&self.latest().layout)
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
                for call in self.calls.values_mut() {
                    if call.withdrawn.overlapping(&range).next().is_some() {
                        call.covered.push(range.clone());
                    }
                }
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
                let withdrawn = [&target, &destination]
                    .into_iter()
                    .flat_map(|range| layout.remove(range))
                    .collect();
                let call = Call {
                    began: time,
                    withdrawn,
                    target,
                    destination,
                    moved: false,
                    covered: Vec::new(),
                };
                self.last_heard = time;
                self.calls.insert(thread, call).is_none()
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
                if !certain && !call.withdrawn.is_empty() {
                    next.known_since = None;
                }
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

impl Call {
    fn complete_move(&mut self, layout: &mut Layout, from: &AddressRange, to: &AddressRange) {
        self.moved = true;
        self.shift(layout, from, to);
    }

    fn shift(&self, layout: &mut Layout, from: &AddressRange, to: &AddressRange) {
        let shift = |address: Address| {
            Address(address.0.wrapping_sub(from.start.0).wrapping_add(to.start.0))
        };
        for piece in self.withdrawn.overlapping(from).filter_map(|piece| piece.within(from)) {
            let end = if piece.range.end == from.end {
                to.end
            } else {
                shift(piece.range.end).min(to.end)
            };
            layout.insert(Mapping { range: shift(piece.range.start)..end, ..piece });
        }
    }

    /// Code that has been mapped or moved into the range meanwhile stays.
    fn put_back(&mut self, layout: &mut Layout, range: &AddressRange) {
        self.complete_partial_move(layout, range);
        let mut survivors: Layout = self.withdrawn.remove(range).into_iter().collect();
        for newer in layout.overlapping(range).map(|newer| &newer.range).chain(&self.covered) {
            survivors.remove(newer);
        }
        for survivor in survivors.iter() {
            layout.insert(survivor.clone());
        }
    }

    /// A move of several mappings can fail midway. The target's survivors are reported first, so
    /// what is still withdrawn from it by now has gone to the destination.
    fn complete_partial_move(&self, layout: &mut Layout, range: &AddressRange) {
        let (target, destination) = (&self.target, &self.destination);
        let length = |range: &AddressRange| range.end.0.wrapping_sub(range.start.0);
        let apart = target.end <= destination.start || destination.end <= target.start;
        if !self.moved
            && apart
            && length(target) == length(destination)
            && destination.contains(&range.start)
        {
            let back = |address: Address| {
                Address(address.0.wrapping_sub(destination.start.0).wrapping_add(target.start.0))
            };
            self.shift(layout, &(back(range.start)..back(range.end)), range);
        }
    }
}
