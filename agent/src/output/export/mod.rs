//! Delivers each interval's profile to every destination, each at its own pace.

mod backoff;
mod destination;
mod directory;
mod outcome;
mod pyroscope;
mod queue;
mod report;
mod request;
mod sender;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_profile::{self as profile, Profile};
use prometheus::Registry;
use tokio::task::{self, JoinSet};
use tracing::info;

use crate::budget::Part;
use crate::config::{Config, DIRECTORY_DESTINATION, Endpoint, Mode, RetryPolicy};
use crate::output::accounts::{Accounts, Loss};
use destination::Destination;
use directory::Directory;
pub use outcome::Outcome;
use pyroscope::Pyroscope;
pub use pyroscope::probe;
use report::Metrics;
use request::Bounds;

pub struct Exporter {
    /// By name.
    servers: BTreeMap<String, (Endpoint, Destination<Pyroscope>)>,
    directory: Option<Destination<Directory>>,
    /// Destinations that get nothing new, and deliver what they have.
    leaving: JoinSet<()>,
    accounts: Accounts,
    metrics: Metrics,
    /// For a destination that sets no limit of its own.
    queue_bytes: u64,
    bounds: Bounds,
}

/// A change of servers that can no longer fail.
pub struct Plan {
    removed: Vec<String>,
    added_or_changed: Vec<(Endpoint, Pyroscope)>,
}

impl Exporter {
    /// Starts a task for each destination in the configuration.
    pub fn start(
        config: &Config,
        accounts: &Accounts,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let mut exporter = Self {
            servers: BTreeMap::new(),
            directory: None,
            leaving: JoinSet::new(),
            accounts: accounts.clone(),
            metrics: Metrics::new(registry)?,
            queue_bytes: config.budget(Mode::Daemon).share(Part::Queue),
            bounds: Bounds {
                sample_labels: config.context.series_labels(),
                trace_ids: config.context.push_trace_ids,
                ..Bounds::PYROSCOPE
            },
        };
        if let Some(plan) = exporter.plan(&config.pyroscope)? {
            exporter.follow(plan, Duration::ZERO);
        }
        if let Some(path) = &config.output_dir {
            exporter.directory = Some(Destination::start(
                Directory::open(path, config.output_dir_size.0)?,
                RetryPolicy::default(),
                exporter.queue_bytes,
                accounts.open(DIRECTORY_DESTINATION),
                &exporter.metrics,
            ));
            info!("writing profiles to {}", path.display());
        }
        Ok(exporter)
    }

    /// `None` if these are the servers already.
    pub fn plan(&self, endpoints: &[Endpoint]) -> anyhow::Result<Option<Plan>> {
        let mut plan =
            Plan { removed: self.servers.keys().cloned().collect(), added_or_changed: Vec::new() };
        for endpoint in endpoints {
            let name = endpoint.name();
            plan.removed.retain(|other| *other != name);
            if self.servers.get(&name).is_none_or(|(old, _)| old != endpoint) {
                plan.added_or_changed.push((endpoint.clone(), Pyroscope::new(endpoint)?));
            }
        }
        Ok((!plan.removed.is_empty() || !plan.added_or_changed.is_empty()).then_some(plan))
    }

    /// A server that keeps its name keeps its queue. One that is removed has `grace` to empty it.
    pub fn follow(&mut self, plan: Plan, grace: Duration) {
        while self.leaving.try_join_next().is_some() {}
        for name in plan.removed {
            if let Some((_, destination)) = self.servers.remove(&name) {
                info!(destination = name, "no longer pushing profiles");
                destination.account.close();
                self.metrics.forget(&name);
                self.leaving.spawn(destination.close(grace));
            }
        }
        for (endpoint, server) in plan.added_or_changed {
            let (name, retry_policy) = (endpoint.name(), endpoint.retry_policy());
            info!(destination = name, "pushing profiles");
            let destination = match self.servers.remove(&name) {
                Some((_, destination)) => {
                    destination.redirect(server, retry_policy);
                    destination
                }
                None => Destination::start(
                    server,
                    retry_policy,
                    self.queue_bytes,
                    self.accounts.open(&name),
                    &self.metrics,
                ),
            };
            self.servers.insert(name, (endpoint, destination));
        }
    }

    pub fn has_destinations(&self) -> bool {
        !self.servers.is_empty() || self.directory.is_some()
    }

    /// Encodes a profile whose samples the accounts hold as queued. Waits for no destination.
    pub async fn export(&self, profile: Profile) {
        let samples = profile::count(&profile.samples);
        let bounds = self.bounds;
        let packed = task::spawn_blocking(move || request::pack(profile, bounds)).await;
        // It fails only when the runtime is shutting down.
        let Ok(encoded) = packed else { return };
        self.accounts.lose(Loss::Unencodable, encoded.unencodable);
        self.accounts.hand_over(samples - encoded.unencodable);
        for (_, server) in self.servers.values() {
            server.deliver(&encoded.requests);
        }
        if let Some(directory) = &self.directory {
            directory.deliver(&encoded.requests);
        }
    }

    /// Has each destination drop the oldest of what it has queued.
    pub fn shed(&self) {
        self.servers.values().for_each(|(_, server)| server.shed());
        self.directory.iter().for_each(Destination::shed);
    }

    /// Gives the destinations this long, side by side, to accept what is queued.
    pub async fn flush(mut self, grace: Duration) {
        for (_, server) in self.servers.into_values() {
            self.leaving.spawn(server.close(grace));
        }
        if let Some(directory) = self.directory {
            self.leaving.spawn(directory.close(grace));
        }
        while self.leaving.join_next().await.is_some() {}
    }
}
