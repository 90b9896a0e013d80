//! What is known about one content of one file. It outlives the file's descriptors.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cairn_worker::protocol::{Published, Summary};
use parking_lot::Mutex;

use super::FileId;
use super::metrics::{Metrics, count};
use super::process::Failure;
use super::roots::Tenant;
use super::stamp::{Stamp, WallTime};

/// How long a file is left alone after a failure that may not have been its fault. It doubles.
const FIRST_PAUSE: Duration = Duration::from_secs(300);

/// What a file can lose, each on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Without this, none of the others is of use.
    Open,
    Rows,
    Publishers,
    Sites,
    Symbols,
    DebugFile,
    Lines,
}

#[derive(Clone, Copy, Default)]
enum Availability {
    #[default]
    Good,
    Paused {
        since: Instant,
        pause: Duration,
    },
    Lost,
}

/// How a file compares with what it was when it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Same,
    /// Only its ctime moved: it was renamed or deleted, or rewritten with its mtime put back.
    Touched(Stamp),
    Changed,
}

/// Who runs a content. Its unwind rules serve all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenants {
    One(Tenant),
    /// The rules may come from this tenant's own debug file, so no other may join.
    Reserved(Tenant),
    Several,
}

pub struct Content {
    pub id: FileId,
    pub stamp: Stamp,
    /// The build ID of a debug file that a debuginfod server may yet supply.
    pub awaited_download: Mutex<Option<String>>,
    /// Once a parser has been asked.
    pub published: OnceLock<Option<Published>>,
    tenants: Mutex<Tenants>,
    summary: OnceLock<Summary>,
    /// The latest ctime at which the content was known to be this one.
    verified_at: Mutex<WallTime>,
    changed: AtomicBool,
    damaged: AtomicBool,
    revision: AtomicU32,
    availabilities: Mutex<[Availability; Feature::Lines as usize + 1]>,
}

impl Content {
    pub fn new(id: FileId, stamp: Stamp, tenant: Tenant) -> Self {
        Self {
            id,
            stamp,
            awaited_download: Mutex::default(),
            published: OnceLock::new(),
            tenants: Mutex::new(Tenants::One(tenant)),
            summary: OnceLock::new(),
            verified_at: Mutex::new(stamp.changed),
            changed: AtomicBool::new(false),
            damaged: AtomicBool::new(false),
            revision: AtomicU32::new(0),
            availabilities: Mutex::default(),
        }
    }

    /// Whether `tenant` may use this content too.
    pub fn share_with(&self, tenant: Tenant) -> bool {
        let mut tenants = self.tenants.lock();
        match *tenants {
            Tenants::Reserved(only) => return only == tenant,
            Tenants::One(only) if only == tenant => {}
            _ => *tenants = Tenants::Several,
        }
        true
    }

    /// Whether `tenant` is the only one so far. If so, it stays the only one.
    pub fn reserve_for(&self, tenant: Tenant) -> bool {
        let mut tenants = self.tenants.lock();
        if *tenants == Tenants::One(tenant) {
            *tenants = Tenants::Reserved(tenant);
        }
        *tenants == Tenants::Reserved(tenant)
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.summary.get()
    }

    /// Counts the times that better names have become available.
    pub fn revision(&self) -> u32 {
        self.revision.load(Relaxed)
    }

    pub fn start_new_revision(&self) {
        self.revision.fetch_add(1, Relaxed);
    }

    pub fn freshness(&self, now: Option<Stamp>, metrics: &Metrics) -> Freshness {
        match now.filter(|now| now.looks_like(&self.stamp) && !self.changed.load(Relaxed)) {
            Some(now) if now.changed == *self.verified_at.lock() => Freshness::Same,
            Some(now) => Freshness::Touched(now),
            None => {
                self.mark_changed(metrics);
                Freshness::Changed
            }
        }
    }

    /// Takes what a parser saw on opening the file, and says whether that is still this content.
    pub fn confirm(&self, seen: Summary, freshness: Freshness, metrics: &Metrics) -> bool {
        let is_same = match (self.summary(), freshness) {
            (_, Freshness::Changed) => false,
            (Some(first), _) => *first == seen,
            (None, Freshness::Same) => true,
            // With nothing to compare, only a new or removed link explains a new ctime.
            (None, Freshness::Touched(now)) => now.links != self.stamp.links,
        };
        if !is_same {
            self.mark_changed(metrics);
            return false;
        }
        self.summary.get_or_init(|| seen);
        if let Freshness::Touched(now) = freshness {
            *self.verified_at.lock() = now.changed;
        }
        true
    }

    fn mark_changed(&self, metrics: &Metrics) {
        if !self.changed.swap(true, Relaxed) {
            count(&metrics.failures, Failure::Changed.label());
        }
    }

    pub fn mark_damaged(&self, metrics: &Metrics) {
        if !self.damaged.swap(true, Relaxed) {
            count(&metrics.failures, "damaged");
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        let availabilities = self.availabilities.lock();
        [Feature::Open, feature].iter().all(|&a| match availabilities[a as usize] {
            Availability::Good => true,
            Availability::Paused { since, pause } => since.elapsed() >= pause,
            Availability::Lost => false,
        })
    }

    /// A crash would happen again. A deadline, a kill or a refusal may be the node's doing.
    pub fn lose(&self, feature: Feature, failure: Failure, metrics: &Metrics) {
        let availability = &mut self.availabilities.lock()[feature as usize];
        let pause = match *availability {
            Availability::Paused { pause, .. } => pause.saturating_mul(2),
            _ => FIRST_PAUSE,
        };
        match failure {
            Failure::Changed => return,
            Failure::NoWorker | Failure::Hung => {}
            Failure::Crashed | Failure::Protocol => *availability = Availability::Lost,
            Failure::Killed | Failure::Deadline | Failure::Unreadable => {
                let since = Instant::now();
                *availability = Availability::Paused { since, pause };
            }
        }
        count(&metrics.failures, failure.label());
    }
}
