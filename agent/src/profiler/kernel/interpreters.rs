//! The map of the processes whose interpreter's frames the sampler walks.

use aya::maps::{HashMap, MapData, MapError};
use cairn_ebpf::runtimes::InterpreterEntry;
use cairn_profile::units::Pid;

use super::StartError;
use super::object::Object;

pub struct InterpreterMap(HashMap<MapData, u32, InterpreterEntry>);

impl InterpreterMap {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        object.map("INTERPRETERS").map(Self)
    }

    pub fn publish(&mut self, pid: Pid, entry: &InterpreterEntry) -> Result<(), MapError> {
        self.0.insert(pid.0, entry, 0)
    }

    pub fn withdraw(&mut self, pid: Pid) {
        // Usually the process's own exit has removed it.
        let _ = self.0.remove(&pid.0);
    }
}
