//! Delivers each interval's profile to every destination, each at its own pace.

mod backoff;
mod destination;
mod directory;
mod http;
mod otlp;
mod outcome;
mod payload;
mod piece;
mod pyroscope;
mod queue;
mod report;
mod sender;
mod series;
mod servers;
mod settlement;
#[cfg(test)]
mod tests;

use std::time::Duration;

use cairn_profile::{self as profile, Profile};
use prometheus::Registry;
use tokio::task::{self, JoinSet};
use tracing::info;

use crate::budget::Part;
use crate::config::{Config, DIRECTORY_DESTINATION, Endpoint, Mode, RetryPolicy};
use crate::output::accounts::Accounts;
use destination::{Destination, Provisions};
use directory::Directory;
use otlp::Otlp;
pub use outcome::Outcome;
use outcome::Sent;
use piece::Bounds;
use pyroscope::Pyroscope;
use report::Metrics;
use servers::{Change, Servers};

pub struct Exporter {
    pyroscope: Servers<Pyroscope>,
    otlp: Servers<Otlp>,
    directory: Option<Destination<Directory>>,
    /// Destinations that get nothing new, and deliver what they have.
    leaving: JoinSet<()>,
    provisions: Provisions,
    bounds: Bounds,
}

/// A change of servers that can no longer fail.
pub struct Plan(Change<Pyroscope>, Change<Otlp>);

impl Exporter {
    /// Starts a task for each destination in the configuration.
    pub fn start(
        config: &Config,
        accounts: &Accounts,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let mut exporter = Self {
            pyroscope: Servers::new(),
            otlp: Servers::new(),
            directory: None,
            leaving: JoinSet::new(),
            provisions: Provisions {
                accounts: accounts.clone(),
                metrics: Metrics::new(registry)?,
                queue_bytes: config.budget(Mode::Daemon).share(Part::Queue),
            },
            bounds: Bounds {
                sample_labels: config.context.series_labels(),
                trace_ids: config.context.push_trace_ids,
                ..Bounds::PYROSCOPE
            },
        };
        if let Some(plan) = exporter.plan(config)? {
            exporter.follow(plan, Duration::ZERO);
        }
        if let Some(path) = &config.output_dir {
            exporter.directory = Some(Destination::start(
                DIRECTORY_DESTINATION,
                Directory::open(path, config.output_dir_size.0)?,
                RetryPolicy::default(),
                &exporter.provisions,
            ));
            info!("writing profiles to {}", path.display());
        }
        Ok(exporter)
    }

    /// `None` if the configuration's servers are those in use.
    pub fn plan(&self, config: &Config) -> anyhow::Result<Option<Plan>> {
        let plan = Plan(self.pyroscope.plan(&config.pyroscope)?, self.otlp.plan(&config.otlp)?);
        Ok((!plan.0.is_empty() || !plan.1.is_empty()).then_some(plan))
    }

    /// A server that is removed has `grace` to empty its queue.
    pub fn follow(&mut self, Plan(pyroscope, otlp): Plan, grace: Duration) {
        while self.leaving.try_join_next().is_some() {}
        // A name may pass from one list to the other.
        self.pyroscope.remove(&pyroscope, &self.provisions, grace, &mut self.leaving);
        self.otlp.remove(&otlp, &self.provisions, grace, &mut self.leaving);
        self.pyroscope.add(pyroscope, &self.provisions);
        self.otlp.add(otlp, &self.provisions);
    }

    pub fn has_destinations(&self) -> bool {
        self.needs_pprof() || !self.otlp.is_empty()
    }

    fn needs_pprof(&self) -> bool {
        !self.pyroscope.is_empty() || self.directory.is_some()
    }

    /// Encodes a profile whose samples the accounts hold as queued. Waits for no destination.
    pub async fn export(&self, profile: Profile) {
        let samples = profile::count(&profile.samples);
        let (bounds, needs_pprof, needs_otlp) =
            (self.bounds, self.needs_pprof(), !self.otlp.is_empty());
        let packed = task::spawn_blocking(move || {
            let exports = needs_otlp.then(|| otlp::pack(&profile, bounds.sample_labels));
            let pieces = needs_pprof.then(|| piece::pack(profile, bounds));
            (exports.unwrap_or_default(), pieces.unwrap_or_default())
        });
        // It fails only when the runtime is shutting down.
        let Ok((exports, pieces)) = packed.await else { return };
        self.provisions.accounts.hand_over(samples);
        self.pyroscope.destinations().for_each(|it| it.deliver(&pieces));
        self.otlp.destinations().for_each(|it| it.deliver(&exports));
        self.directory.iter().for_each(|it| it.deliver(&pieces));
    }

    /// Has each destination drop the oldest of what it has queued.
    pub fn shed(&self) {
        self.pyroscope.destinations().for_each(Destination::shed);
        self.otlp.destinations().for_each(Destination::shed);
        self.directory.iter().for_each(Destination::shed);
    }

    /// Gives the destinations this long, side by side, to accept what is queued.
    pub async fn flush(mut self, grace: Duration) {
        self.pyroscope.close(grace, &mut self.leaving);
        self.otlp.close(grace, &mut self.leaving);
        if let Some(directory) = self.directory {
            self.leaving.spawn(directory.close(grace));
        }
        while self.leaving.join_next().await.is_some() {}
    }
}

/// Sends a request with the endpoint's credentials and no profile, so that nothing is stored.
pub async fn probe(endpoint: &Endpoint) -> Sent {
    match endpoint.protocol {
        Some(_) => otlp::probe(endpoint).await,
        None => pyroscope::probe(endpoint).await,
    }
}
