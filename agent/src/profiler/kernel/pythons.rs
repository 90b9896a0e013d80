//! The map of the processes whose Python frames the sampler walks.

use aya::maps::{HashMap, MapData, MapError};
use cairn_ebpf::python::Interpreter;
use cairn_profile::units::Pid;

use super::StartError;
use super::object::Object;

pub struct Pythons(HashMap<MapData, u32, Interpreter>);

impl Pythons {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        object.map("PYTHONS").map(Self)
    }

    pub fn publish(&mut self, pid: Pid, interpreter: &Interpreter) -> Result<(), MapError> {
        self.0.insert(pid.0, interpreter, 0)
    }

    pub fn withdraw(&mut self, pid: Pid) {
        // Usually the process's own exit has removed it.
        let _ = self.0.remove(&pid.0);
    }
}
