use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{Counter, MetricFamily};
use rustix::time::{ClockId, clock_gettime};

/// The standard `process_*` metrics. The library counts CPU time in whole seconds, which at this
/// agent's cost would move a few times an hour, so that one figure is replaced.
pub struct OwnProcess(ProcessCollector);

impl OwnProcess {
    pub fn new() -> Self {
        Self(ProcessCollector::for_self())
    }
}

impl Collector for OwnProcess {
    fn desc(&self) -> Vec<&Desc> {
        self.0.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut families = self.0.collect();
        let is_cpu = |family: &&mut MetricFamily| family.name() == "process_cpu_seconds_total";
        let cpu = families.iter_mut().filter(is_cpu);
        for metric in cpu.flat_map(MetricFamily::mut_metric) {
            let mut seconds = Counter::default();
            seconds.set_value(cpu_time().as_secs_f64());
            metric.set_counter(seconds);
        }
        families
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::cpu_time;
    use crate::metrics::fixtures::Scrape;
    use crate::metrics::registry;

    #[test]
    fn cpu_time_has_fractions_of_a_second() {
        let before = cpu_time().as_secs_f64();
        let scraped = Scrape::of(&registry().unwrap()).sum("process_cpu_seconds_total", "");
        assert!((before..=cpu_time().as_secs_f64()).contains(&scraped));
    }
}
