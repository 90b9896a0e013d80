//! Where the node's CPU time goes, as a metric with a cap on its series.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use prometheus::{CounterVec, Opts, Registry};

use crate::label;
use crate::metrics::register;
use crate::profile::{Batch, Event};

const OTHER: &str = "other";

/// A service that has used no CPU for this long gives up its series.
const IDLE: Duration = Duration::from_secs(900);

pub struct Usage {
    seconds: CounterVec,
    last_seen: HashMap<String, Instant>,
    max_services: usize,
}

impl Usage {
    pub fn new(registry: &Registry, max_services: usize) -> prometheus::Result<Self> {
        let options = Opts::new(
            "cairn_profiled_cpu_seconds_total",
            "CPU time in the samples of each service.",
        );
        let seconds = register(registry, CounterVec::new(options, &["service_name"])?)?;
        seconds.with_label_values(&[OTHER]);
        Ok(Self { seconds, last_seen: HashMap::new(), max_services })
    }

    pub fn add(&mut self, batch: &Batch, now: Instant) {
        let Event::Cpu { .. } = batch.event else { return };
        for (service, nanoseconds) in busiest_first(batch) {
            let has_room = self.last_seen.len() < self.max_services;
            let has_series =
                service != OTHER && (has_room || self.last_seen.contains_key(&service));
            let series = if has_series { &service } else { OTHER };
            let seconds = self.seconds.with_label_values(&[series]);
            seconds.inc_by(nanoseconds as f64 / 1e9);
            if has_series {
                self.last_seen.insert(service, now);
            }
        }
        self.last_seen.retain(|service, &mut seen| {
            now - seen < IDLE || self.seconds.remove_label_values(&[service]).is_err()
        });
    }
}

fn busiest_first(batch: &Batch) -> Vec<(String, u64)> {
    let mut by_process = HashMap::<_, u64>::new();
    for sample in &batch.samples {
        *by_process.entry(&*sample.process).or_default() += sample.weight;
    }
    let mut by_service = HashMap::<_, u64>::new();
    for (process, weight) in by_process {
        let service = label::of(process).service_name().to_owned();
        *by_service.entry(service).or_default() += weight;
    }
    let mut services = Vec::from_iter(by_service);
    services.sort_unstable_by_key(|&(_, weight)| Reverse(weight));
    services
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::fixtures::Scrape;
    use crate::profile::fixtures::{batch, sample};

    #[test]
    fn services_beyond_the_cap_are_other_until_a_series_falls_idle() {
        let registry = Registry::new();
        let (mut usage, start) = (Usage::new(&registry, 1).unwrap(), Instant::now());
        let seconds = |service| {
            let labels = format!("service_name=\"{service}\"");
            Scrape::of(&registry).sum("cairn_profiled_cpu_seconds_total", &labels)
        };
        let (idle, busy) = (sample("a", &["f"], 100), sample("b", &["f"], 300));
        usage.add(&batch(0, vec![idle.clone(), busy]), start);
        assert_eq!(["a", "b", "other"].map(seconds), [0.0, 3.0, 1.0]);
        usage.add(&batch(1, vec![]), start + IDLE);
        usage.add(&batch(2, vec![idle]), start + IDLE);
        assert_eq!(["a", "b", "other"].map(seconds), [1.0, 0.0, 1.0]);
    }
}
