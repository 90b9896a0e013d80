//! The sample accounts: for each destination, taken = exported + queued + dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_profile::{self as profile, Batch, DropReason};
use parking_lot::{Mutex, MutexGuard};
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

/// Why a sample that was taken does not reach a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Profiler(DropReason),
    /// Batches came faster than they could be merged.
    Backlog,
    /// A rule in `relabel_configs` drops the process.
    Relabel,
    /// The profile had no room for another stack.
    ProfileFull,
    /// The stack fits in no profile that a server would take.
    Unencodable,
    QueueFull,
    Rejected,
    /// The sample was exported or dropped before a reload added the destination.
    NotConfigured,
}

impl Loss {
    fn all() -> impl Iterator<Item = Self> {
        let later = [
            Self::Backlog,
            Self::Relabel,
            Self::ProfileFull,
            Self::Unencodable,
            Self::QueueFull,
            Self::Rejected,
            Self::NotConfigured,
        ];
        DropReason::ALL.map(Self::Profiler).into_iter().chain(later)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Profiler(reason) => reason.name(),
            Self::Backlog => "backlog",
            Self::Relabel => "relabel",
            Self::ProfileFull => "profile_full",
            Self::Unencodable => "unencodable",
            Self::QueueFull => "queue_full",
            Self::Rejected => "rejected",
            Self::NotConfigured => "not_configured",
        }
    }
}

/// The counters of all destinations. Updates and scrapes take the same lock, so a scrape never sees
/// a sample that has left one counter and not yet entered the next.
#[derive(Clone)]
pub struct Accounts(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    taken: IntCounter,
    exported: IntCounterVec,
    queued: IntGaugeVec,
    dropped: IntCounterVec,
}

#[derive(Default)]
struct State {
    open: BTreeMap<Arc<str>, Arc<Series>>,
    /// Samples that have not been handed to the destinations yet. A new destination gets them too.
    pending: i64,
    /// Samples that were handed over or dropped, which a new destination will never get.
    past: u64,
}

/// One destination's series. Once they are removed, no scrape shows further updates to them.
struct Series {
    exported: IntCounter,
    queued: IntGauge,
    dropped: Vec<(Loss, IntCounter)>,
}

/// One destination's part of the accounts.
#[derive(Clone)]
pub struct Account {
    shared: Arc<Shared>,
    destination: Arc<str>,
    series: Arc<Series>,
}

impl Accounts {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let exported =
            Opts::new("cairn_samples_exported_total", "Samples that the destination has accepted.");
        let queued = Opts::new(
            "cairn_samples_queued",
            "Samples that wait for the interval's end or for the destination.",
        );
        let dropped = Opts::new(
            "cairn_samples_dropped_total",
            "Samples that will never reach the destination.",
        );
        let shared = Shared {
            state: Mutex::default(),
            taken: IntCounter::new(
                "cairn_samples_taken_total",
                "Runs of the sampler on a profiled task.",
            )?,
            exported: IntCounterVec::new(exported, &["destination"])?,
            queued: IntGaugeVec::new(queued, &["destination"])?,
            dropped: IntCounterVec::new(dropped, &["destination", "reason"])?,
        };
        crate::metrics::register(registry, Self(Arc::new(shared)))
    }

    /// The account balances from the start, however many samples came before it.
    pub fn open(&self, destination: &str) -> Account {
        let shared = &self.0;
        let mut state = shared.lock();
        let dropped = |loss: Loss| shared.dropped.with_label_values(&[destination, loss.name()]);
        let series = Arc::new(Series {
            exported: shared.exported.with_label_values(&[destination]),
            queued: shared.queued.with_label_values(&[destination]),
            dropped: Loss::all().map(|loss| (loss, dropped(loss))).collect(),
        });
        series.queued.set(state.pending);
        series.add_dropped(Loss::NotConfigured, state.past);
        state.open.insert(destination.into(), series.clone());
        Account { shared: shared.clone(), destination: destination.into(), series }
    }

    /// Queues a batch's samples for every destination.
    pub fn enter(&self, batch: &Batch) {
        let samples = profile::count(&batch.samples) as i64;
        let mut state = self.0.lock();
        self.0.taken.inc_by(batch.accounts.taken);
        state.pending += samples;
        state.past += batch.accounts.dropped.values().sum::<u64>();
        for series in state.open.values() {
            series.queued.add(samples);
            for (&reason, &count) in &batch.accounts.dropped {
                series.add_dropped(Loss::Profiler(reason), count);
            }
        }
    }

    /// Notes that queued samples have gone to the destinations. From now on, each destination
    /// counts them as exported or dropped in its own account.
    pub fn hand_over(&self, samples: u64) {
        self.0.lock().pass(samples);
    }

    /// Drops, for every destination, samples that have not been handed over.
    pub fn lose(&self, loss: Loss, samples: u64) {
        let mut state = self.0.lock();
        state.pass(samples);
        state.open.values().for_each(|series| series.lose(loss, samples));
    }
}

