//! Whether a file is the one that was mapped, with the content that it had then.

use std::path::Path;

use super::stamp::{Device, Stamp, WallTime};
use crate::profiler::model::Inode;

/// A time this far ahead was not stamped by this machine's clock since the mapping was made.
const FAR_AHEAD_NANOS: i128 = 60_000_000_000;

/// How a candidate was come by, which says how much it must prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The process has it mapped now.
    Mapped,
    /// By path, in the process's mount namespace.
    Home,
    /// By path, in another mount namespace.
    Abroad,
}

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub inode: Inode,
    pub seen_at: WallTime,
    pub sampled_at: WallTime,
    pub now: WallTime,
}

impl Claim {
    pub fn device(&self) -> Device {
        Device { major: self.inode.device_major, minor: self.inode.device_minor }
    }

    pub fn admits(&self, file: &Stamp, route: Route) -> bool {
        file.is_regular && self.is_same_inode(file, route) && self.is_same_content(file, route)
    }

    /// A file that overlayfs has copied up keeps its old number in `stat` alone. The caller must
    /// know that the process maps it at the same addresses and under the same path.
    pub fn admits_copied_up(&self, file: &Stamp) -> bool {
        let on_overlay =
            file.device.major == 0 && file.device != self.device() && file.generation.is_none();
        file.is_regular && on_overlay && self.is_before(file.changed, self.seen_at)
    }

    fn is_same_inode(&self, file: &Stamp, route: Route) -> bool {
        let number = self.inode.number;
        let generations = self.inode.generation.zip(file.generation);
        if generations.is_some_and(|(claimed, found)| claimed != u64::from(found)) {
            return false;
        }
        if file.device == self.device() && file.inode == number {
            return true;
        }
        // Overlayfs and Btrfs make up a device for `stat`, and overlayfs may put the layer's number
        // in the top bits of the inode's.
        let is_virtual = file.device.major == 0 && route != Route::Abroad;
        is_virtual && (file.inode ^ number) << 16 == 0
    }

    fn is_same_content(&self, file: &Stamp, route: Route) -> bool {
        let is_old = |time| self.is_before(time, self.seen_at);
        match route {
            // Deleting or renaming a file moves its ctime, and must not cost it its names. But
            // one that has changed since the sample may have been rewritten and mapped anew.
            Route::Mapped => {
                let explained = file.links == 0 || self.is_before(file.changed, self.sampled_at);
                is_old(file.changed)
                    || (explained && is_old(file.modified) && file.born.is_none_or(is_old))
            }
            Route::Home | Route::Abroad => {
                self.is_before(file.changed, self.seen_at.a_tick_earlier())
            }
        }
    }

    fn is_before(&self, time: WallTime, limit: WallTime) -> bool {
        time <= limit || time.0 > self.now.0 + FAR_AHEAD_NANOS
    }
}

pub fn is_memfd(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
}
