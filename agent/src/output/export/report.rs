//! What metrics and the log say about deliveries.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};
use tracing::{debug, info, warn};

use super::outcome::{Failure, Outcome};
use crate::metrics::register;

/// A kind of failure is logged again once it has not occurred for this long.
const QUIET: Duration = Duration::from_secs(3600);

pub struct Metrics {
    requests: IntCounterVec,
    queue_bytes: IntGaugeVec,
    queue_limit: IntGaugeVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| {
            let gauge = IntGaugeVec::new(Opts::new(name, help), &["destination"])?;
            register(registry, gauge)
        };
        let requests = Opts::new("cairn_export_requests_total", "Attempts to deliver one profile.");
        let requests = IntCounterVec::new(requests, &["destination", "outcome"])?;
        Ok(Self {
            requests: register(registry, requests)?,
            queue_bytes: gauge(
                "cairn_export_queue_bytes",
                "Size of the profiles that the destination has yet to accept.",
            )?,
            queue_limit: gauge(
                "cairn_export_queue_limit_bytes",
                "Size beyond which the queue drops its oldest profiles.",
            )?,
        })
    }

    pub fn report(&self, destination: &str) -> Report {
        let requests =
            |outcome: Outcome| self.requests.with_label_values(&[destination, outcome.name()]);
        Report {
            destination: destination.to_owned(),
            requests: Outcome::ALL.map(|outcome| (outcome, requests(outcome))).into(),
            queue_bytes: self.queue_bytes.with_label_values(&[destination]),
            queue_limit: self.queue_limit.with_label_values(&[destination]),
            last_seen: HashMap::new(),
            warned: false,
        }
    }

    pub fn forget(&self, destination: &str) {
        // Removal fails only for a series that is gone already.
        for outcome in Outcome::ALL {
            let _ = self.requests.remove_label_values(&[destination, outcome.name()]);
        }
        let _ = self.queue_bytes.remove_label_values(&[destination]);
        let _ = self.queue_limit.remove_label_values(&[destination]);
    }
}

/// Counts every attempt at one destination, and warns of each kind of failure once.
pub struct Report {
    destination: String,
    requests: HashMap<Outcome, IntCounter>,
    queue_bytes: IntGauge,
    queue_limit: IntGauge,
    last_seen: HashMap<&'static str, Instant>,
    warned: bool,
}

impl Report {
    pub fn accepted(&self, payloads: usize) {
        self.count(Outcome::Accepted, payloads);
    }

    /// A whole request has been accepted.
    pub fn recovered(&mut self) {
        if std::mem::take(&mut self.warned) {
            info!(destination = self.destination, "profiles are being accepted");
        }
    }

    pub fn failed(&mut self, failure: &Failure, payloads: usize, is_retried: bool) {
        self.count(failure.outcome, payloads);
        let fate = match (failure.outcome.is_temporary(), is_retried) {
            (true, _) => "will retry",
            (false, true) => "dropping any that is also refused by itself",
            (false, false) => "dropping it",
        };
        let message = format!("cannot deliver a profile: {}; {fate}", failure.detail);
        self.trouble(failure.outcome.name(), &message);
    }

    pub fn overflowed(&mut self) {
        let message = "the queue is full; dropping its oldest profiles";
        self.trouble("queue_full", message);
    }

    pub fn queued(&self, bytes: u64, limit: u64) {
        self.queue_limit.set(limit as i64);
        self.queue_bytes.set(bytes as i64);
    }

    fn count(&self, outcome: Outcome, payloads: usize) {
        if let Some(requests) = self.requests.get(&outcome) {
            requests.inc_by(payloads as u64);
        }
    }

    fn trouble(&mut self, kind: &'static str, message: &str) {
        let last_seen = self.last_seen.insert(kind, Instant::now());
        if last_seen.is_some_and(|time| time.elapsed() < QUIET) {
            debug!(destination = self.destination, "{message}");
        } else {
            warn!(destination = self.destination, "{message}");
            self.warned = true;
        }
    }
}
