//! Opens a file that a user has named, and that no process need have mapped.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use cairn_profile::units::Pid;
use cairn_worker::protocol::Links;

use super::pins::Origin;
use super::roots::pin;
use super::stamp::Stamp;
use super::{File, FileFollower, Files};

pub struct NamedFile {
    pub file: File,
    /// With no links in it, as `/proc/PID/maps` would show it.
    pub path: PathBuf,
    pub inode: u64,
}

impl Files {
    /// Looks under the root of a process, or else under the agent's own. Blocks, for a bounded time.
    pub fn open(
        &self,
        opener: &mut FileFollower,
        under: Option<Pid>,
        path: &Path,
    ) -> Option<NamedFile> {
        let process = under.map_or("self".to_owned(), |pid| pid.to_string());
        let root = pin(&format!("/proc/{process}/root")).ok()?;
        let descriptor = opener.pin(&root, path, Links::Follow).ok()?;
        let stamp = Stamp::of(&descriptor)?;
        let path = std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok()?;
        let origin = Origin { path: path.clone(), ..Origin::default() };
        let file = self.0.shared.pins.hold(descriptor, stamp, origin)?;
        Some(NamedFile { file, path, inode: stamp.inode })
    }
}
