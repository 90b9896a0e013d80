//! The task that sends one destination's requests, and retries them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::backoff::Backoff;
use super::outcome::{Failure, Outcome};
use super::queue::{Entry, Queue};
use super::report::Report;
use super::request::Request;
use crate::budget::REMNANT;
use crate::config::RetryPolicy;

/// A place that takes requests.
pub trait Sink: Send + Sync + 'static {
    /// How many requests may be on their way at once, while all goes well.
    const WIDTH: usize;

    fn send(self: Arc<Self>, request: Arc<Request>) -> impl Future<Output = Sent> + Send;

    /// How long after this request's start the next one may start.
    fn spacing(_request: &Request) -> Duration {
        Duration::ZERO
    }
}

pub type Sent = Result<(), Failure>;

pub enum Order<S> {
    Deliver(Vec<Arc<Request>>),
    /// What is queued goes to the new sink too.
    Redirect(S, RetryPolicy),
    /// The agent is at its memory budget.
    Shed,
}

pub struct Sender<S> {
    sink: Arc<S>,
    queue: Queue,
    /// The queue's limit where the sink sets none.
    usual_bytes: u64,
    backoff: Backoff,
    report: Report,
    sending: JoinSet<(Entry, Sent)>,
    /// How many requests may be in flight: one until a request is accepted, and again after a
    /// failure.
    width: usize,
    /// No request starts before this time, because of the rate limit or the server's `Retry-After`.
    allowed: Instant,
    backoff_end: Instant,
}

impl<S: Sink> Sender<S> {
    pub fn new(sink: S, queue: Queue, usual_bytes: u64, backoff: Backoff, report: Report) -> Self {
        report.queued(queue.bytes(), queue.max_bytes);
        Self {
            sink: Arc::new(sink),
            queue,
            usual_bytes,
            backoff,
            report,
            sending: JoinSet::new(),
            width: 1,
            allowed: Instant::now(),
            backoff_end: Instant::now(),
        }
    }

    /// Returns once `inbox` is closed and nothing is left to deliver. It never waits for the sink
    /// without also reading `inbox`, so requests pile up only in the queue, which has a limit.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Order<S>>) {
        let mut open = true;
        while open || self.queue.has_waiting() || !self.sending.is_empty() {
            let can_start = self.queue.has_waiting() && self.sending.len() < self.width;
            let next_start = self.next_start();
            let mut is_shedding = false;
            tokio::select! {
                order = inbox.recv(), if open => match order {
                    Some(Order::Deliver(requests)) => {
                        requests.into_iter().for_each(|request| self.queue.push(request));
                    }
                    Some(Order::Redirect(sink, retry_policy)) => self.redirect(sink, retry_policy),
                    Some(Order::Shed) => is_shedding = true,
                    None => {
                        open = false;
                        self.hurry();
                    }
                },
                Some(joined) = self.sending.join_next() => match joined {
                    Ok((entry, sent)) => self.settle(entry, sent),
                    Err(error) => tracing::error!("a delivery did not finish: {error}"),
                },
                () = sleep_until(next_start), if can_start => {}
            }
            self.dispatch();
            if self.queue.trim(self.queue.max_bytes / if is_shedding { REMNANT } else { 1 }) {
                self.report.overflowed();
            }
            self.report.queued(self.queue.bytes(), self.queue.max_bytes);
        }
    }

    fn next_start(&self) -> Instant {
        self.allowed.max(self.backoff_end)
    }

    fn redirect(&mut self, sink: S, retry_policy: RetryPolicy) {
        self.sink = Arc::new(sink);
        self.queue.max_bytes = retry_policy.queue_bytes.unwrap_or(self.usual_bytes);
        self.backoff = Backoff::new(retry_policy, fastrand::Rng::new());
        self.allowed = Instant::now();
        self.width = 1;
        self.hurry();
    }

    fn hurry(&mut self) {
        self.backoff.reset();
        self.backoff_end = Instant::now();
    }

    fn dispatch(&mut self) {
        while self.sending.len() < self.width
            && self.next_start() <= Instant::now()
            && let Some(entry) = self.queue.take()
        {
            self.allowed = Instant::now() + S::spacing(&entry.request);
            let sent = self.sink.clone().send(entry.request.clone());
            self.sending.spawn(async move { (entry, sent.await) });
        }
    }

    fn settle(&mut self, entry: Entry, sent: Sent) {
        let Err(failure) = sent else {
            self.queue.settle(entry, Outcome::Accepted);
            self.report.accepted();
            self.backoff.reset();
            self.width = S::WIDTH;
            return;
        };
        self.queue.settle(entry, failure.outcome);
        self.report.failed(&failure);
        if !failure.outcome.is_temporary() {
            return;
        }
        let now = Instant::now();
        self.width = 1;
        if let Some(wait) = failure.retry_after {
            self.allowed = self.allowed.max(now + self.backoff.requested(wait));
        }
        // Requests that were on their way together fail together, and count as one failure.
        if self.backoff_end <= now {
            self.backoff_end = now + self.backoff.next();
        }
    }
}
