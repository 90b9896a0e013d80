//! Takes the profiler's batches, and makes one profile of each interval.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::{self as profile, Batch, Event, Merger};
use prometheus::Registry;
use tokio::sync::mpsc;
use tokio::time::{self, Instant, MissedTickBehavior};
use tracing::warn;

use super::census;
use super::engine::{Engine, Running};
use super::feed::{self, Feed};
use super::heap_targets::HeapTargets;
use super::labeller::Labeller;
use super::reload::Reloader;
use super::usage::Usage;
use crate::budget::{Detail, MemoryMonitor};
use crate::config::{Config, Mode};
use crate::output::accounts::{Account, Accounts, Loss};
use crate::output::export::Exporter;
use crate::output::label::Policy;

pub type Deliver = Box<dyn FnMut(Batch) + Send>;

/// How often to check whether the rules still drop the processes that the sampler skips, since
/// their pods may have changed.
const REVIEW: Duration = Duration::from_secs(2);

const PAGE: &str = "page";

pub struct Collector {
    labeller: Labeller,
    batches: mpsc::Receiver<Batch>,
    feed: Arc<Feed>,
    monitor: Arc<MemoryMonitor>,
    usage: Usage,
    accounts: Accounts,
    exporter: Exporter,
    /// The account of a daemon that has no other destination.
    page: Option<Account>,
    /// In the order in which each round's batches come.
    mergers: Vec<(Event, Merger)>,
    profile_bytes: u64,
    history_bytes: u64,
}

impl Collector {
    /// Also returns the function through which the profiler hands over its batches.
    pub fn new(
        config: &Config,
        labeller: Labeller,
        feed: Arc<Feed>,
        monitor: Arc<MemoryMonitor>,
        registry: &Registry,
    ) -> anyhow::Result<(Self, Deliver)> {
        let accounts = Accounts::new(registry)?;
        let exporter = Exporter::start(config, &accounts, registry)?;
        let profile_bytes = config.profile_bytes(Mode::Daemon);
        let merger = |event: Event| (event.clone(), Merger::new(event, profile_bytes));
        let (sender, batches) = mpsc::channel(feed::BACKLOG * config.events.len());
        let collector = Self {
            labeller,
            batches,
            feed,
            monitor: monitor.clone(),
            usage: Usage::new(registry, config.limits.services())?,
            accounts: accounts.clone(),
            page: (!exporter.has_destinations()).then(|| accounts.open(PAGE)),
            exporter,
            mergers: config.events().into_iter().map(merger).collect(),
            profile_bytes,
            history_bytes: config.history_bytes(),
        };
        let events = config.events.len();
        let deliver = move |batch: Batch| {
            accounts.enter(&batch);
            let samples = profile::count(&batch.samples);
            let is_behind = sender.max_capacity() - sender.capacity() >= 2 * events;
            if is_behind && monitor.is_nearly_spent() || sender.try_send(batch).is_err() {
                accounts.lose(Loss::Backlog, samples);
            }
        };
        Ok((collector, Box::new(deliver)))
    }