impl Account {
    pub fn destination(&self) -> &str {
        &self.destination
    }

    pub fn export(&self, samples: u64) {
        let _entry = self.shared.lock();
        self.series.queued.sub(samples as i64);
        self.series.exported.inc_by(samples);
    }

    pub fn lose(&self, loss: Loss, samples: u64) {
        let _entry = self.shared.lock();
        self.series.lose(loss, samples);
    }

    pub fn queued(&self) -> i64 {
        self.series.queued.get()
    }

    /// Removes the destination's series. It keeps only the samples that were handed over.
    pub fn close(&self) {
        let (shared, destination) = (&self.shared, self.destination());
        let mut state = shared.lock();
        state.open.remove(destination);
        self.series.queued.sub(state.pending);
        // Removal fails only for a series that is gone already.
        let _ = shared.exported.remove_label_values(&[destination]);
        let _ = shared.queued.remove_label_values(&[destination]);
        for loss in Loss::all() {
            let _ = shared.dropped.remove_label_values(&[destination, loss.name()]);
        }
    }
}

impl State {
    fn pass(&mut self, samples: u64) {
        self.pending -= samples as i64;
        self.past += samples;
    }
}

impl Series {
    fn lose(&self, loss: Loss, samples: u64) {
        self.queued.sub(samples as i64);
        self.add_dropped(loss, samples);
    }

    fn add_dropped(&self, loss: Loss, samples: u64) {
        if let Some((_, dropped)) = self.dropped.iter().find(|(kind, _)| *kind == loss) {
            dropped.inc_by(samples);
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn series(&self) -> [&dyn Collector; 4] {
        [&self.taken, &self.exported, &self.queued, &self.dropped]
    }
}

impl Collector for Accounts {
    fn desc(&self) -> Vec<&Desc> {
        let series = self.0.series().into_iter();
        series.flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _snapshot = self.0.lock();
        let series = self.0.series().into_iter();
        series.flat_map(Collector::collect).collect()
    }
}

#[cfg(test)]
mod tests {
    use cairn_profile::fixtures::{batch, sample};

    use super::*;
    use crate::metrics::fixtures::Scrape;

    #[test]
    fn accounts_that_come_and_go_balance() {
        let registry = Registry::new();
        let accounts = Accounts::new(&registry).unwrap();
        let old = accounts.open("a");
        accounts.enter(&batch(0, vec![sample("app", &["f"], 111)]));
        accounts.lose(Loss::Relabel, 1);
        accounts.hand_over(10);
        accounts.open("b");
        assert_eq!(Scrape::of(&registry).balance("a"), [0, 110, 1]);
        assert_eq!(Scrape::of(&registry).balance("b"), [0, 100, 11]);

        old.close();
        assert_eq!(old.queued(), 10);
        old.export(5);
        assert!(!Scrape::of(&registry).0.contains("\"a\""));
        accounts.open("a");
        old.export(5);
        assert_eq!(Scrape::of(&registry).balance("a"), [0, 100, 11]);
    }
}
