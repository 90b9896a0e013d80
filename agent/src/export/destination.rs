//! The exporter's end of a courier.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{self, JoinHandle};
use tokio::time::timeout;
use tracing::{error, warn};

use super::backoff::Backoff;
use super::courier::{Courier, Order, Sink};
use super::parcel::Parcel;
use super::queue::Queue;
use super::report::Metrics;
use crate::config::Patience;
use crate::metrics::{Account, Loss};

/// Shares nothing with the others. Once it is dropped, its task delivers what is left and ends.
pub struct Destination<S> {
    pub account: Account,
    inbox: UnboundedSender<Order<S>>,
    task: JoinHandle<()>,
}

impl<S: Sink> Destination<S> {
    pub fn start(
        sink: S,
        patience: Patience,
        usual_bytes: u64,
        account: Account,
        metrics: &Metrics,
    ) -> Self {
        let courier = Courier::new(
            sink,
            Queue::new(patience.queue_bytes.unwrap_or(usual_bytes), account.clone()),
            usual_bytes,
            Backoff::new(patience, fastrand::Rng::new()),
            metrics.report(account.destination()),
        );
        let (inbox, orders) = mpsc::unbounded_channel();
        Self { account, inbox, task: task::spawn(courier.run(orders)) }
    }

    pub fn deliver(&self, parcels: &[Arc<Parcel>]) {
        if self.inbox.send(Order::Deliver(parcels.to_vec())).is_err() {
            let samples = parcels.iter().map(|parcel| parcel.samples).sum();
            self.account.lose(Loss::Backlog, samples);
        }
    }

    pub fn shed(&self) {
        // A courier that has ended holds nothing.
        let _ = self.inbox.send(Order::Shed);
    }

    pub fn redirect(&self, sink: S, patience: Patience) {
        if self.inbox.send(Order::Redirect(sink, patience)).is_err() {
            error!(
                destination = self.account.destination(),
                "delivery has failed for good; restart Cairn"
            );
        }
    }

    pub async fn close(mut self, grace: Duration) {
        drop(self.inbox);
        if timeout(grace, &mut self.task).await.is_err() {
            self.task.abort();
            let (destination, samples) = (self.account.destination(), self.account.queued());
            warn!(destination, samples, "stopping with samples undelivered");
        }
    }
}
