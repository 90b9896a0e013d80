//! Puts probes into one process at a time.
//!
//! From Linux 6.6 on, one link holds all of a file's probes. Before that each takes a perf event,
//! and the kernel needs some 50 ms to close each of those.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use aya::maps::{HashMap, MapData};
use aya::programs::ProgramFd;
use cairn_ebpf::probe::{Block, Cookie, ProbedProcess};
use cairn_profile::units::{FileOffset, Pid};
use parking_lot::RwLock;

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

/// Threads share this while they put probes in or take them out.
static CHANGING: RwLock<()> = RwLock::new(());

/// Waits for the changes that are under way, and holds up all later ones. Call it just before exiting.
///
/// An exit kills the other threads, and the kernel gives up a dying thread's writes to another
/// process. That would leave breakpoints there for good. It does remove the probes that are still open.
pub fn settle_probes() {
    /// A change waits for its target's memory lock, which a hung mount can keep for ever.
    const PATIENCE: Duration = Duration::from_secs(5);
    std::mem::forget(CHANGING.try_write_for(PATIENCE));
}

/// Keeps one or more probes in a process, until it is dropped.
pub struct ProbeLink(Option<OwnedFd>);

impl ProbeLink {
    fn new(attach: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        let _changing = CHANGING.read();
        attach().map(|link| Self(Some(link)))
    }
}

impl Drop for ProbeLink {
    fn drop(&mut self) {
        let _changing = CHANGING.read();
        self.0.take();
    }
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
    /// the links are dropped. Its children do not inherit them.
    pub fn attach(
        &self,
        pid: Pid,
        file: BorrowedFd<'_>,
        breakpoints: &[Breakpoint],
    ) -> io::Result<Vec<ProbeLink>> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let place = |it: &Breakpoint| [it.offset.0, it.semaphore.map_or(0, |at| at.0), it.cookie.0];
        let places = breakpoints.iter().map(place);
        match self {
            Self::Linked(program) => {
                let places = Vec::from_iter(places);
                Ok(vec![ProbeLink::new(|| multi::link(program.as_fd(), pid.0, &path, &places))?])
            }
            Self::PerfEvents(program) => {
                let attach = |place| perf::attach_to_uprobe(program.as_fd(), pid, &path, place);
                places.map(|place| ProbeLink::new(|| attach(place))).collect()
            }
        }
    }
}
