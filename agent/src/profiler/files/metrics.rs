use prometheus::core::Collector;
use prometheus::{Counter, IntCounterVec, IntGauge, Opts, Registry};

#[derive(Clone)]
pub struct Metrics {
    pub open_files: IntGauge,
    pub finds: IntCounterVec,
    pub failures: IntCounterVec,
    pub abandoned: IntCounterVec,
    pub restarts: IntCounterVec,
    pub stuck_workers: IntGauge,
    pub worker_cpu: Counter,
    pub worker_memory: IntGauge,
    pub name_cache_bytes: IntGauge,
    pub downloads: IntCounterVec,
    pub download_cache_bytes: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self {
            open_files: IntGauge::new("cairn_files_open", "Workloads' files that are held open.")?,
            finds: counters(
                "cairn_file_finds_total",
                "Searches for the file behind a mapping, by where it was found or why it was not.",
                "outcome",
                "mapping path executable open vdso missing mismatch limit",
            )?,
            failures: counters(
                "cairn_file_failures_total",
                "Times that a file lost some or all of its detail.",
                "reason",
                "changed unreadable damaged crashed killed deadline protocol hung no_worker",
            )?,
            abandoned: counters(
                "cairn_file_requests_abandoned_total",
                "Requests about files that met a full queue or waited too long.",
                "request",
                "find rows names",
            )?,
            restarts: counters(
                "cairn_worker_restarts_total",
                "Worker processes that failed and were given up.",
                "reason",
                "crashed killed deadline protocol",
            )?,
            stuck_workers: IntGauge::new(
                "cairn_workers_stuck",
                "Worker processes that were killed and still wait for a hung file system.",
            )?,
            worker_cpu: Counter::new(
                "cairn_worker_cpu_seconds_total",
                "CPU time of the worker processes.",
            )?,
            worker_memory: IntGauge::new(
                "cairn_worker_resident_memory_bytes",
                "Resident memory of the worker processes, with the pages of files that they map.",
            )?,
            name_cache_bytes: IntGauge::new(
                "cairn_name_cache_bytes",
                "Memory that holds the names of sampled addresses.",
            )?,
            downloads: counters(
                "cairn_debuginfod_requests_total",
                "Debug files asked of debuginfod servers.",
                "outcome",
                "downloaded not_found too_large failed rejected queue_full",
            )?,
            download_cache_bytes: IntGauge::new(
                "cairn_debuginfod_cache_bytes",
                "Disk space that holds downloaded debug files.",
            )?,
        })
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let all = self.clone();
        let collectors: [Box<dyn Collector>; _] = [
            Box::new(all.open_files),
            Box::new(all.finds),
            Box::new(all.failures),
            Box::new(all.abandoned),
            Box::new(all.restarts),
            Box::new(all.stuck_workers),
            Box::new(all.worker_cpu),
            Box::new(all.worker_memory),
            Box::new(all.name_cache_bytes),
            Box::new(all.downloads),
            Box::new(all.download_cache_bytes),
        ];
        collectors.into_iter().try_for_each(|c| registry.register(c))
    }
}

pub fn count(counters: &IntCounterVec, label: &str) {
    counters.with_label_values(&[label]).inc();
}

/// Every series starts at zero, so that its first increase shows in a rate.
fn counters(
    name: &str,
    help: &str,
    label: &str,
    values: &str,
) -> prometheus::Result<IntCounterVec> {
    let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
    for value in values.split(' ') {
        counters.get_metric_with_label_values(&[value])?;
    }
    Ok(counters)
}
