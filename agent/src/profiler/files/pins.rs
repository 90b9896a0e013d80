//! The files that are held open, and the numbers of their contents.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cairn_worker::protocol::{Key, Proof};
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntGauge;

use super::content::{Content, Freshness};
use super::metrics::Metrics;
use super::roots::Tenant;
use super::stamp::{MountId, Stamp};
use super::{File, FileId, SearchContext};

const REMEMBERED_CONTENTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// One content, held through one mount for one tenant.
pub struct Pin {
    /// `O_PATH`: neither making nor closing it involves the file system.
    pub descriptor: OwnedFd,
    pub content: Arc<Content>,
    pub origin: Origin,
    /// Set once the workload has been searched for debug files.
    pub scope: OnceLock<Scope>,
}

/// Where a file's names come from.
pub struct Scope {
    /// Pins with one key have the same names. It is the content's ID, unless the workload supplies
    /// debug files for a content that other tenants run too.
    pub key: Key,
    pub supplied: Option<Supplied>,
}

/// The debug information that a workload has brought along.
pub struct Supplied {
    /// What may be its debug file or its supplement.
    pub files: Mutex<Vec<(Arc<OwnedFd>, Proof)>>,
    /// The file's directory, which stays within reach when its mount namespace has gone.
    pub directory: Option<OwnedFd>,
}

/// Where a file was first found, which is where to look for its debug file.
#[derive(Default)]
pub struct Origin {
    pub path: PathBuf,
    pub tenant: Tenant,
    pub context: Option<SearchContext>,
    /// The process's root, if holding it holds no other mount than the file does.
    pub root: Option<Arc<OwnedFd>>,
}

impl Pin {
    pub fn freshness(&self, metrics: &Metrics) -> Freshness {
        self.content.freshness(Stamp::without_generation(&self.descriptor), metrics)
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.content.id, self.origin.path)
    }
}

struct Held {
    pin: Arc<Pin>,
    stamp: Stamp,
    used_at: Instant,
}

impl Held {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.pin) > 1
    }
}

struct Tables {
    by_inode: HashMap<u32, Vec<Held>>,
    open: usize,
    contents: LruCache<Stamp, Arc<Content>>,
    next_id: u32,
}

pub struct Pins {
    tables: Mutex<Tables>,
    limit: usize,
    open_files: IntGauge,
}

impl Pins {
    pub fn new(limit: usize, metrics: &Metrics) -> Self {
        let tables = Tables {
            by_inode: HashMap::new(),
            open: 0,
            contents: LruCache::sparse(REMEMBERED_CONTENTS),
            next_id: FileId::FIRST.0,
        };
        Self { tables: Mutex::new(tables), limit, open_files: metrics.open_files.clone() }
    }

    /// The file with this stamp, which `descriptor` now holds unless another did. `None` at the
    /// limit.
    pub fn hold(&self, descriptor: OwnedFd, stamp: Stamp, origin: Origin) -> Option<File> {
        if let Some(file) = self.tables.lock().reuse(&stamp, origin.tenant) {
            return Some(file);
        }
        if self.tables.lock().open >= self.limit {
            self.release_idle(Duration::ZERO);
        }
        let mut tables = self.tables.lock();
        if tables.open >= self.limit {
            return None;
        }
        let content = tables.content(stamp, origin.tenant)?;
        let pin = Arc::new(Pin { content, descriptor, origin, scope: OnceLock::new() });
        tables.by_inode.entry(stamp.inode as u32).or_default().push(Held {
            pin: Arc::clone(&pin),
            stamp,
            used_at: Instant::now(),
        });
        tables.open += 1;
        self.open_files.set(tables.open as i64);
        Some(File(pin))
    }

    /// Settles a pin's scope, given what its workload supplies.
    pub fn set_scope<'a>(&self, pin: &'a Pin, supplied: Option<Supplied>) -> &'a Scope {
        pin.scope.get_or_init(|| {
            let shared = Scope { key: Key(pin.content.id.0), supplied: None };
            if supplied.is_none() || pin.content.reserve_for(pin.origin.tenant) {
                return Scope { supplied, ..shared };
            }
            self.tables.lock().new_id().map_or(shared, |id| Scope { key: Key(id.0), supplied })
        })
    }

    /// The open files whose inode numbers end as `inode` does, with their stamps when found.
    pub fn with_inode(&self, inode: u64) -> Vec<(File, Stamp)> {
        let tables = self.tables.lock();
        let held = tables.by_inode.get(&(inode as u32)).into_iter().flatten();
        held.map(|held| (File(Arc::clone(&held.pin)), held.stamp)).collect()
    }

    pub fn release_idle(&self, after: Duration) {
        let now = Instant::now();
        let mut released = Vec::new();
        let mut tables = self.tables.lock();
        tables.by_inode.retain(|_, held| {
            released.extend(held.extract_if(.., |held| {
                if held.is_in_use() {
                    held.used_at = now;
                    return false;
                }
                now.saturating_duration_since(held.used_at) >= after
            }));
            !held.is_empty()
        });
        tables.open -= released.len();
        self.open_files.set(tables.open as i64);
        // The last close of a deleted file frees its blocks, which is too slow to do under a lock.
        drop(tables);
    }
}

impl Tables {
    fn new_id(&mut self) -> Option<FileId> {
        self.next_id = self.next_id.checked_add(1)?;
        Some(FileId(self.next_id - 1))
    }

    fn reuse(&mut self, stamp: &Stamp, tenant: Tenant) -> Option<File> {
        let held = self.by_inode.get_mut(&(stamp.inode as u32))?;
        let held = held
            .iter_mut()
            .find(|held| held.stamp == *stamp && held.pin.origin.tenant == tenant)?;
        held.used_at = Instant::now();
        Some(File(Arc::clone(&held.pin)))
    }

    fn content(&mut self, stamp: Stamp, tenant: Tenant) -> Option<Arc<Content>> {
        // Read-only images have made-up times, and the next image gets the same loop device.
        let mount = match stamp.changed.is_whole_seconds() {
            true => stamp.mount,
            false => MountId(0),
        };
        let key = Stamp { mount, ..stamp };
        if let Some(content) = self.contents.get(&key).filter(|it| it.share_with(tenant)) {
            return Some(Arc::clone(content));
        }
        let content = Arc::new(Content::new(self.new_id()?, stamp, tenant));
        self.contents.put(key, Arc::clone(&content));
        Some(content)
    }
}
