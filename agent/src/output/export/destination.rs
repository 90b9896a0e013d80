//! The exporter's handle on the task that sends to one destination.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{self, JoinHandle};
use tokio::time::timeout;
use tracing::{error, warn};

use super::backoff::Backoff;
use super::payload::{self, Encoded};
use super::queue::Queue;
use super::report::Metrics;
use super::sender::{Order, Sender, Sink};
use crate::config::RetryPolicy;
use crate::output::accounts::{Account, Accounts, Loss};

/// What each destination is started with.
pub struct Provisions {
    pub accounts: Accounts,
    pub metrics: Metrics,
    /// For a destination that sets no limit of its own.
    pub queue_bytes: u64,
}

/// Shares nothing with the others. Once it is dropped, its task delivers what is left and ends.
pub struct Destination<S: Sink> {
    pub account: Account,
    inbox: UnboundedSender<Order<S>>,
    task: JoinHandle<()>,
}

impl<S: Sink> Destination<S> {
    pub fn start(name: &str, sink: S, retry_policy: RetryPolicy, provisions: &Provisions) -> Self {
        let (account, usual_bytes) = (provisions.accounts.open(name), provisions.queue_bytes);
        let sender = Sender::new(
            sink,
            Queue::new(retry_policy.queue_bytes.unwrap_or(usual_bytes), account.clone()),
            usual_bytes,
            Backoff::new(retry_policy, fastrand::Rng::new()),
            provisions.metrics.report(name),
        );
        let (inbox, orders) = mpsc::unbounded_channel();
        Self { account, inbox, task: task::spawn(sender.run(orders)) }
    }

    pub fn deliver(&self, Encoded { payloads, unencodable }: &Encoded<S::Payload>) {
        self.account.lose(Loss::Unencodable, *unencodable);
        if self.inbox.send(Order::Deliver(payloads.clone())).is_err() {
            self.account.lose(Loss::Backlog, payload::samples(payloads));
        }
    }

    pub fn shed(&self) {
        // A sender that has ended holds nothing.
        let _ = self.inbox.send(Order::Shed);
    }

    pub fn redirect(&self, sink: S, retry_policy: RetryPolicy) {
        if self.inbox.send(Order::Redirect(sink, retry_policy)).is_err() {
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
