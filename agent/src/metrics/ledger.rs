//! The sample accounts: for each destination, taken = exported + queued + dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::profile::{self, Batch, DropReason};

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
    /// The sample had gone its way before a reload added the destination.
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

/// Every entry and every scrape holds one lock, so no scrape sees half an entry.
#[derive(Clone)]
pub struct Ledger(Arc<Books>);

struct Books {
    state: Mutex<State>,
    taken: IntCounter,
    exported: IntCounterVec,
    queued: IntGaugeVec,
    dropped: IntCounterVec,
}

#[derive(Default)]
struct State {
    open: BTreeMap<Arc<str>, Arc<Terms>>,
    /// Samples that are queued for every destination alike, and so for a new one too.
    pending: i64,
    /// Samples that a new destination comes too late for.
    past: u64,
}

/// One destination's series. Once they are removed, entries in them show nowhere.
struct Terms {
    exported: IntCounter,
    queued: IntGauge,
    dropped: Vec<(Loss, IntCounter)>,
}

/// One destination's part of the ledger.
#[derive(Clone)]
pub struct Account {
    books: Arc<Books>,
    destination: Arc<str>,
    terms: Arc<Terms>,
}

impl Ledger {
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
        let books = Books {
            state: Mutex::default(),
            taken: IntCounter::new(
                "cairn_samples_taken_total",
                "Runs of the sampler on a profiled task.",
            )?,
            exported: IntCounterVec::new(exported, &["destination"])?,
            queued: IntGaugeVec::new(queued, &["destination"])?,
            dropped: IntCounterVec::new(dropped, &["destination", "reason"])?,
        };
        super::register(registry, Self(Arc::new(books)))
    }

    /// The account balances from the start, however many samples came before it.
    pub fn open(&self, destination: &str) -> Account {
        let books = &self.0;
        let mut state = books.lock();
        let dropped = |loss: Loss| books.dropped.with_label_values(&[destination, loss.name()]);
        let terms = Arc::new(Terms {
            exported: books.exported.with_label_values(&[destination]),
            queued: books.queued.with_label_values(&[destination]),
            dropped: Loss::all().map(|loss| (loss, dropped(loss))).collect(),
        });
        terms.queued.set(state.pending);
        terms.add_dropped(Loss::NotConfigured, state.past);
        state.open.insert(destination.into(), terms.clone());
        Account { books: books.clone(), destination: destination.into(), terms }
    }

    /// Queues a batch's samples for every destination.
    pub fn enter(&self, batch: &Batch) {
        let samples = profile::count(&batch.samples) as i64;
        let mut state = self.0.lock();
        self.0.taken.inc_by(batch.accounts.taken);
        state.pending += samples;
        state.past += batch.accounts.dropped.values().sum::<u64>();
        for terms in state.open.values() {
            terms.queued.add(samples);
            for (&reason, &count) in &batch.accounts.dropped {
                terms.add_dropped(Loss::Profiler(reason), count);
            }
        }
    }

    /// Notes that queued samples are now each open account's own to export or lose.
    pub fn hand_over(&self, samples: u64) {
        self.0.lock().pass(samples);
    }

    /// Drops, for every destination, samples that have not been handed over.
    pub fn lose(&self, loss: Loss, samples: u64) {
        let mut state = self.0.lock();
        state.pass(samples);
        state.open.values().for_each(|terms| terms.lose(loss, samples));
    }
}

impl Account {
    pub fn destination(&self) -> &str {
        &self.destination
    }

    pub fn export(&self, samples: u64) {
        let _entry = self.books.lock();
        self.terms.queued.sub(samples as i64);
        self.terms.exported.inc_by(samples);
    }

    pub fn lose(&self, loss: Loss, samples: u64) {
        let _entry = self.books.lock();
        self.terms.lose(loss, samples);
    }

    pub fn queued(&self) -> i64 {
        self.terms.queued.get()
    }

    /// Removes the destination's series. It keeps only the samples that were handed over.
    pub fn close(&self) {
        let (books, destination) = (&self.books, self.destination());
        let mut state = books.lock();
        state.open.remove(destination);
        self.terms.queued.sub(state.pending);
        // Removal fails only for a series that is gone already.
        let _ = books.exported.remove_label_values(&[destination]);
        let _ = books.queued.remove_label_values(&[destination]);
        for loss in Loss::all() {
            let _ = books.dropped.remove_label_values(&[destination, loss.name()]);
        }
    }
}

impl State {
    fn pass(&mut self, samples: u64) {
        self.pending -= samples as i64;
        self.past += samples;
    }
}

impl Terms {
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

impl Books {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn terms(&self) -> [&dyn Collector; 4] {
        [&self.taken, &self.exported, &self.queued, &self.dropped]
    }
}

impl Collector for Ledger {
    fn desc(&self) -> Vec<&Desc> {
        let terms = self.0.terms().into_iter();
        terms.flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _snapshot = self.0.lock();
        let terms = self.0.terms().into_iter();
        terms.flat_map(Collector::collect).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::fixtures::Scrape;
    use crate::profile::fixtures::{batch, sample};

    #[test]
    fn accounts_that_come_and_go_balance() {
        let registry = Registry::new();
        let ledger = Ledger::new(&registry).unwrap();
        let old = ledger.open("a");
        ledger.enter(&batch(0, vec![sample("app", &["f"], 111)]));
        ledger.lose(Loss::Relabel, 1);
        ledger.hand_over(10);
        ledger.open("b");
        assert_eq!(Scrape::of(&registry).balance("a"), [0, 110, 1]);
        assert_eq!(Scrape::of(&registry).balance("b"), [0, 100, 11]);

        old.close();
        assert_eq!(old.queued(), 10);
        old.export(5);
        assert!(!Scrape::of(&registry).0.contains("\"a\""));
        ledger.open("a");
        old.export(5);
        assert_eq!(Scrape::of(&registry).balance("a"), [0, 100, 11]);
    }
}
