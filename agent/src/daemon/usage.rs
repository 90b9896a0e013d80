//! What each service uses, as metrics with a cap on their series.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use cairn_profile::{Batch, Event, Traffic};
use prometheus::{CounterVec, GaugeVec, Opts, Registry};

use crate::metrics::register;
use crate::output::label;

const SERVICE: [&str; 1] = ["service_name"];
const OTHER: &str = "other";

/// A service that has had no sample for this long gives up its series.
const IDLE: Duration = Duration::from_secs(900);

pub struct Usage {
    cpu: Services,
    seconds: CounterVec,
    memory: Services,
    still_mapped: GaugeVec,
    /// Calls that map and that unmap, then the bytes of each.
    traffic: [CounterVec; 4],
    heap: Services,
    in_use: GaugeVec,
    /// Crashes, then OOM kills.
    deaths: [(Services, CounterVec); 2],
}

impl Usage {
    pub fn new(registry: &Registry, max_services: usize) -> prometheus::Result<Self> {
        let counter =
            |name, help| register(registry, CounterVec::new(Opts::new(name, help), &SERVICE)?);
        let seconds = counter(
            "cairn_profiled_cpu_seconds_total",
            "CPU time in the samples of each service.",
        )?;
        seconds.with_label_values(&[OTHER]);
        let still_mapped = Opts::new(
            "cairn_profiled_mapped_bytes",
            "Bytes that each service has mapped since Cairn started, and still has.",
        );
        let in_use = Opts::new(
            "cairn_profiled_heap_bytes",
            "Bytes that each service has allocated since its heap has been followed, and still has.",
        );
        let deaths = |name, help| {
            let counter = counter(name, help)?;
            counter.with_label_values(&[OTHER]);
            prometheus::Result::Ok((Services::new(max_services), counter))
        };
        Ok(Self {
            heap: Services::new(max_services),
            in_use: register(registry, GaugeVec::new(in_use, &SERVICE)?)?,
            deaths: [
                deaths(
                    "cairn_profiled_crashes_total",
                    "Processes that a signal of a crash has killed.",
                )?,
                deaths(
                    "cairn_profiled_oom_kills_total",
                    "Processes that the OOM killer has killed.",
                )?,
            ],
            cpu: Services::new(max_services),
            seconds,
            memory: Services::new(max_services),
            still_mapped: register(registry, GaugeVec::new(still_mapped, &SERVICE)?)?,
            traffic: [
                counter("cairn_profiled_mmap_calls_total", "Calls that can map memory.")?,
                counter("cairn_profiled_munmap_calls_total", "Calls that can only unmap memory.")?,
                counter("cairn_profiled_mmap_bytes_total", "Bytes mapped.")?,
                counter("cairn_profiled_munmap_bytes_total", "Bytes unmapped.")?,
            ],
        })
    }

    pub fn add(&mut self, batch: &Batch, now: Instant) {
        match batch.event {
            Event::Cpu { .. } => self.add_cpu(batch, now),
            Event::Mmap => self.add_mappings(batch, now),
            Event::Heap { .. } => self.add_heap(batch, now),
            Event::Crash | Event::Oom => self.add_deaths(batch, now),
            _ => {}
        }
    }

    // Removing a series fails only if there is none.

    fn add_cpu(&mut self, batch: &Batch, now: Instant) {
        for (series, totals) in self.cpu.totals(batch, now) {
            self.seconds.with_label_values(&[series]).inc_by(totals.weight as f64 / 1e9);
        }
        for service in self.cpu.take_idle(now) {
            let _ = self.seconds.remove_label_values(&[service]);
        }
    }

    fn add_heap(&mut self, batch: &Batch, now: Instant) {
        for (series, totals) in self.heap.totals(batch, now) {
            self.in_use.with_label_values(&[series]).set(totals.weight as f64);
        }
        for service in self.heap.take_idle(now) {
            let _ = self.in_use.remove_label_values(&[service]);
        }
    }

    fn add_deaths(&mut self, batch: &Batch, now: Instant) {
        let (services, counter) = &mut self.deaths[usize::from(batch.event == Event::Oom)];
        for (series, totals) in services.totals(batch, now) {
            counter.with_label_values(&[series]).inc_by(totals.count as f64);
        }
        for service in services.take_idle(now) {
            let _ = counter.remove_label_values(&[service]);
        }
    }

