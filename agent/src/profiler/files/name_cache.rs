//! The names of the offsets that were asked for lately.

use std::sync::Arc;

use cairn_profile::units::FileOffset;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntGauge;

use super::content::Content;
use super::metrics::Metrics;
use super::{FileId, Settings, Symbol};
use crate::budget::{Detail, MemoryMonitor};

/// The key, the value, the cache's links and the allocator's headers.
const ENTRY_BYTES: u64 = 128;

/// One content's names from one set of sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision(FileId, u32);

impl Revision {
    pub fn of(content: &Content) -> Self {
        Self(content.id, content.revision())
    }
}

struct Entries {
    symbols: LruCache<(Revision, FileOffset), Symbol>,
    bytes: u64,
    /// Whether any came while lines were shed.
    lacks_lines: bool,
}

pub struct NameCache {
    entries: Mutex<Entries>,
    limit: u64,
    monitor: Arc<MemoryMonitor>,
    gauge: IntGauge,
}

impl NameCache {
    pub fn new(settings: &Settings, metrics: &Metrics) -> Self {
        Self {
            entries: Mutex::new(Entries {
                symbols: LruCache::unbounded(),
                bytes: 0,
                lacks_lines: false,
            }),
            limit: settings.name_cache_bytes,
            monitor: Arc::clone(&settings.monitor),
            gauge: metrics.name_cache_bytes.clone(),
        }
    }

    pub fn get(&self, revision: Revision, offset: FileOffset) -> Option<Symbol> {
        let mut entries = self.entries.lock();
        if entries.lacks_lines && !self.monitor.sheds(Detail::Lines) {
            entries.symbols.clear();
            (entries.bytes, entries.lacks_lines) = (0, false);
        }
        entries.symbols.get(&(revision, offset)).cloned()
    }

    pub fn put(&self, revision: Revision, offset: FileOffset, symbol: Symbol) {
        let cost = |symbol: &Symbol| ENTRY_BYTES + symbol.heap_bytes() as u64;
        let limit = self.monitor.allowance(Detail::Caches, self.limit);
        let mut entries = self.entries.lock();
        entries.lacks_lines |= self.monitor.sheds(Detail::Lines);
        entries.bytes += cost(&symbol);
        if let Some(replaced) = entries.symbols.put((revision, offset), symbol) {
            entries.bytes -= cost(&replaced);
        }
        while entries.bytes > limit
            && let Some((_, evicted)) = entries.symbols.pop_lru()
        {
            entries.bytes -= cost(&evicted);
        }
        self.gauge.set(entries.bytes as i64);
    }
}
