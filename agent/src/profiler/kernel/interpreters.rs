//! The maps that tell the sampler how to read some processes: their runtimes, and their context.

use aya::Pod;
use aya::maps::{HashMap, MapData, MapError};
use cairn_ebpf::context::Publishers;
use cairn_ebpf::runtimes::{InterpreterEntry, VmEntry};
use cairn_profile::units::Pid;

use super::StartError;
use super::object::Object;

pub type InterpreterMap = RuntimeMap<InterpreterEntry>;
pub type PublisherMap = RuntimeMap<Publishers>;
pub type VmMap = RuntimeMap<VmEntry>;

pub struct RuntimeMap<T>(HashMap<MapData, u32, T>);

impl<T: Pod> RuntimeMap<T> {
    pub(super) fn open(object: &mut Object, name: &'static str) -> Result<Self, StartError> {
        object.map(name).map(Self)
    }

    pub fn get(&self, pid: Pid) -> Option<T> {
        self.0.get(&pid.0, 0).ok()
    }

    pub fn publish(&mut self, pid: Pid, entry: &T) -> Result<(), MapError> {
        self.0.insert(pid.0, entry, 0)
    }

    pub fn withdraw(&mut self, pid: Pid) {
        // Usually the process's own exit has removed it.
        let _ = self.0.remove(&pid.0);
    }
}
