//! Reads files that a process appends to, under its own root. Only the opener touches them.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::units::{FileOffset, Timestamp};
use cairn_worker::protocol::Links;

use super::find::LOOKUP_DEADLINE;
use super::opener::Opener;
use super::stamp::{Stamp, WallTime};
use super::{Owner, Shared};

/// So many of the last bytes are read again, to tell an append from a file that was written anew.
const OVERLAP: usize = 256;
/// A file's time is that of the kernel's last tick, and ticks are up to 10 ms apart. If the CPU that
/// keeps the time is held up, as by a hypervisor, another takes over only after five more of them.
const CLOCK_LAG: Duration = Duration::from_millis(70);
const PRIVACY_PERIOD: Duration = Duration::from_secs(30);

/// One such file, and how far it has been read.
pub struct GrowingFile {
    path: PathBuf,
    /// A container's mounts go with its last process, which may write the file as it exits.
    directory: Option<OwnedFd>,
    seen: Option<Stamp>,
    offset: u64,
    last_bytes: Vec<u8>,
    /// Whether it begins with the lines of an earlier process.
    has_stale_start: bool,
    /// When it was last made sure that no other container has its directory.
    found_private: Option<Instant>,
}

pub enum Growth<'a> {
    /// What follows is from the start of a file that has been written anew.
    Restarted,
    /// With the time by which they were written.
    Bytes(&'a [u8], Timestamp),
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
    /// Another container has the directory too.
    SharedDirectory,
}

impl GrowingFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            directory: None,
            seen: None,
            offset: 0,
            last_bytes: Vec::new(),
            has_stale_start: false,
            found_private: None,
        }
    }

    /// When the version that has been read was written.
    pub fn written(&self) -> Option<Timestamp> {
        self.seen?.modified.to_timestamp()
    }

    /// Has it read from its start again. Returns whether that is possible.
    pub fn rewind(&mut self) -> bool {
        self.seen.take_if(|_| !self.has_stale_start);
        !self.has_stale_start
    }

    /// Lets go of its mount.
    pub fn close(&mut self) {
        self.directory = None;
    }
}

pub struct FileFollower(pub(super) Opener);

impl FileFollower {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Opener::new(shared, LOOKUP_DEADLINE.min(shared.settings.worker_deadline)))
    }

    pub fn tidy(&mut self) {
        self.0.tidy();
    }

    /// Shows `each` what the file has gained. If it has not changed, that takes a few system calls.
    pub fn read(
        &mut self,
        owner: &Owner,
        file: &mut GrowingFile,
        max_bytes: u64,
        mut each: impl FnMut(Growth<'_>),
    ) -> Result<(), Refusal> {
        let (pinned, stamp) = self.locate(owner, file)?;
        if WallTime::of(owner.born).a_tick_earlier() > stamp.modified {
            // If the process appends to it, the old lines must not come with the new.
            if file.seen.replace(stamp) != Some(stamp) {
                let start = FileOffset(stamp.size.saturating_sub(OVERLAP as u64));
                file.last_bytes = self.0.read(&pinned, start, stamp.device).unwrap_or_default();
                (file.offset, file.has_stale_start) = (stamp.size, true);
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
        if file.found_private.is_none_or(|time| time.elapsed() > PRIVACY_PERIOD) {
            if self.is_shared(owner, file) {
                return Err(Refusal::SharedDirectory);
            }
            file.found_private = Some(Instant::now());
        }
        let written_by =
            stamp.modified.to_timestamp().map_or(Timestamp(0), |it| it.plus(CLOCK_LAG));
        let written_by = written_by.min(Timestamp::now());
        let mut is_append = same.is_some() && stamp.size > file.offset;
        while !is_append || file.offset < stamp.size {
            if !std::mem::replace(&mut is_append, true) {
                (file.offset, file.last_bytes) = (0, Vec::new());
                each(Growth::Restarted);
                continue;
            }
            let start = FileOffset(file.offset.saturating_sub(file.last_bytes.len() as u64));
            let mut bytes = self.0.read(&pinned, start, stamp.device).ok_or(Refusal::Unreadable)?;
            // What it has gained since its stamp must still be new at the next look.
            bytes.truncate(stamp.size.saturating_sub(start.0) as usize);
            match bytes.strip_prefix(&file.last_bytes[..]) {
                Some(new) if !new.is_empty() => {
                    each(Growth::Bytes(new, written_by));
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

    pub(super) fn pin(
        &mut self,
        root: &OwnedFd,
        path: &Path,
        links: Links,
    ) -> Result<OwnedFd, Refusal> {
        let device = Stamp::of(root).ok_or(Refusal::Unreadable)?.device;
        let found = self.0.locate(root, path, links, device);
        found.map_err(|_| Refusal::Unreadable)?.ok_or(Refusal::Absent)
    }

    /// Whether the owner is in a container, and another container has the file's directory at the
    /// same path. Each could then write the other's file, and with equal PIDs they do.
    fn is_shared(&mut self, owner: &Owner, file: &GrowingFile) -> bool {
        let identity = |directory: &OwnedFd| Stamp::of(directory).map(|it| (it.device, it.inode));
        let Some((own, path)) = file.directory.as_ref().and_then(identity).zip(file.path.parent())
        else {
            return false;
        };
        owner.other_containers().any(|root| {
            self.pin(&root, path, Links::Follow).is_ok_and(|it| identity(&it) == Some(own))
        })
    }

    fn locate(
        &mut self,
        owner: &Owner,
        file: &mut GrowingFile,
    ) -> Result<(OwnedFd, Stamp), Refusal> {
        let mut find = |root: &OwnedFd, path: Option<&Path>, links| {
            self.pin(root, path.ok_or(Refusal::Absent)?, links)
        };
        let directory = find(&owner.root, file.path.parent(), Links::Follow);
        if file.directory.is_none() || !owner.has_ended() {
            file.directory = Some(directory?);
        }
        let name = file.path.file_name().map(Path::new);
        let pinned = find(file.directory.as_ref().ok_or(Refusal::Absent)?, name, Links::Keep)?;
        match Stamp::of(&pinned).ok_or(Refusal::Unreadable)? {
            stamp if !stamp.is_regular => Err(Refusal::NotRegular),
            // A process may have begun the file as root, and then changed its user.
            stamp
                if stamp.is_world_writable
                    || (stamp.owner != 0 && !owner.users.contains(&stamp.owner)) =>
            {
                Err(Refusal::WrongOwner)
            }
            stamp => Ok((pinned, stamp)),
        }
    }
}
