//! The sample accounts: for each destination, taken = exported + queued + dropped.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry};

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
        }
    }
}

/// Every entry and every scrape holds one lock, so no scrape sees half an entry.
#[derive(Clone)]
pub struct Ledger(Arc<Books>);

struct Books {
    destinations: Mutex<BTreeSet<Arc<str>>>,
    taken: IntCounter,
    exported: IntCounterVec,
    queued: IntGaugeVec,
    dropped: IntCounterVec,
}

/// One destination's part of the ledger.
#[derive(Clone)]
pub struct Account {
    books: Arc<Books>,
    destination: Arc<str>,
}

impl Ledger {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let exported = Opts::new(
            "cairn_samples_exported_total",
            "Samples that the destination has accepted.",
        );
        let queued = Opts::new(
            "cairn_samples_queued",
            "Samples that wait for the interval's end or for the destination.",
        );
        let dropped = Opts::new(
            "cairn_samples_dropped_total",
            "Samples that will never reach the destination.",
        );
        let books = Books {
            destinations: Mutex::default(),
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

    /// An account balances only if it is opened before the first batch is entered.
    pub fn open(&self, destination: &str) -> Account {
        let books = self.0.clone();
        books.lock().insert(destination.into());
        books.exported.with_label_values(&[destination]);
        books.queued.with_label_values(&[destination]);
        for loss in Loss::all() {
            books.add_dropped(destination, loss, 0);
        }
        Account {
            books,
            destination: destination.into(),
        }
    }

    /// Queues a batch's samples for every destination.
    pub fn enter(&self, batch: &Batch) {
        let samples = profile::count(&batch.samples);
        let destinations = self.0.lock();
        self.0.taken.inc_by(batch.accounts.taken);
        for destination in destinations.iter() {
            self.0.add_queued(destination, samples as i64);
            for (&reason, &count) in &batch.accounts.dropped {
                let loss = Loss::Profiler(reason);
                self.0.add_dropped(destination, loss, count);
            }
        }
    }

    /// Drops queued samples for every destination.
    pub fn lose(&self, loss: Loss, samples: u64) {
        for destination in self.0.lock().iter() {
            self.0.add_queued(destination, -(samples as i64));
            self.0.add_dropped(destination, loss, samples);
        }
    }
}

impl Account {
    pub fn destination(&self) -> &str {
        &self.destination
    }

    pub fn export(&self, samples: u64) {
        let (books, destination) = (&self.books, self.destination());
        let _entry = books.lock();
        books.add_queued(destination, -(samples as i64));
        let exported = books.exported.with_label_values(&[destination]);
        exported.inc_by(samples);
    }

    pub fn lose(&self, loss: Loss, samples: u64) {
        let _entry = self.books.lock();
        self.books.add_queued(&self.destination, -(samples as i64));
        self.books.add_dropped(&self.destination, loss, samples);
    }

    pub fn queued(&self) -> i64 {
        let queued = &self.books.queued;
        queued.with_label_values(&[self.destination()]).get()
    }
}

impl Books {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<Arc<str>>> {
        let destinations = self.destinations.lock();
        destinations.unwrap_or_else(PoisonError::into_inner)
    }

    fn add_queued(&self, destination: &str, samples: i64) {
        self.queued.with_label_values(&[destination]).add(samples);
    }

    fn add_dropped(&self, destination: &str, loss: Loss, samples: u64) {
        let dropped = self.dropped.with_label_values(&[destination, loss.name()]);
        dropped.inc_by(samples);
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
