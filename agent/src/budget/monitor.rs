//! Sheds detail, one kind after another, while the agent is at its budget.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use cairn_worker::heap;
use cairn_worker::procfs::Resident;
use parking_lot::Mutex;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry};

use super::LEAST_SPARE;
use crate::metrics::register;

/// Cairn checks its memory after each round. Above this part of the budget, it sheds one more kind.
const HIGH_PERCENT: u64 = 90;
/// Rounds can come many times a second, so each step gets this long to take effect.
const STEP: Duration = Duration::from_secs(2);
/// After [`CALM`] below this part, the last kind comes back.
const LOW_PERCENT: u64 = 70;
const CALM: Duration = Duration::from_secs(60);
/// What is shed keeps one in this many bytes of its room.
pub const REMNANT: u64 = 8;

/// In the order in which they are shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Source files, lines and inlined calls.
    Lines,
    /// Names, and the files that parsers keep open.
    Caches,
    /// The page's past.
    History,
    /// The oldest undelivered profiles.
    Queue,
}

impl Detail {
    const NAMES: [&str; 4] = ["lines", "caches", "history", "queue"];
}

#[derive(Debug)]
pub struct MemoryMonitor {
    budget: u64,
    kernel: AtomicU64,
    workers: AtomicI64,
    /// What was in use when the heap was last trimmed, or has been since if that is less.
    trimmed: AtomicU64,
    state: Mutex<State>,
    gauges: OnceLock<Gauges>,
}

#[derive(Debug)]
struct Gauges {
    used: IntGauge,
    shedding: IntGaugeVec,
}

#[derive(Debug, Default)]
struct State {
    /// How many kinds are shed.
    level: usize,
    calm_since: Option<Instant>,
    last_step: Option<Instant>,
    /// The sum of all reservations.
    reserved: u64,
}

impl MemoryMonitor {
    pub fn new(budget: u64) -> Self {
        let (kernel, workers, trimmed, state, gauges) = Default::default();
        Self { budget, kernel, workers, trimmed, state, gauges }
    }

    pub fn register_metrics(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauge = |name, help| register(registry, IntGauge::new(name, help)?);
        gauge("cairn_memory_budget_bytes", "The memory budget.")?.set(self.budget as i64);
        let used = gauge(
            "cairn_memory_used_bytes",
            "BPF maps, rings, and the anonymous memory of the agent and its workers.",
        )?;
        let shedding = Opts::new("cairn_memory_shedding", "1 while the budget costs this detail.");
        let shedding = register(registry, IntGaugeVec::new(shedding, &["detail"])?)?;
        self.gauges.get_or_init(|| Gauges { used, shedding }).show(self.used(), 0);
        Ok(())
    }

    pub fn charge_maps(&self, bytes: u64) {
        self.kernel.store(bytes, Relaxed);
    }

    pub fn charge_worker(&self, change: i64) {
        self.workers.fetch_add(change, Relaxed);
    }

    pub fn sheds(&self, detail: Detail) -> bool {
        self.state.lock().level > detail as usize
    }

    /// What `detail` may use now of the `bytes` that it has room for.
    pub fn allowance(&self, detail: Detail, bytes: u64) -> u64 {
        if self.sheds(detail) { bytes / REMNANT } else { bytes }
    }

    /// Sets up to `wanted` bytes aside for a new parser. Other parsers count with all that they may
    /// take, since a busy one grows between two measurements.
    pub fn reserve(self: &Arc<Self>, wanted: u64) -> Reservation {
        let mut state = self.state.lock();
        let room = self.budget.saturating_sub(self.used_by_agent() + state.reserved);
        let bytes = wanted.min(room.max(LEAST_SPARE));
        state.reserved += bytes;
        Reservation { monitor: Arc::clone(self), bytes }
    }

    /// Call it after each round.
    pub fn review(&self) {
        let mut used = self.used();
        // Trimming costs more than a usual round, and the next round would fault the pages in again.
        let trimmed = self.trimmed.fetch_min(used, Relaxed);
        if used > trimmed + trimmed / 16 || self.is_high(used) {
            heap::trim();
            used = self.used();
            self.trimmed.store(used, Relaxed);
        }
        self.judge(used, Instant::now());
    }

    /// Whether nothing more should be kept waiting.
    pub fn is_nearly_spent(&self) -> bool {
        self.is_high(self.used())
    }

    fn is_high(&self, used: u64) -> bool {
        used > self.budget / 100 * HIGH_PERCENT
    }

    pub fn judge(&self, used: u64, now: Instant) {
        let mut state = self.state.lock();
        let is_calm = used < self.budget / 100 * LOW_PERCENT;
        state.calm_since = is_calm.then(|| state.calm_since.unwrap_or(now));
        if self.is_high(used)
            && state.last_step.is_none_or(|last| now >= last + STEP)
            && let Some(detail) = Detail::NAMES.get(state.level)
        {
            let (used, budget) = (ByteSize(used), ByteSize(self.budget));
            tracing::warn!("using {used} of {budget}, so shedding {detail}; raise memory_budget");
            (state.level, state.last_step) = (state.level + 1, Some(now));
        } else if state.level > 0 && state.calm_since.is_some_and(|since| now >= since + CALM) {
            state.level -= 1;
            state.calm_since = Some(now);
            tracing::info!("no longer shedding {}", Detail::NAMES[state.level]);
        }
        if let Some(gauges) = self.gauges.get() {
            gauges.show(used, state.level);
        }
    }

    fn used(&self) -> u64 {
        self.used_by_agent().saturating_add_signed(self.workers.load(Relaxed))
    }

    fn used_by_agent(&self) -> u64 {
        Resident::of(std::process::id()).unwrap_or_default().anonymous + self.kernel.load(Relaxed)
    }
}

/// One parser's part of the budget, until this is dropped.
pub struct Reservation {
    monitor: Arc<MemoryMonitor>,
    pub bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.monitor.state.lock().reserved -= self.bytes;
    }
}

impl Gauges {
    fn show(&self, used: u64, level: usize) {
        self.used.set(used as i64);
        for (place, name) in Detail::NAMES.iter().enumerate() {
            self.shedding.with_label_values(&[name]).set((place < level).into());
        }
    }
}
