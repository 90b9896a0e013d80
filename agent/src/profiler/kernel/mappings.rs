//! The kernel's end of the records of mapping calls.

use std::sync::atomic::Ordering;

use cairn_ebpf::mapping::LOSS_SLOTS;
use cairn_profile::units::Pid;

use super::object::Object;
use super::shared::SharedArray;
use super::{
    Counters, Features, Followed, Hooks, Limits, Ring, Scope, StartError, TargetCgroup, preflight,
};

/// Counts the records that found the ring full, by a hash of their process.
pub struct MappingLosses {
    counters: SharedArray,
    seen: Vec<u64>,
}

/// The records that were lost in some stretch of time.
#[derive(Clone, Debug, Default)]
pub struct Lost {
    pub records: u64,
    /// In order.
    slots: Vec<u32>,
}

impl MappingLosses {
    pub(super) fn open(object: &mut Object, name: &str) -> Result<Self, StartError> {
        let counters = SharedArray::open(object, name)?;
        Ok(Self { seen: vec![0; counters.words().len()], counters })
    }

    /// What has been lost since the last call.
    pub fn take(&mut self) -> Lost {
        let mut lost = Lost::default();
        for ((counter, seen), slot) in self.counters.words().iter().zip(&mut self.seen).zip(0..) {
            let before = std::mem::replace(seen, counter.load(Ordering::Acquire));
            if *seen != before {
                lost.records += *seen - before;
                lost.slots.push(slot);
            }
        }
        lost
    }
}

impl Lost {
    pub fn may_concern(&self, pid: Pid) -> bool {
        self.slots.binary_search(&(pid.0 % LOSS_SLOTS)).is_ok()
    }
}

/// The programs that describe each mapping call, with no sampler beside them.
pub struct MappingStream {
    pub ring: Ring,
    pub losses: MappingLosses,
    pub followed: Followed,
    pub cgroup: Option<TargetCgroup>,
    counters: Counters,
    _hooks: Hooks,
}

impl MappingStream {
    /// Nothing is reported until [`Self::set_running`].
    pub fn open(scope: &Scope, limits: &Limits) -> Result<Self, StartError> {
        // These programs read no user memory, so they can freeze no kernel.
        preflight::check(&[], true)?;
        let limits = Limits {
            stacks: 1,
            change_ring_bytes: 0,
            stack_ring_bytes: 0,
            cold_ring_bytes: 0,
            unwind_rows_bytes: 64 << 10,
            ..limits.clone()
        };
        let mut object = Object::load(scope, &[], &limits, Features::without_context(0))?;
        Ok(Self {
            ring: Ring::open(&mut object, "MAPPINGS")?,
            losses: MappingLosses::open(&mut object, "MAPPING_LOSSES")?,
            followed: Followed::open(&mut object, scope)?,
            cgroup: TargetCgroup::select(&mut object, scope)?,
            counters: Counters::open(&mut object)?,
            _hooks: Hooks::for_describing(object)?,
        })
    }

    pub fn set_running(&self, running: bool) {
        self.counters.set_sampling(running);
    }
}
