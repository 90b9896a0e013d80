//! Delivers each interval's profile to every destination, each at its own pace.

mod backoff;
mod courier;
mod directory;
mod outcome;
mod parcel;
mod pyroscope;
mod queue;
mod report;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{self, JoinHandle};
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use crate::config::{Config, DIRECTORY_DESTINATION, Patience};
use crate::metrics::{Account, Ledger, Loss};
use crate::profile::{self, Profile};
use backoff::Backoff;
use courier::{Courier, Sink};
use directory::Directory;
use parcel::{Bounds, Parcel, Shipment};
use pyroscope::Pyroscope;
use queue::Queue;
use report::Metrics;

pub struct Exporter {
    destinations: Vec<Destination>,
    ledger: Ledger,
    metrics: Metrics,
}

/// Shares nothing with the others. Once it is dropped, its task delivers what is left and ends.
struct Destination {
    inbox: UnboundedSender<Vec<Arc<Parcel>>>,
    account: Account,
    task: JoinHandle<()>,
}

impl Exporter {
    /// Starts a task for each destination in the configuration.
    pub fn start(config: &Config, ledger: &Ledger, registry: &Registry) -> anyhow::Result<Self> {
        let mut exporter = Self {
            destinations: Vec::new(),
            ledger: ledger.clone(),
            metrics: Metrics::new(registry)?,
        };
        for endpoint in &config.pyroscope {
            let server = Pyroscope::new(endpoint)?;
            exporter.add(&endpoint.name(), server, endpoint.patience());
            info!(destination = endpoint.name(), "pushing profiles");
        }
        if let Some(path) = &config.output_dir {
            let directory = Directory::open(path, config.output_dir_size.0)?;
            exporter.add(DIRECTORY_DESTINATION, directory, Patience::default());
            info!("writing profiles to {}", path.display());
        }
        Ok(exporter)
    }

    fn add(&mut self, name: &str, sink: impl Sink, patience: Patience) {
        let account = self.ledger.open(name);
        let courier = Courier::new(
            sink,
            Queue::new(patience.queue_bytes, account.clone()),
            Backoff::new(patience, fastrand::Rng::new()),
            self.metrics.report(name, patience.queue_bytes),
        );
        let (inbox, parcels) = mpsc::unbounded_channel();
        self.destinations.push(Destination {
            inbox,
            account,
            task: task::spawn(courier.run(parcels)),
        });
    }

    pub fn has_destinations(&self) -> bool {
        !self.destinations.is_empty()
    }

    /// Encodes a profile whose samples the ledger holds as queued. Waits for no destination.
    pub async fn export(&self, profile: Profile) {
        let samples = profile::count(&profile.samples);
        let packed = task::spawn_blocking(|| parcel::pack(profile, Bounds::PYROSCOPE)).await;
        let shipment = packed.unwrap_or_else(|_| Shipment {
            parcels: Vec::new(),
            unencodable: samples,
        });
        self.ledger.lose(Loss::Unencodable, shipment.unencodable);
        for Destination { inbox, account, .. } in &self.destinations {
            if inbox.send(shipment.parcels.clone()).is_err() {
                account.lose(Loss::Backlog, samples - shipment.unencodable);
            }
        }
    }

    /// Gives the destinations this long, side by side, to accept what is queued.
    pub async fn flush(self, patience: Duration) {
        let deadline = Instant::now() + patience;
        let destinations = self.destinations.into_iter();
        let closed: Vec<_> = destinations.map(|d| (d.account, d.task)).collect();
        for (account, mut task) in closed {
            if timeout_at(deadline, &mut task).await.is_err() {
                task.abort();
                let (destination, samples) = (account.destination(), account.queued());
                warn!(destination, samples, "stopping with samples undelivered");
            }
        }
    }
}
