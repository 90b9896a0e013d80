//! Asks a running HotSpot to write its perf map, as `jcmd PID Compiler.perfmap` does.

use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use cairn_profile::units::Pid;
use rustix::net::{SendFlags, send};
use rustix::process::Signal;

use crate::profiler::files::{FileFollower, Owner, Refusal};

/// The protocol's version, a command, and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
/// After each answer, a JVM is left alone for so many times as long as it took, within bounds.
const PAUSE_FACTOR: u32 = 100;
const PAUSE: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));
/// One that has not begun to listen by then never will.
const SUMMONS_LIMIT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub fn is_jvm(library: &Path) -> bool {
    library.ends_with("libjvm.so")
}

#[derive(Default)]
pub enum Jvm {
    #[default]
    Unasked,
    /// It has been told to open its socket, at this time.
    Summoned(Instant),
    Writing(UnixStream, Instant),
    RestingUntil(Instant),
    Refused,
}

/// A request has come to nothing.
pub struct Failed;

impl Jvm {
    /// Whether a request is under way that is younger than `patience`.
    pub fn is_awaited(&self, patience: Duration) -> bool {
        matches!(self, Self::Summoned(since) | Self::Writing(_, since) if since.elapsed() < patience)
    }

    /// Begins a request, if one is due.
    pub fn ask(
        &mut self,
        owner: &Owner,
        tail: &mut FileFollower,
        is_urgent: bool,
    ) -> Result<(), Failed> {
        match *self {
            Self::Unasked => {}
            Self::RestingUntil(due) if is_urgent || due <= Instant::now() => {}
            _ => return Ok(()),
        }
        match request(owner, tail) {
            Ok(writing) => self.enter(writing),
            // Only then: a JVM that listens already takes the signal as a call to dump its threads.
            Err(Refusal::Absent) => self.enter(summon(owner, tail)),
            Err(_) => {
                *self = Self::RestingUntil(Instant::now() + RETRY_AFTER);
                Err(Failed)
            }
        }
    }

    /// Takes a request as far as it goes without waiting.
    pub fn advance(&mut self, owner: &Owner, tail: &mut FileFollower) -> Result<(), Failed> {
        let next = match self {
            Self::Summoned(since) => match request(owner, tail) {
                Err(Refusal::Absent) if since.elapsed() < SUMMONS_LIMIT && !owner.has_ended() => {
                    return Ok(());
                }
                outcome => {
                    tail.unmark(owner, &mark(owner));
                    outcome.unwrap_or(Self::Refused)
                }
            },
            Self::Writing(socket, since) => {
                let mut status = [0; 2];
                match socket.read(&mut status) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                    Ok(2) if status != *b"0\n" => Self::Refused,
                    _ => {
                        let pause = (since.elapsed() * PAUSE_FACTOR).clamp(PAUSE.0, PAUSE.1);
                        Self::RestingUntil(Instant::now() + pause)
                    }
                }
            }
            _ => return Ok(()),
        };
        self.enter(next)
    }

    fn enter(&mut self, next: Self) -> Result<(), Failed> {
        *self = next;
        if matches!(self, Self::Refused) { Err(Failed) } else { Ok(()) }
    }
}

fn request(owner: &Owner, tail: &mut FileFollower) -> Result<Jvm, Refusal> {
    let socket = tail.connect(owner, &format!(".java_pid{}", owner.own_pid))?;
    send(&socket, REQUEST, SendFlags::NOSIGNAL).map_err(|_| Refusal::Unreadable)?;
    Ok(Jvm::Writing(socket, Instant::now()))
}

fn mark(owner: &Owner) -> String {
    format!(".attach_pid{}", owner.own_pid)
}

/// `SIGQUIT` has a JVM open its socket if it finds the mark. To any other process it is fatal.
fn summon(owner: &Owner, tail: &mut FileFollower) -> Jvm {
    if !is_ready(owner.pid) {
        return Jvm::Unasked;
    }
    if !would_listen(owner.pid) || !tail.mark(owner, &mark(owner)) {
        return Jvm::Refused;
    }
    if owner.signal(Signal::QUIT).is_err() {
        tail.unmark(owner, &mark(owner));
        return Jvm::Refused;
    }
    Jvm::Summoned(Instant::now())
}

/// Whether it catches `SIGQUIT`, and has the threads of a HotSpot that has finished starting.
fn is_ready(pid: Pid) -> bool {
    const EARLY_THREADS: usize = 1024;
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
    let caught = caught.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let has_thread = |name: &[u8]| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut names = threads.take(EARLY_THREADS).map(|it| fs::read(it.path().join("comm")));
        names.any(|found| found.is_ok_and(|found| found == name))
    };
    caught >> (libc::SIGQUIT - 1) & 1 == 1
        && has_thread(b"VM Thread\n")
        && has_thread(b"Signal Dispatch\n")
}

/// It heeds a mark only from one whom it sees as root.
fn would_listen(pid: Pid) -> bool {
    let users = |process: &str| fs::read_link(format!("/proc/{process}/ns/user")).ok();
    let is_off = super::needs::flags_of(pid).contains("+DisableAttachMechanism");
    !is_off && rustix::process::geteuid().is_root() && users(&pid.to_string()) == users("self")
}
