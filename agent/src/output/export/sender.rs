//! The task that sends one destination's requests, and retries them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::backoff::Backoff;
use super::outcome::Sent;
use super::payload::{Payload, Request};
use super::queue::{Queue, Slot};
use super::report::Report;
use super::settlement::Settlement;
use crate::budget::REMNANT;
use crate::config::RetryPolicy;

/// Half of what Pyroscope allows a tenant by default, before compression.
const BYTES_PER_SECOND: f64 = (2 << 20) as f64;
/// A quarter of Pyroscope's burst, which all of a request's profiles meet at once. Only a payload
/// that travels alone may be larger.
const REQUEST_BYTES: usize = 512 << 10;

/// A place that takes requests.
pub trait Sink: Send + Sync + 'static {
    type Payload: Payload;

    /// How many requests may be on their way at once, while all goes well.
    const WIDTH: usize;
    const PAYLOADS_IN_A_REQUEST: usize = 1;
    const IS_RATE_LIMITED: bool;

    fn send(self: Arc<Self>, request: Request<Self::Payload>) -> impl Future<Output = Sent> + Send;
}

pub enum Order<S: Sink> {
    Deliver(Vec<Arc<S::Payload>>),
    /// What is queued goes to the new sink too.
    Redirect(S, RetryPolicy),
    /// The agent is at its memory budget.
    Shed,
}

pub struct Sender<S: Sink> {
    sink: Arc<S>,
    queue: Queue<S::Payload>,
    /// The queue's limit where the sink sets none.
    usual_bytes: u64,
    backoff: Backoff,
    report: Report,
    sending: JoinSet<(Slot, Request<S::Payload>, Sent)>,
    /// How many requests may be in flight: one until a request is accepted, and again after a
    /// failure.
    width: usize,
    /// No request starts before this time, because of the rate limit or the server's `Retry-After`.
    allowed: Instant,
    backoff_end: Instant,
}

impl<S: Sink> Sender<S> {
    pub fn new(
        sink: S,
        queue: Queue<S::Payload>,
        usual_bytes: u64,
        backoff: Backoff,
        report: Report,
    ) -> Self {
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
                    Some(Order::Deliver(payloads)) => self.enqueue(payloads),
                    Some(Order::Redirect(sink, retry_policy)) => self.redirect(sink, retry_policy),
                    Some(Order::Shed) => is_shedding = true,
                    None => {
                        open = false;
                        self.hurry();
                    }
                },
                Some(joined) = self.sending.join_next() => match joined {
                    Ok((slot, request, sent)) => self.settle(slot, request, &sent),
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

    fn enqueue(&mut self, payloads: Vec<Arc<S::Payload>>) {
        let (mut request, mut bytes) = (Vec::new(), 0);
        for payload in payloads {
            bytes += payload.charged_bytes();
            if request.len() == S::PAYLOADS_IN_A_REQUEST
                || bytes > REQUEST_BYTES && !request.is_empty()
            {
                self.queue.push(std::mem::take(&mut request));
                bytes = payload.charged_bytes();
            }
            request.push(payload);
        }
        if !request.is_empty() {
            self.queue.push(request);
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
            && let Some((slot, request)) = self.queue.take()
        {
            if S::IS_RATE_LIMITED {
                let bytes: usize = request.iter().map(|payload| payload.charged_bytes()).sum();
                self.allowed =
                    Instant::now() + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
            }
            let sent = self.sink.clone().send(request.clone());
            self.sending.spawn(async move { (slot, request, sent.await) });
        }
    }

    fn settle(&mut self, slot: Slot, request: Request<S::Payload>, sent: &Sent) {
        let payloads = request.len();
        let settlement = Settlement::of(request, sent);
        let (accepted, is_retried) = (settlement.accepted_payloads, !settlement.retries.is_empty());
        self.queue.settle(slot, settlement);
        self.report.accepted(accepted);
        if accepted > 0 {
            self.backoff.reset();
            self.width = S::WIDTH;
        }
        let Err(failure) = sent else { return self.report.recovered() };
        self.report.failed(failure, payloads - accepted, is_retried);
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
