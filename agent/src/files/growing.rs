//! Reads files that a process appends to, under its own root. Only the opener touches them.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use super::Shared;
use super::find::LOOKUP_DEADLINE;
use super::opener::Opener;
use super::roots::pin;
use super::stamp::{Stamp, WallTime};
use crate::units::{FileOffset, Pid, Tid, Timestamp};
use crate::worker::protocol::Links;

/// So many of the last bytes are read again, to tell an append from a file that was written anew.
const OVERLAP: usize = 256;

/// A process that writes such files. This holds its root, and so its mounts.
pub struct Author {
    /// Its number in its own PID namespace.
    pub own_pid: u32,
    born: Timestamp,
    users: Vec<u32>,
    root: OwnedFd,
    pidfd: OwnedFd,
}

impl Author {
    /// `None` if it has gone, or another process has its PID by now.
    pub fn open(pid: Pid, tid: Tid, born: Timestamp) -> Option<Self> {
        let raw = rustix::process::Pid::from_raw(pid.0 as i32)?;
        let pidfd = pidfd_open(raw, PidfdFlags::empty()).ok()?;
        // The main thread may have left, and so may the sampled one.
        let root = [pid.0, tid.0]
            .iter()
            .find_map(|task| pin(&format!("/proc/{pid}/task/{task}/root")).ok())?;
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>()
        };
        let (own_pid, users) = (*numbers("NSpid:")?.last()?, numbers("Uid:")?);
        was_born_at(pid, born)?.then_some(Self { own_pid, born, users, root, pidfd })
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

/// `/proc` dates a process in ticks, on a clock that also counts the time spent suspended.
fn was_born_at(pid: Pid, born: Timestamp) -> Option<bool> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_ascii_whitespace().nth(19)?.parse().ok()?;
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let since_boot = clock_gettime(ClockId::Boottime);
    let since_boot = since_boot.tv_sec as u64 * 1_000_000_000 + since_boot.tv_nsec as u64;
    let suspended = since_boot.saturating_sub(Timestamp::now().0);
    Some(ticks.saturating_mul(tick) <= born.0 + suspended + tick)
}

/// One such file, and how far it has been read.
pub struct Growing {
    path: PathBuf,
    /// A container's mounts go with its last process, which may write the file as it exits.
    directory: Option<OwnedFd>,
    seen: Option<Stamp>,
    offset: u64,
    last_bytes: Vec<u8>,
}

pub enum Growth<'a> {
    /// What follows is from the start of a file that has been written anew.
    Restarted,
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Absent,
    NotRegular,
    WrongOwner,
    /// It was last written before the process began.
    Stale,
    TooLarge,
    Unreadable,
}

impl Growing {
    pub fn new(path: PathBuf) -> Self {
        Self { path, directory: None, seen: None, offset: 0, last_bytes: Vec::new() }
    }

    /// Lets go of its mount.
    pub fn close(&mut self) {
        self.directory = None;
    }
}

pub struct Tail(Opener);

impl Tail {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Opener::new(shared, LOOKUP_DEADLINE.min(shared.settings.worker_deadline)))
    }

    pub fn tidy(&mut self) {
        self.0.tidy();
    }

    /// Shows `each` what the file has gained. If it has not changed, that takes a few system calls.
    pub fn read(
        &mut self,
        author: &Author,
        file: &mut Growing,
        max_bytes: u64,
        mut each: impl FnMut(Growth<'_>),
    ) -> Result<(), Refusal> {
        let (pinned, stamp) = self.locate(author, file)?;
        if WallTime::of(author.born).a_tick_earlier() > stamp.modified {
            // If the process appends to it, the old lines must not come with the new.
            if file.seen.replace(stamp) != Some(stamp) {
                let start = FileOffset(stamp.size.saturating_sub(OVERLAP as u64));
                file.last_bytes = self.0.read(&pinned, start, stamp.device).unwrap_or_default();
                file.offset = stamp.size;
            }
            return Err(Refusal::Stale);
        }
        if stamp.size > max_bytes {
            return Err(Refusal::TooLarge);
        }
        let same =
            file.seen.filter(|seen| (seen.device, seen.inode) == (stamp.device, stamp.inode));
        if same.is_some_and(|seen| stamp.looks_like(&seen)) {
            return Ok(());
        }
        let mut is_append = same.is_some() && stamp.size > file.offset;
        while !is_append || file.offset < stamp.size {
            if !std::mem::replace(&mut is_append, true) {
                (file.offset, file.last_bytes) = (0, Vec::new());
                each(Growth::Restarted);
                continue;
            }
            let start = FileOffset(file.offset.saturating_sub(file.last_bytes.len() as u64));
            let bytes = self.0.read(&pinned, start, stamp.device).ok_or(Refusal::Unreadable)?;
            match bytes.strip_prefix(&file.last_bytes[..]) {
                Some(new) if !new.is_empty() => {
                    each(Growth::Bytes(new));
                    file.offset += new.len() as u64;
                    file.last_bytes = bytes[bytes.len().saturating_sub(OVERLAP)..].to_vec();
                }
                // Only its first look may find a file rewritten, so that this loop ends.
                None if file.seen.take().is_some() => is_append = false,
                _ => return Err(Refusal::Unreadable),
            }
        }
        file.seen = Some(stamp);
        Ok(())
    }

    fn locate(&mut self, author: &Author, file: &mut Growing) -> Result<(OwnedFd, Stamp), Refusal> {
        let mut find = |root: &OwnedFd, path: Option<&Path>, links| {
            let device = Stamp::of(root).ok_or(Refusal::Unreadable)?.device;
            let found = self.0.locate(root, path.ok_or(Refusal::Absent)?, links, device);
            found.map_err(|_| Refusal::Unreadable)?.ok_or(Refusal::Absent)
        };
        let directory = find(&author.root, file.path.parent(), Links::Follow);
        if file.directory.is_none() || !author.has_ended() {
            file.directory = Some(directory?);
        }
        let name = file.path.file_name().map(Path::new);
        let pinned = find(file.directory.as_ref().ok_or(Refusal::Absent)?, name, Links::Keep)?;
        match Stamp::of(&pinned).ok_or(Refusal::Unreadable)? {
            stamp if !stamp.is_regular => Err(Refusal::NotRegular),
            // A process may have begun the file as root, and then changed its user.
            stamp if stamp.owner != 0 && !author.users.contains(&stamp.owner) => {
                Err(Refusal::WrongOwner)
            }
            stamp => Ok((pinned, stamp)),
        }
    }
}
