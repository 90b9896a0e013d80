//! Reads address spaces from `/proc`, on threads of their own: a read waits for the process's lock.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use cairn_profile::units::{Pid, Timestamp};
use parking_lot::Mutex;

use super::procfs;
use crate::profiler::kernel::Generations;
use crate::profiler::model::Snapshot;

/// So many processes can be stuck before snapshots of the others are held up.
const THREADS: usize = 4;
const ATTEMPTS: usize = 3;

/// After a snapshot, a process is left alone for `REST_FACTOR` times as long as the snapshot took,
/// within these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 20;
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub enum Outcome {
    Read(Snapshot),
    /// The code kept changing, or `/proc` could not be read for now.
    Unsettled,
    /// At `time` the process was ending, or had ended, or was a kernel thread.
    Absent {
        time: Timestamp,
    },
    Refused(io::Error),
}

pub struct Taken {
    pub pid: Pid,
    pub outcome: Outcome,
    took: Duration,
}

struct Request {
    pid: Pid,
    max_bytes: usize,
}

pub struct Snapshots {
    requests: Sender<Request>,
    under_way: HashSet<Pid>,
    resting: HashMap<Pid, Instant>,
}

impl Snapshots {
    /// Pass what `reply` is given to [`Self::finish`].
    pub fn start(
        generations: &Generations,
        reply: impl Fn(Taken) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let (queue, generations, reply) =
                (Arc::clone(&queue), generations.clone(), reply.clone());
            std::thread::Builder::new()
                .name("cairn-snapshot".to_owned())
                .spawn(move || serve(&queue, &generations, reply))?;
        }
        Ok(Self { requests, under_way: HashSet::new(), resting: HashMap::new() })
    }

    pub fn is_under_way(&self, pid: Pid) -> bool {
        self.under_way.contains(&pid)
    }

    pub fn under_way(&self) -> usize {
        self.under_way.len()
    }

    pub fn may_request(&self, pid: Pid) -> bool {
        !self.is_under_way(pid)
            && self.resting.get(&pid).is_none_or(|&until| until <= Instant::now())
    }

    /// Mappings beyond `max_bytes` are left out.
    pub fn request(&mut self, pid: Pid, max_bytes: usize) {
        if self.requests.send(Request { pid, max_bytes }).is_ok() {
            self.under_way.insert(pid);
        }
    }

    pub fn finish(&mut self, taken: &Taken) {
        let rest = match taken.outcome {
            Outcome::Refused(_) => REST_AFTER_REFUSAL,
            _ => (taken.took * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST),
        };
        self.under_way.remove(&taken.pid);
        self.resting.insert(taken.pid, Instant::now() + rest);
    }

    pub fn prune(&mut self) {
        let now = Instant::now();
        self.resting.retain(|_, until| *until > now);
    }
}

fn serve(queue: &Mutex<Receiver<Request>>, generations: &Generations, reply: impl Fn(Taken)) {
    let next = || queue.lock().recv().ok();
    while let Some(Request { pid, max_bytes }) = next() {
        let began = Instant::now();
        let outcome = (0..ATTEMPTS)
            .find_map(|_| attempt(pid, max_bytes, generations))
            .unwrap_or(Outcome::Unsettled);
        if matches!(outcome, Outcome::Absent { .. }) {
            generations.forget(pid);
        }
        reply(Taken { pid, outcome, took: began.elapsed() });
    }
}

/// `None` unless the maps were read between two equal, settled readings of the generation.
fn attempt(pid: Pid, max_bytes: usize, generations: &Generations) -> Option<Outcome> {
    let parent = procfs::parent(pid);
    let generation = generations.settled(pid)?;
    let time = Timestamp::now();
    Some(match procfs::code(pid, time, max_bytes) {
        Ok(Some(procfs::Code { mappings, executable })) => {
            generations.settled(pid).filter(|&after| after == generation)?;
            Outcome::Read(Snapshot { generation, time, parent, executable, mappings })
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Outcome::Refused(error),
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return None;
        }
        Ok(None) | Err(_) => Outcome::Absent { time },
    })
}