    fn add_mappings(&mut self, batch: &Batch, now: Instant) {
        for (series, Totals { count, weight, traffic }) in self.memory.totals(batch, now) {
            self.still_mapped.with_label_values(&[&series]).set(weight as f64);
            let Traffic { added, removed, unmapping_calls, .. } = traffic;
            let amounts = [count.saturating_sub(unmapping_calls), unmapping_calls, added, removed];
            for (counter, amount) in self.traffic.iter().zip(amounts) {
                counter.with_label_values(&[&series]).inc_by(amount as f64);
            }
        }
        for service in self.memory.take_idle(now) {
            let _ = self.still_mapped.remove_label_values(&[&service]);
            for counter in &self.traffic {
                let _ = counter.remove_label_values(&[&service]);
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    weight: u64,
    traffic: Traffic,
}

impl Totals {
    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.weight = self.weight.saturating_add(more.weight);
        self.traffic += more.traffic;
    }
}

/// The services that have series of their own.
struct Services {
    last_seen: HashMap<String, Instant>,
    max_services: usize,
}

impl Services {
    fn new(max_services: usize) -> Self {
        Self { last_seen: HashMap::new(), max_services }
    }

    /// For every series, also for those that the batch has nothing of.
    fn totals(&mut self, batch: &Batch, now: Instant) -> HashMap<String, Totals> {
        let known = self.last_seen.keys().map(String::as_str).chain([OTHER]);
        let mut totals = HashMap::from_iter(known.map(|name| (name.to_owned(), Totals::default())));
        for (mut service, more) in busiest_first(batch) {
            let has_room = self.last_seen.len() < self.max_services;
            if service != OTHER && (has_room || self.last_seen.contains_key(&service)) {
                self.last_seen.insert(service.clone(), now);
            } else {
                OTHER.clone_into(&mut service);
            }
            totals.entry(service).or_default().add(more);
        }
        totals
    }

    fn take_idle(&mut self, now: Instant) -> Vec<String> {
        let idle = self.last_seen.extract_if(|_, &mut seen| now - seen >= IDLE);
        idle.map(|(service, _)| service).collect()
    }
}

fn busiest_first(batch: &Batch) -> Vec<(String, Totals)> {
    let mut by_process = HashMap::<_, Totals>::new();
    for sample in &batch.samples {
        let totals =
            Totals { count: sample.count, weight: sample.weight, traffic: sample.traffic() };
        by_process.entry(sample.process()).or_default().add(totals);
    }
    let mut by_service = HashMap::<_, Totals>::new();
    for (process, totals) in by_process {
        let service = label::of(process).service_name().to_owned();
        by_service.entry(service).or_default().add(totals);
    }
    let mut services = Vec::from_iter(by_service);
    services.sort_unstable_by_key(|(_, totals)| Reverse(totals.weight));
    services
}

#[cfg(test)]
mod tests {
    use cairn_profile::fixtures::{batch, sample};

    use super::*;
    use crate::metrics::fixtures::Scrape;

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

    #[test]
    fn mapped_bytes_are_a_gauge_and_share_the_cap() {
        let registry = Registry::new();
        let mut usage = Usage::new(&registry, 1).unwrap();
        let value =
            |name, service| Scrape::of(&registry).sum(name, &format!("service_name=\"{service}\""));
        let traffic = Traffic { added: 9, removed: 2, unmapping_calls: 1, ..Traffic::default() };
        let of = |name, weight| {
            let mut sample = sample(name, &["f"], 3);
            sample.weight = weight;
            sample.add_traffic(traffic);
            sample
        };
        let mut add = |samples| {
            usage.add(&Batch { event: Event::Mmap, ..batch(0, samples) }, Instant::now());
            ["a", "other"].map(|service| value("cairn_profiled_mapped_bytes", service))
        };
        assert_eq!(add(vec![of("a", 7), of("b", 2), of("c", 3)]), [7.0, 5.0]);
        assert_eq!(add(vec![of("b", 9)]), [0.0, 9.0]);
        assert_eq!(value("cairn_profiled_mmap_calls_total", "other"), 6.0);
        assert_eq!(value("cairn_profiled_munmap_bytes_total", "a"), 2.0);
    }
}
