//! What the programs keep for each process.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use aya::maps::{HashMap, MapData};
use cairn_ebpf::tracking::{Generation, ProcessState};
use cairn_profile::units::{Pid, Timestamp};
use parking_lot::Mutex;

use super::object::Object;
use super::shared::SharedArray;
use super::{Scope, StartError};

const BPF_NOEXIST: u64 = 1;
const BPF_EXIST: u64 = 2;

/// The processes whose address spaces are tracked.
pub struct Followed {
    bits: SharedArray,
    everything: bool,
}

impl Followed {
    pub(super) fn open(object: &mut Object, scope: &Scope) -> Result<Self, StartError> {
        Ok(Self {
            bits: SharedArray::open(object, "FOLLOWED")?,
            everything: matches!(scope, Scope::All | Scope::Cgroup(_)),
        })
    }

    pub fn contains(&self, pid: Pid) -> bool {
        let word = self.bits.words().get(pid.0 as usize / 64);
        // Processes outside the agent's PID namespace have the number zero.
        pid.0 != 0
            && (self.everything
                || word.is_some_and(|word| word.load(Ordering::Acquire) >> (pid.0 % 64) & 1 == 1))
    }

    /// Follows a process, and the children that it has from now on.
    pub fn add(&self, pid: Pid) {
        if let Some(word) = self.bits.words().get(pid.0 as usize / 64) {
            word.fetch_or(1 << (pid.0 % 64), Ordering::SeqCst);
        }
    }
}

/// The processes' generations.
#[derive(Clone)]
pub struct Generations(Arc<Mutex<HashMap<MapData, u32, ProcessState>>>);

impl Generations {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        Ok(Self(Arc::new(Mutex::new(object.map("PROCESSES")?))))
    }

    /// `None` while the process's code may be changing, and if the map has no room for it.
    pub fn settled(&self, pid: Pid) -> Option<Generation> {
        let mut map = self.0.lock();
        let state = map.get(&pid.0, 0).or_else(|_| {
            // If this fails because a program was quicker, the lookup finds that entry.
            let _ = map.insert(pid.0, ProcessState::settled(Timestamp::now().0), BPF_NOEXIST);
            map.get(&pid.0, 0)
        });
        state.ok()?.settled_generation()
    }

    /// Advances the generation of a process, and forgets its calls, after the hooks missed one.
    pub fn renew(&self, pid: Pid) {
        let mut map = self.0.lock();
        if map.get(&pid.0, 0).is_ok_and(|state| state.owner == 0) {
            // This fails only if the process has ended meanwhile.
            let _ = map.insert(pid.0, ProcessState::settled(Timestamp::now().0), BPF_EXIST);
        }
    }

    /// Removes the entry that `settled` made for a process that turned out to have ended.
    pub fn forget(&self, pid: Pid) {
        // Usually the process's own exit has removed it.
        let _ = self.0.lock().remove(&pid.0);
    }
}
