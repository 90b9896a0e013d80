//! What metrics and the log say about deliveries.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};
use tracing::{debug, info, warn};

use super::outcome::{Failure, Outcome};
use crate::metrics::register;

/// A trouble is news again once it has been away for this long.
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
        let requests = Opts::new(
            "cairn_export_requests_total",
            "Attempts to deliver one profile.",
        );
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

    pub fn report(&self, destination: &str, queue_limit: u64) -> Report {
        for outcome in Outcome::ALL {
            let labels = [destination, outcome.name()];
            self.requests.with_label_values(&labels);
        }
        let limit = self.queue_limit.with_label_values(&[destination]);
        limit.set(queue_limit as i64);
        Report {
            destination: destination.to_owned(),
            requests: self.requests.clone(),
            queue_bytes: self.queue_bytes.with_label_values(&[destination]),
            last_seen: HashMap::new(),
            warned: false,
        }
    }
}

/// Counts every attempt at one destination, and warns of each kind of trouble once.
pub struct Report {
    destination: String,
    requests: IntCounterVec,
    queue_bytes: IntGauge,
    last_seen: HashMap<&'static str, Instant>,
    warned: bool,
}

impl Report {
    pub fn accepted(&mut self) {
        self.count(Outcome::Accepted);
        if std::mem::take(&mut self.warned) {
            info!(
                destination = self.destination,
                "profiles are being accepted"
            );
        }
    }

    pub fn failed(&mut self, failure: &Failure) {
        self.count(failure.outcome);
        let fate = match failure.outcome.is_temporary() {
            true => "will retry",
            false => "dropping it",
        };
        let message = format!("cannot deliver a profile: {}; {fate}", failure.detail);
        self.trouble(failure.outcome.name(), &message);
    }

    pub fn overflowed(&mut self) {
        let message = "the queue is full; dropping its oldest profiles";
        self.trouble("queue_full", message);
    }

    pub fn queued(&self, bytes: u64) {
        self.queue_bytes.set(bytes as i64);
    }

    fn count(&self, outcome: Outcome) {
        let labels = [&self.destination, outcome.name()];
        self.requests.with_label_values(&labels).inc();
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
