//! The metrics that `cairn run` and `cairn record` have in common.

#[cfg(test)]
pub mod fixtures;

mod log;
mod process;

use prometheus::core::Collector;
use prometheus::{IntGauge, Opts, Registry, TextEncoder};

/// A registry that describes the agent's own build and process.
pub fn registry() -> prometheus::Result<Registry> {
    let registry = Registry::new();
    registry.register(Box::new(process::OwnProcess::new()))?;
    registry.register(Box::new(log::DroppedLines::new()?))?;
    let build = Opts::new("cairn_build_info", "Always 1, labelled with the version.")
        .const_label("version", env!("CARGO_PKG_VERSION"));
    register(&registry, IntGauge::with_opts(build)?)?.set(1);
    Ok(registry)
}

pub fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

/// The Prometheus text format.
pub fn render(registry: &Registry) -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&registry.gather())
}
