//! The root directories under which a process's paths may still be looked up.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cairn_profile::units::Pid;
use parking_lot::Mutex;
use rustix::fs::{self, Mode, OFlags};

use super::SearchContext;
use super::stamp::{MountId, Stamp};
use super::verify::Route;

/// `/proc` is listed at most this often, and for at most a fiftieth of the time.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(100);
const SCAN_PAUSE_FACTOR: u32 = 50;

pub struct Root {
    pub directory: Arc<OwnedFd>,
    pub route: Route,
}

/// Processes that see the same files: those with one mount namespace and one root directory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tenant {
    mount_namespace: u32,
    root: Option<(MountId, u64)>,
}

/// One process of each mount namespace. Numbers hold no mount, as descriptors would.
struct Residents {
    by_namespace: HashMap<u32, Pid>,
    next_scan: Instant,
}

pub struct Roots {
    own: Arc<OwnedFd>,
    own_namespace: Option<u32>,
    residents: Mutex<Residents>,
    kept: Mutex<HashMap<(MountId, u64), Weak<OwnedFd>>>,
}

impl Roots {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            own: Arc::new(pin("/")?),
            own_namespace: namespace_of("self"),
            residents: Mutex::new(Residents {
                by_namespace: HashMap::new(),
                next_scan: Instant::now(),
            }),
            kept: Mutex::default(),
        })
    }

    /// The agent's root, and that of the first process: the host's, if the agent is in a container.
    pub fn host(&self) -> impl Iterator<Item = Arc<OwnedFd>> {
        let init = pin("/proc/1/root").ok().map(Arc::new);
        let is_elsewhere = namespace_of(1) != self.own_namespace;
        [Arc::clone(&self.own)].into_iter().chain(init.filter(|_| is_elsewhere))
    }

    pub fn is_on_own_device(&self, directory: &OwnedFd) -> bool {
        let device = |directory| Stamp::of(directory).map(|stamp| stamp.device);
        device(directory).is_some_and(|theirs| device(&*self.own) == Some(theirs))
    }

    /// The likeliest first. Each is opened only when it is asked for.
    pub fn around(&self, at: &SearchContext) -> impl Iterator<Item = Root> {
        let home = at.mount_namespace;
        let route = move |namespace| match namespace == Some(home) {
            true => Route::Home,
            false => Route::Abroad,
        };
        let of = move |task: u32| {
            Some(Root {
                directory: Arc::new(pin(&format!("/proc/{task}/root")).ok()?),
                route: route(namespace_of(task)),
            })
        };
        let tasks = [
            Some(at.tid.0),
            Some(at.pid.0).filter(|&pid| pid != at.tid.0),
            at.parent.map(|parent| parent.0),
        ];
        let own = Root { directory: Arc::clone(&self.own), route: route(self.own_namespace) };
        let neighbour = std::iter::once_with(move || of(self.resident(home)?.0)).flatten();
        tasks.into_iter().flatten().filter_map(of).chain([own]).chain(neighbour)
    }

    /// The process's tenant, and its root if that lies on `mount`.
    pub fn tenant(&self, at: &SearchContext, mount: MountId) -> (Tenant, Option<Arc<OwnedFd>>) {
        let root = self.around(at).find(|root| root.route == Route::Home);
        let root = root
            .and_then(|root| Some((Stamp::without_generation(&root.directory)?, root.directory)));
        let identity = root.as_ref().map(|(stamp, _)| (stamp.mount, stamp.inode));
        let kept = root.filter(|(stamp, _)| stamp.mount == mount);
        let kept = kept.map(|(stamp, root)| self.keep(root, (mount, stamp.inode)));
        (Tenant { mount_namespace: at.mount_namespace, root: identity }, kept)
    }

    /// Files with one root share one descriptor.
    fn keep(&self, root: Arc<OwnedFd>, identity: (MountId, u64)) -> Arc<OwnedFd> {
        let mut kept = self.kept.lock();
        if let Some(shared) = kept.get(&identity).and_then(Weak::upgrade) {
            return shared;
        }
        kept.retain(|_, root| root.strong_count() > 0);
        kept.insert(identity, Arc::downgrade(&root));
        root
    }

    fn resident(&self, namespace: u32) -> Option<Pid> {
        if self.own_namespace == Some(namespace) {
            return None;
        }
        let mut residents = self.residents.lock();
        let known = residents.by_namespace.get(&namespace).copied();
        if known.is_some_and(|pid| namespace_of(pid) == Some(namespace)) {
            return known;
        }
        let started = Instant::now();
        if started < residents.next_scan {
            return None;
        }
        residents.by_namespace.clear();
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid)) {
            if let Some(namespace) = namespace_of(pid) {
                residents.by_namespace.entry(namespace).or_insert(pid);
            }
        }
        let pause = MIN_SCAN_PAUSE.max(started.elapsed() * SCAN_PAUSE_FACTOR);
        residents.next_scan = started + pause;
        residents.by_namespace.get(&namespace).copied()
    }
}

/// For links in `/proc`, which lead to their target without a walk through its file system.
pub fn pin(path: &str) -> rustix::io::Result<OwnedFd> {
    fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

pub fn namespace_of(task: impl std::fmt::Display) -> Option<u32> {
    let link = std::fs::read_link(format!("/proc/{task}/ns/mnt")).ok()?;
    link.to_str()?.strip_prefix("mnt:[")?.strip_suffix(']')?.parse().ok()
}
