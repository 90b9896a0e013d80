//! Sheds detail, one kind after another, while the agent is at its budget.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use cairn_worker::heap;
use cairn_worker::procfs::Resident;
use parking_lot::Mutex;
use prometheus::{IntGauge, IntGaugeVec, Opts, PullingGauge, Registry};

use super::LEAST_SPARE;
use crate::metrics::register;

/// Cairn checks its memory after each round. Above this part of the budget, it sheds one more kind.
const HIGH_PERCENT: u64 = 90;
/// Rounds can come many times a second, so each step gets this long to take effect.
const STEP: Duration = Duration::from_secs(2);
/// After [`CALM`] below this part, the last kind comes back.
const LOW_PERCENT: u64 = 70;
const CALM: Duration = Duration::from_secs(60);
/// Memory that is freed stays resident, so only a trim shows whether there is any.
const TRIM_PERIOD: Duration = Duration::from_secs(120);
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
    last_trim: Mutex<Option<Trim>>,
    state: Mutex<State>,
    gauges: OnceLock<Gauges>,
}

#[derive(Debug)]
struct Gauges {
    used: IntGauge,
    shedding: IntGaugeVec,
}

#[derive(Debug)]
pub(super) struct Trim {
    pub at: Instant,
    /// What was in use after it, or has been since if that is less.
    pub used: u64,
}

impl Trim {
    /// Trimming costs more than a usual round, and the next round would fault the pages in again.
    pub fn is_due_again(&mut self, used: u64, now: Instant) -> bool {
        self.used = self.used.min(used);
        used > self.used + self.used / 16 || now >= self.at + TRIM_PERIOD
    }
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
        let (kernel, workers, last_trim, state, gauges) = Default::default();
        Self { budget, kernel, workers, last_trim, state, gauges }
    }

    pub fn register_metrics(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauge = |name, help| register(registry, IntGauge::new(name, help)?);
        gauge("cairn_memory_budget_bytes", "The memory budget.")?.set(self.budget as i64);
        let used = gauge(
            "cairn_memory_used_bytes",
            "BPF maps, rings, and the anonymous memory of the agent and its workers.",
        )?;
        let allocated = PullingGauge::new(
            "cairn_memory_allocated_bytes",
            "The blocks of the agent's heap that are in use, without the gaps between them.",
            Box::new(|| heap::allocated_bytes() as f64),
        );
        register(registry, allocated?)?;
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
        let (mut used, now) = (self.used(), Instant::now());
        let mut last_trim = self.last_trim.lock();
        if last_trim.as_mut().is_none_or(|it| it.is_due_again(used, now)) || self.is_high(used) {
            heap::trim();
            used = self.used();
            *last_trim = Some(Trim { at: now, used });
        }
        self.judge(used, now);
    }

    /// Whether nothing more should be kept waiting.
    pub fn is_nearly_spent(&self) -> bool {
        self.is_high(self.used())
    }

    /// Whether a part may take more than its share. What is left above this is the parsers' share.
    pub fn has_memory_to_lend(&self) -> bool {
        self.used_by_agent() < self.budget / 100 * LOW_PERCENT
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
