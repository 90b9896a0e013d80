//! Puts probes into one process at a time.
//!
//! From Linux 6.6 on, one link holds all of a file's probes. Before that each takes a perf event,
//! and the kernel needs some 50 ms to close each of those.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use aya::maps::{HashMap, MapData};
use aya::programs::ProgramFd;
use cairn_ebpf::probe::{Block, Cookie, ProbedProcess};
use cairn_profile::units::{FileOffset, Pid};

use super::interpreters::RuntimeMap;
use super::object::Object;
use super::{StartError, multi, perf};

pub type ProbedMap = RuntimeMap<ProbedProcess>;
pub type BlockMap = HashMap<MapData, Block, u8>;

#[derive(Clone, Copy)]
pub struct Breakpoint {
    pub offset: FileOffset,
    /// The kernel raises this counter in the process for as long as the probe is there.
    pub semaphore: Option<FileOffset>,
    pub cookie: Cookie,
}

pub enum Uprobes {
    Linked(OwnedFd),
    PerfEvents(ProgramFd),
}

impl Uprobes {
    /// The object must still have all its maps.
    pub(super) fn load(object: &mut Object) -> Result<Self, StartError> {
        perf::check_probes("uprobe")?;
        if object.fallback.is_none() {
            match multi::load(object) {
                Ok(program) => return Ok(Self::Linked(program)),
                Err(error) => tracing::debug!("each probe takes a perf event: {error}"),
            }
        }
        perf::check_uprobe_events()?;
        object.probe_program().map(Self::PerfEvents)
    }

    /// The probes are in every thread of the process, and in any program that it loads later, until
    /// the descriptors are closed. Its children do not inherit them.
    pub fn attach(
        &self,
        pid: Pid,
        file: BorrowedFd<'_>,
        breakpoints: &[Breakpoint],
    ) -> io::Result<Vec<OwnedFd>> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let place = |it: &Breakpoint| [it.offset.0, it.semaphore.map_or(0, |at| at.0), it.cookie.0];
        let places = breakpoints.iter().map(place);
        match self {
            Self::Linked(program) => {
                Ok(vec![multi::link(program.as_fd(), pid.0, &path, &Vec::from_iter(places))?])
            }
            Self::PerfEvents(program) => {
                places.map(|it| perf::attach_to_uprobe(program.as_fd(), pid, &path, it)).collect()
            }
        }
    }
}
