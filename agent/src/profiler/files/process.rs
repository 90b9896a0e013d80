//! One worker process, from the agent's side.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use cairn_worker::channel::Channel;
use cairn_worker::procfs::Resident;
use cairn_worker::protocol::Ready;
use cairn_worker::{Role, SUBCOMMAND};
use parking_lot::Mutex;

use super::Shared;
use super::metrics::count;
use super::pool::Holding;
use super::stamp::Device;
use crate::budget::Reservation;

const START_DEADLINE: Duration = Duration::from_secs(15);
const EXIT_DEADLINE: Duration = Duration::from_millis(500);
/// With this many workers that will not die, no more are started.
const MAX_STUCK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The file is no longer what was found.
    Changed,
    /// It could not be opened or mapped.
    Unreadable,
    /// The worker died by itself, for one at its memory limit.
    Crashed,
    /// By someone else, or for lack of memory on the node or in the budget.
    Killed,
    Deadline,
    /// The worker's reply made no sense.
    Protocol,
    /// An earlier worker still waits for the same file system.
    Hung,
    NoWorker,
}

impl Failure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Unreadable => "unreadable",
            Self::Crashed => "crashed",
            Self::Killed => "killed",
            Self::Deadline => "deadline",
            Self::Protocol => "protocol",
            Self::Hung => "hung",
            Self::NoWorker => "no_worker",
        }
    }
}

/// What a worker was doing when it stopped answering. While it stays stuck, no other is sent to do
/// the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It may hang on any mount along the path, so it says nothing about reading the device.
    LookUpOn(Device),
    Read(Device),
}

/// Workers that were killed and have not died.
#[derive(Default)]
pub struct Stuck(Mutex<Vec<(Child, Option<Operation>)>>);

impl Stuck {
    /// Returns how many are left.
    pub fn reap(&self) -> usize {
        let mut stuck = self.0.lock();
        stuck.retain_mut(|(child, _)| matches!(child.try_wait(), Ok(None)));
        stuck.len()
    }

    pub fn is_on(&self, operation: Operation) -> bool {
        self.0.lock().iter().any(|&(_, on)| on == Some(operation))
    }
}

/// It is killed when dropped, and when the thread that started it ends.
pub struct Process {
    shared: Arc<Shared>,
    child: Option<Child>,
    pub channel: Channel,
    /// Goes back to the budget as the worker ends.
    pub reservation: Option<Reservation>,
    cpu: Duration,
    resident: Resident,
}

impl Process {
    pub fn start(shared: &Arc<Shared>, role: Role) -> Result<Self, Failure> {
        static WARNING: Once = Once::new();
        Self::spawn(shared, role).map_err(|error| {
            WARNING.call_once(|| {
                tracing::warn!(
                    "cannot start a worker process: {error}; stacks will be short and unnamed \
                     until one starts, so check the limits on processes, files and memory"
                );
            });
            Failure::NoWorker
        })
    }

    fn spawn(shared: &Arc<Shared>, role: Role) -> io::Result<Self> {
        if shared.stuck.reap() >= MAX_STUCK {
            return Err(io::Error::other("too many wait for hung file systems"));
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(START_DEADLINE))?;
        let child = Command::new("/proc/self/exe")
            .arg0("cairn")
            .arg(SUBCOMMAND)
            .args(role.arguments())
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let process = Self {
            shared: Arc::clone(shared),
            child: Some(child),
            channel: OwnedFd::from(ours).into(),
            reservation: None,
            cpu: Duration::ZERO,
            resident: Resident::default(),
        };
        let ready: Ready = process.channel.receive(Some(Instant::now() + START_DEADLINE))?;
        ready.map(|()| process).map_err(io::Error::other)
    }

    /// Ends a worker with which an exchange failed, and says why it did.
    pub fn fail(mut self, error: &io::Error, operation: Option<Operation>) -> Failure {
        self.measure();
        let failure = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Failure::Deadline,
            ErrorKind::InvalidData => Failure::Protocol,
            _ => match self.child.as_mut().and_then(await_exit) {
                Some(status) if !is_from_outside(status) => Failure::Crashed,
                _ => Failure::Killed,
            },
        };
        count(&self.shared.metrics.restarts, failure.label());
        self.end(operation);
        failure
    }

    pub fn tidy(&mut self) -> Holding {
        self.measure();
        Holding::Worker
    }

    /// Brings the metrics of CPU time and memory up to date.
    fn measure(&mut self) {
        let Some(pid) = self.child.as_ref().map(Child::id) else { return };
        // A worker that has not run has not changed.
        let Some(cpu) = cpu_time(pid).filter(|&cpu| cpu > self.cpu) else { return };
        self.shared.metrics.worker_cpu.inc_by((cpu - self.cpu).as_secs_f64());
        self.cpu = cpu;
        self.set_resident(Resident::of(pid).unwrap_or_default());
    }

    fn set_resident(&mut self, now: Resident) {
        let before = std::mem::replace(&mut self.resident, now);
        self.shared.metrics.worker_memory.add(now.all as i64 - before.all as i64);
        self.shared.settings.monitor.charge_worker(now.anonymous as i64 - before.anonymous as i64);
    }

    fn end(&mut self, operation: Option<Operation>) {
        self.set_resident(Resident::default());
        if let Some(mut child) = self.child.take()
            && (child.kill().is_err() || await_exit(&mut child).is_none())
        {
            self.shared.stuck.0.lock().push((child, operation));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.measure();
        self.end(None);
    }
}

fn is_from_outside(status: ExitStatus) -> bool {
    use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
    matches!(status.signal(), Some(SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGQUIT))
}

fn await_exit(child: &mut Child) -> Option<ExitStatus> {
    let started = Instant::now();
    while started.elapsed() < EXIT_DEADLINE {
        if let Some(status) = child.try_wait().ok()? {
            return Some(status);
        }
        thread::sleep(Duration::from_millis(1));
    }
    None
}

fn cpu_time(pid: u32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the locals that they are given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
