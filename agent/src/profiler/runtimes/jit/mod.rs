//! Code that a JIT generates, named from the perf map or the jitdump that its process writes.

mod follower;
mod formats;
mod hotspot;
mod late;
mod source;
mod table;
mod tidy;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use cairn_ebpf::sampling::SLICE_NANOSECONDS;
use cairn_profile::units::{Address, Pid, Tid, Timestamp};
use cairn_profile::{Frame, FrameKind, Line};

use crate::profiler::files::Files;
use crate::profiler::stats::Stats;
use follower::{Follower, Order};
#[cfg(any(test, fuzzing))]
pub use formats::fuzz;
pub use hotspot::is_jvm;
use late::Late;

const MAX_ORDERS: usize = 4096;

/// A process, whatever becomes of its PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub pid: Pid,
    pub born: Timestamp,
}

/// A process during one of the slices of time that the sampler keeps apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scene {
    pub subject: Subject,
    slice: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub scene: Scene,
    pub address: Address,
}

/// A process has been sampled in code that is no file's.
pub struct Sighting {
    pub subject: Subject,
    pub thread: Tid,
    pub jitdump: Option<PathBuf>,
    pub is_jvm: bool,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub max_bytes: usize,
    /// A recording shows nothing before [`Jit::name_late`], so what has ended is remembered for it.
    pub is_recording: bool,
    pub attaches: bool,
}

/// A handle to the thread that reads those files. It ends with the last clone.
#[derive(Clone)]
pub struct Jit {
    orders: SyncSender<Order>,
    patience: Duration,
    late: Option<Late>,
}

impl Scene {
    pub fn new(subject: Subject, time: Timestamp) -> Self {
        Self { subject, slice: time.0 / SLICE_NANOSECONDS }
    }

    fn span(self) -> Range<Timestamp> {
        Timestamp(self.slice * SLICE_NANOSECONDS)..Timestamp((self.slice + 1) * SLICE_NANOSECONDS)
    }
}

impl Jit {
    pub fn start(files: Files, settings: Settings, stats: Arc<Stats>) -> io::Result<Self> {
        let (orders, inbox) = mpsc::sync_channel(MAX_ORDERS);
        let patience = files.patience();
        let follow = move || Follower::new(files, settings, stats).run(&inbox);
        std::thread::Builder::new().name("cairn-jit".to_owned()).spawn(follow)?;
        Ok(Self { orders, patience, late: settings.is_recording.then(Late::default) })
    }

    /// Returns at once. The files are opened while the process still has its root.
    pub fn follow(&self, sighting: Sighting) {
        // If the queue is full, the next round has another sighting.
        let _ = self.orders.try_send(Order::Follow(sighting));
    }

    /// A frame for each spot. Blocks, for a bounded time.
    pub fn name(&self, spots: &[Spot]) -> Vec<Frame> {
        let frames = spots.iter().zip(self.ask(spots.to_vec())).map(|(&spot, line)| {
            let late = self.late.as_ref().filter(|_| line.is_none());
            late.and_then(|late| late.postpone(spot)).unwrap_or_else(|| frame(line))
        });
        frames.collect()
    }

    fn ask(&self, spots: Vec<Spot>) -> Vec<Option<Line>> {
        let ((reply, answer), count) = (mpsc::channel(), spots.len());
        let asked = self.orders.try_send(Order::Name(spots, reply)).is_ok();
        let answer = (asked && count > 0).then(|| answer.recv_timeout(self.patience).ok());
        answer.flatten().unwrap_or_else(|| vec![None; count])
    }
}

/// A runtime maps its jitdump as code, so that profilers hear of it.
pub fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

fn frame(line: Option<Line>) -> Frame {
    let unknown = Frame::unknown(FrameKind::Generated);
    match line {
        Some(line) => Frame { lines: vec![line], named: true, ..unknown },
        None => unknown,
    }
}
