//! The cgroup that is the target.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use aya::maps::{CgroupArray, MapData};
use rustix::fs::{Mode, OFlags};

use super::error::during;
use super::object::Object;
use super::{Scope, StartError};

/// The kernel empties the array when its descriptor is closed.
pub struct TargetCgroup {
    array: CgroupArray<MapData>,
    path: PathBuf,
    inode: u64,
}

impl TargetCgroup {
    pub(super) fn select(object: &mut Object, scope: &Scope) -> Result<Option<Self>, StartError> {
        let Scope::Cgroup(path) = scope else { return Ok(None) };
        let mut cgroup = Self { array: object.map("CGROUP")?, path: path.to_owned(), inode: 0 };
        cgroup.follow()?;
        Ok(Some(cgroup))
    }

    /// Selects the cgroup that has the path now. A service that restarts gets a new one.
    pub fn follow(&mut self) -> Result<(), StartError> {
        let directory = open(&self.path)?;
        let inode = rustix::fs::fstat(&directory).map_err(during("select the cgroup"))?.st_ino;
        if inode != self.inode {
            self.array.set(0, directory, 0).map_err(during("select the cgroup"))?;
            self.inode = inode;
        }
        Ok(())
    }
}

pub(super) fn open(path: &Path) -> Result<OwnedFd, StartError> {
    let refuse = |cause: String| StartError::Cgroup { path: path.to_owned(), cause };
    let directory = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .map_err(|error| refuse(error.to_string()))?;
    match rustix::fs::fstatfs(&directory).map(|filesystem| filesystem.f_type) {
        Ok(libc::CGROUP2_SUPER_MAGIC) => Ok(directory),
        Ok(libc::CGROUP_SUPER_MAGIC) => Err(refuse("it is in a v1 hierarchy".to_owned())),
        Ok(_) => Err(refuse("it is not a cgroup".to_owned())),
        Err(error) => Err(refuse(error.to_string())),
    }
}
