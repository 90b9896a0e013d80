//! Keeps the kernel's unwind tables. The agent reads its rules from the same memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_ebpf::unwind::{Cell, ChunkKey, HotRange, HotRanges, Rule};
use cairn_profile::units::{FileOffset, Pid};
use cairn_worker::chunk::Chunk;

use super::arena::{self, Arena};
use crate::profiler::kernel::UnwindTables;
use crate::profiler::stats::{Fill, Stats};

/// The sampler is told for this long that a file cannot be read. Then it asks again.
pub const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    Chunk(ChunkKey),
    Ranges(Pid),
}

pub struct UnwindTable {
    tables: UnwindTables,
    arena: Arena,
    /// What to withdraw, and when.
    failures: VecDeque<(Instant, Failure)>,
    stats: Arc<Stats>,
}

impl UnwindTable {
    pub fn new(tables: UnwindTables, stats: Arc<Stats>) -> Self {
        Self {
            arena: Arena::new(tables.cells().len(), tables.max_chunks),
            tables,
            failures: VecDeque::new(),
            stats,
        }
    }

    pub fn max_processes(&self) -> usize {
        self.tables.max_processes
    }

    /// `None` if the chunk is not loaded.
    pub fn rule(&self, key: ChunkKey, offset: FileOffset) -> Option<Rule> {
        let cells = self.tables.cells();
        Some(self.arena.place(key)?.rule(offset.0, |cell| cells.get(cell as usize))?.unpack())
    }

    pub fn load(&mut self, key: ChunkKey, mut chunk: Chunk) {
        if !self.arena.fits(&chunk) {
            chunk = Chunk::uniform(Rule::Unsupported);
        }
        let (place, evicted) = self.arena.allocate(key, &chunk);
        for old in evicted {
            self.tables.withdraw_chunk(old);
            self.stats.evicted_chunks.inc();
        }
        arena::write(self.tables.cells_mut(), place, &chunk);
        if self.tables.publish_chunk(key, place).is_err() {
            self.stats.map_errors.inc();
        }
        if chunk.rules() == [Rule::Unreadable.pack()] {
            self.retry_later(Failure::Chunk(key));
        }
    }

    pub fn publish(&mut self, pid: Pid, table: &HotRanges) {
        if self.tables.publish_ranges(pid, table).is_err() {
            self.stats.map_errors.inc();
        }
        if table.ranges.iter().any(|range| range.file == HotRange::UNREADABLE_FILE) {
            self.retry_later(Failure::Ranges(pid));
        }
    }

    /// Withdraws the failures that are due to be retried, and updates the metrics.
    pub fn maintain(&mut self) {
        let now = Instant::now();
        while self.failures.front().is_some_and(|&(due, _)| due <= now) {
            self.retry_oldest();
        }
        self.stats.row_bytes.set((self.arena.used_cells() * size_of::<Cell>()) as i64);
        self.stats.fill(Fill::UnwindRows, self.arena.used_cells(), self.tables.cells().len());
        self.stats.fill(Fill::UnwindChunks, self.arena.chunks(), self.tables.max_chunks);
    }

    fn retry_later(&mut self, failure: Failure) {
        if self.failures.len() >= self.tables.max_chunks {
            self.retry_oldest();
        }
        self.failures.push_back((Instant::now() + RETRY_AFTER, failure));
    }

    fn retry_oldest(&mut self) {
        match self.failures.pop_front() {
            Some((_, Failure::Chunk(key))) => {
                self.tables.withdraw_chunk(key);
                self.arena.forget(key);
            }
            Some((_, Failure::Ranges(pid))) => self.tables.withdraw_ranges(pid),
            None => {}
        }
    }
}
