//! The names of the offsets that were asked for lately.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntGauge;

use super::content::Content;
use super::metrics::Metrics;
use super::{FileId, Settings, Symbol};
use crate::budget::{Detail, Governor};
use crate::units::FileOffset;

/// The key, the value, the cache's links and the allocator's headers.
const ENTRY_BYTES: u64 = 128;

/// One content's names from one set of sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edition(FileId, u32);

impl Edition {
    pub fn of(content: &Content) -> Self {
        Self(content.id, content.edition())
    }
}

struct Entries {
    symbols: LruCache<(Edition, FileOffset), Symbol>,
    bytes: u64,
    /// Whether any came while lines were shed.
    lacks_lines: bool,
}

pub struct NameCache {
    entries: Mutex<Entries>,
    limit: u64,
    governor: Arc<Governor>,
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
            governor: Arc::clone(&settings.governor),
            gauge: metrics.name_cache_bytes.clone(),
        }
    }

    pub fn get(&self, edition: Edition, offset: FileOffset) -> Option<Symbol> {
        let mut entries = self.entries.lock();
        if entries.lacks_lines && !self.governor.sheds(Detail::Lines) {
            entries.symbols.clear();
            (entries.bytes, entries.lacks_lines) = (0, false);
        }
        entries.symbols.get(&(edition, offset)).cloned()
    }

    pub fn put(&self, edition: Edition, offset: FileOffset, symbol: Symbol) {
        let cost = |symbol: &Symbol| ENTRY_BYTES + symbol.heap_bytes() as u64;
        let limit = self.governor.allowance(Detail::Caches, self.limit);
        let mut entries = self.entries.lock();
        entries.lacks_lines |= self.governor.sheds(Detail::Lines);
        entries.bytes += cost(&symbol);
        if let Some(replaced) = entries.symbols.put((edition, offset), symbol) {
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
