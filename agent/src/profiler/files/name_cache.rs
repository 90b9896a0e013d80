//! The dictionary's locations for the offsets that were asked for lately.

use std::sync::Arc;

use cairn_profile::units::FileOffset;
use cairn_profile::{Id, Location, Text};
use foldhash::fast::RandomState;
use lru::LruCache;
use prometheus::IntGauge;

use crate::budget::{Detail, MemoryMonitor};

/// An entry, and the location that it keeps in the dictionary.
const ENTRY_BYTES: u64 = 192;
/// A line, and its function without the name, as if no other location shared that.
const LINE_BYTES: u64 = 128;

/// Stands for one content of a file and the sources of its names. Under one revision, an offset
/// always has the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision(pub u64);

/// A location has the path under which the file was mapped, so that is a part of the key.
pub type Key = (Revision, Text, FileOffset);

pub struct NameCache {
    locations: LruCache<Key, Id<Location>, RandomState>,
    bytes: u64,
    limit: u64,
    monitor: Arc<MemoryMonitor>,
    gauge: IntGauge,
}

impl NameCache {
    pub fn new(limit: u64, monitor: Arc<MemoryMonitor>, gauge: IntGauge) -> Self {
        let locations = LruCache::unbounded_with_hasher(RandomState::default());
        Self { locations, bytes: 0, limit, monitor, gauge }
    }

    pub fn get(&mut self, key: &Key) -> Option<Id<Location>> {
        self.locations.get(key).cloned()
    }

    pub fn put(&mut self, key: Key, location: Id<Location>) {
        let limit = self.monitor.allowance(Detail::Caches, self.limit);
        self.bytes += cost(&location);
        self.bytes -= self.locations.put(key, location).map_or(0, |replaced| cost(&replaced));
        while self.bytes > limit
            && let Some((_, evicted)) = self.locations.pop_lru()
        {
            self.bytes -= cost(&evicted);
        }
        self.gauge.set(self.bytes as i64);
    }
}

fn cost(location: &Location) -> u64 {
    let lines = location.lines.iter().map(|line| LINE_BYTES + line.function.name.len() as u64);
    ENTRY_BYTES + lines.sum::<u64>()
}
