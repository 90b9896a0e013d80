//! Virtual machines, whose frames the sampler describes and the agent names from their memory.
//!
//! Each process has a thread of its own for that. A read of a process's memory can block for as long
//! as a page takes to come in, and so one process does not hold up the reading of another.

mod files;
mod memory;
mod names;
mod reader;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use cairn_ebpf::runtimes::{
    DescriptionHeader, DescriptionWords, RuntimeId, VmDescription, VmEntry,
};
use cairn_profile::units::Pid;
use cairn_profile::{Line, Round};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::generated::ProcessId;
use crate::profiler::files::Files;
use crate::profiler::kernel::VmMap;
use crate::profiler::stats::{Fallback, Stats};
pub use files::PlaceInFile;
#[cfg(any(test, fuzzing))]
pub use memory::fuzz;
pub use memory::{Allowance, Lease, Memory, while_unchanged};
pub use names::VmNames;
use reader::Reader;

/// One process's VM.
pub trait Vm {
    /// What the sampler needs. Its `file` is filled in later.
    fn entry(&self) -> VmEntry;

    /// The function of a frame that the sampler has described, after those inlined into it. `None`
    /// if the memory no longer holds what it did at the sample.
    fn symbolize(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<Vec<Line>>;

    /// Where a file has a frame's names. [`Self::symbolize`] is then asked only if that fails.
    fn locate(&mut self, _: &mut Memory, _frame: DescriptionWords) -> Option<PlaceInFile> {
        None
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum AttachError {
    /// The VM is still starting.
    NotYet,
    /// With a name such as `Lua 4`, for the log and the summary.
    Unsupported(String),
}

/// The file that holds a VM, as a process has mapped it.
pub struct VmFile {
    pub runtime: RuntimeId,
    pub id: u32,
    pub attach: Box<Attach>,
}

type Attach = dyn Fn(&mut Memory) -> Result<Box<dyn Vm>, AttachError> + Send;

/// What the readers share.
struct Shared {
    map: Mutex<VmMap>,
    names: VmNames,
    files: Files,
    /// For what they keep between frames.
    allowance: Allowance,
    /// The processes that have turned out to be unreadable, until the engine has heard of them.
    refusals: Mutex<Vec<(Pid, String)>>,
    stats: Arc<Stats>,
}

/// The engine's side of the readers. Nothing here blocks.
pub struct Vms {
    shared: Arc<Shared>,
    readers: HashMap<Pid, Reader>,
    max_readers: usize,
}

impl Vms {
    pub fn new(
        map: VmMap,
        names: VmNames,
        files: Files,
        max_readers: usize,
        stats: Arc<Stats>,
    ) -> Self {
        let allowance = Allowance::new(names.max_bytes());
        let shared =
            Shared { map: map.into(), names, files, allowance, refusals: Mutex::default(), stats };
        Self { shared: Arc::new(shared), readers: HashMap::default(), max_readers }
    }

    /// Has the sampler told of a process's VM, unless it knows. An exec makes it forget.
    pub fn attach(&mut self, process: ProcessId, file: VmFile) -> Result<(), Fallback> {
        let known = self.shared.map.lock().get(process.pid);
        // Of two VMs in one process, the first stays.
        if known.is_some_and(|it| it.file == file.id || it.runtime != file.runtime) {
            return Ok(());
        }
        let has_room = self.readers.len() < self.max_readers;
        let reader = match self.readers.entry(process.pid) {
            Entry::Occupied(known) if known.get().process == process => known.into_mut(),
            Entry::Vacant(_) if !has_room => return Err(Fallback::NoRoom),
            entry => {
                let reader = Reader::start(process, &self.shared).map_err(|_| Fallback::NoRoom)?;
                entry.insert_entry(reader).into_mut()
            }
        };
        reader.attach(file);
        Ok(())
    }

    /// Has a frame's names read, unless they have been.
    pub fn describe(&self, header: &DescriptionHeader, body: &[u8]) {
        if let Ok(VmDescription { pid, words }) = bytemuck::try_pod_read_unaligned(body)
            && let Some(reader) = self.readers.get(&Pid(pid as u32))
            && self.shared.names.expect(reader.process.pid, header.id, Round(header.round))
        {
            reader.read(header.id, words);
        }
    }

    pub fn take_refusals(&self) -> Vec<(Pid, String)> {
        std::mem::take(&mut self.shared.refusals.lock())
    }

    /// The process may have ended just before it was announced, and so have left its entry behind.
    pub fn forget(&mut self, pid: Pid) {
        if self.readers.remove(&pid).is_some() {
            self.shared.map.lock().withdraw(pid);
        }
    }
}