    /// Collects until `stop`, or fails if the profiler ends by itself.
    pub async fn run(
        &mut self,
        running: &Running,
        interval: Duration,
        reloader: &mut Reloader,
        heap_targets: &Arc<HeapTargets>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        // Nodes that start together must not push together.
        let first = Instant::now() + interval.mul_f64(fastrand::f64());
        let mut ticks = time::interval_at(first, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut stop = std::pin::pin!(stop);
        let mut last_round = None;
        let mut reviews = time::interval(REVIEW);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let engine = &*running.engine;
        let has_heap = self.mergers.iter().any(|(event, _)| event.is_heap());
        let mut census = if has_heap { census::start()? } else { mpsc::channel(1).1 };
        loop {
            tokio::select! {
                () = &mut stop => return Ok(()),
                _ = ticks.tick() => {
                    last_round.get_or_insert(engine.cut());
                }
                _ = reviews.tick(), if self.labeller.ignores_any() => self.labeller.review(engine),
                Some(residents) = census.recv() => {
                    heap_targets.set_candidates(self.labeller.candidates(&residents), &running.engine);
                }
                Some(config) = reloader.next() => match self.reconfigure(&config, engine).await {
                    Ok(()) => reloader.applied(config),
                    Err(error) => reloader.postpone(config, &error),
                },
                batch = self.batches.recv() => {
                    let Some(batch) = batch else {
                        anyhow::bail!("the profiler has stopped; see the log for the cause");
                    };
                    let ends_round = self.mergers.last().is_some_and(|last| last.0 == batch.event);
                    let ends_interval =
                        last_round.take_if(|last| ends_round && batch.round >= *last).is_some();
                    let stopped = tokio::select! {
                        () = self.labeller.prepare(&batch) => false,
                        () = &mut stop => true,
                    };
                    self.accept(batch, engine);
                    if stopped {
                        return Ok(());
                    }
                    // A profile that is half full leaves early, so that the next round finds room.
                    let is_half_full = |merger: &Merger| merger.bytes() > merger.max_bytes / 2;
                    if ends_interval || (ends_round && self.mergers.iter().any(|it| is_half_full(&it.1))) {
                        self.end_interval().await;
                    }
                }
            }
        }
    }

    /// Waits up to `patience` for the last samples, and as long again for their delivery.
    pub async fn finish(mut self, running: Running, patience: Duration) {
        let engine = running.engine.clone();
        drop(running);
        let last_call = Instant::now() + patience / 2;
        let drained = async {
            while let Some(batch) = self.batches.recv().await {
                // A pod that is still unknown by then goes by its container's ID.
                let _ = time::timeout_at(last_call, self.labeller.prepare(&batch)).await;
                self.accept(batch, &*engine);
            }
        };
        if time::timeout(patience, drained).await.is_err() {
            warn!("stopping without the last samples, which were not named in time");
        }
        self.end_interval().await;
        self.exporter.flush(patience).await;
    }

    /// Changes nothing if it fails.
    async fn reconfigure(&mut self, config: &Config, engine: &dyn Engine) -> anyhow::Result<()> {
        if let Some(plan) = self.exporter.plan(config)? {
            self.end_interval().await;
            if let Some(page) = self.page.take() {
                page.close();
            }
            self.exporter.follow(plan, config.shutdown_timeout.0);
            self.page = (!self.exporter.has_destinations()).then(|| self.accounts.open(PAGE));
        }
        self.labeller.set_policy(Policy::new(config), engine);
        Ok(())
    }

    fn accept(&mut self, mut batch: Batch, engine: &dyn Engine) {
        let dropped = self.labeller.label(&mut batch, engine);
        self.accounts.lose(Loss::Relabel, dropped);
        let batch = Arc::new(batch);
        self.usage.add(&batch, Instant::now().into_std());
        self.feed.history().set_limit(self.monitor.allowance(Detail::History, self.history_bytes));
        self.feed.publish(batch.clone());
        match &self.page {
            Some(page) => {
                let samples = profile::count(&batch.samples);
                self.accounts.hand_over(samples);
                page.export(samples);
            }
            None => {
                for (_, merger) in
                    self.mergers.iter_mut().filter(|(event, _)| *event == batch.event)
                {
                    self.accounts.lose(Loss::ProfileFull, merger.add(&batch));
                }
            }
        }
    }

    async fn end_interval(&mut self) {
        for (event, merger) in &mut self.mergers {
            let profile =
                mem::replace(merger, Merger::new(event.clone(), self.profile_bytes)).finish();
            if !profile.samples.is_empty() {
                self.exporter.export(profile).await;
            }
        }
        if self.monitor.sheds(Detail::Queue) {
            self.exporter.shed();
        }
    }
}
