use prometheus::{IntCounter, IntGauge, Registry};

use crate::metrics::register;

pub struct Metrics {
    pub connected: IntGauge,
    pub failures: IntCounter,
    pub pods: IntGauge,
    pub unresolved: IntCounter,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help)?);
        let counter = |name: &str, help: &str| register(registry, IntCounter::new(name, help)?);
        Ok(Self {
            connected: gauge(
                "cairn_kubernetes_connected",
                "1 while this node's pods are being watched.",
            )?,
            failures: counter(
                "cairn_kubernetes_failures_total",
                "Lists and watches of pods that failed.",
            )?,
            pods: gauge(
                "cairn_kubernetes_pods",
                "Pods that are known, with those that were deleted lately.",
            )?,
            unresolved: counter(
                "cairn_cgroups_unresolved_total",
                "Sampled cgroups that were not found under cgroup_root.",
            )?,
        })
    }
}
