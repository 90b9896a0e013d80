//! Says when a file may have changed, so that it need not be read every second.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

/// inotify misses a change by another host, and a swap of links further up the path.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Trigger {
    file: PathBuf,
    inotify: Option<AsyncFd<OwnedFd>>,
    is_armed: bool,
}

impl Trigger {
    pub fn new(file: &Path) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        // SAFETY: it owns the descriptor.
        let inotify = inotify.and_then(|fd| unsafe { AsyncFd::register(fd) }.ok());
        Self { file, inotify, is_armed: false }
    }

    /// Call it before each reading. The path may lead to another file by now.
    pub fn arm(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        while rustix::io::read(inotify, &mut [0; 4096]).is_ok() {}
        // A ConfigMap changes by a swap of links beside the file.
        let replaced = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        let changed = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let folder = self.file.parent().unwrap_or(&self.file);
        self.is_armed = inotify::add_watch(inotify, folder, replaced | WatchFlags::MOVE_SELF)
            .is_ok()
            && inotify::add_watch(inotify, &self.file, changed).is_ok();
    }

    /// Returns at once if changes cannot be watched.
    pub async fn wait(&self) {
        if let Some(inotify) = self.inotify.as_ref().filter(|_| self.is_armed)
            && let Ok(Ok(mut ready)) = timeout(LONGEST_WAIT, inotify.readable()).await
        {
            ready.clear_ready();
        }
    }
}
