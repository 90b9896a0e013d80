//! Keeps every online CPU tracked and sampled.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::mailbox::{Mailbox, Wakeup};
use crate::profiler::kernel::{CpuEvents, Hotplug, StartError, during};
use crate::profiler::stats::Stats;
use crate::profiler::track::Tracker;

pub struct Cpus {
    events: CpuEvents,
    hotplug: Hotplug,
    /// The tracked CPUs, each with its counters while sampling is on.
    open: BTreeMap<u32, Option<Vec<OwnedFd>>>,
    sampling: bool,
    /// Whether every online CPU is sampled.
    pub complete: Arc<AtomicBool>,
    stats: Arc<Stats>,
}

impl Cpus {
    pub fn new(
        events: CpuEvents,
        mailbox: &Mailbox,
        stats: Arc<Stats>,
    ) -> Result<Self, StartError> {
        let hotplug = Hotplug::listen()?;
        mailbox
            .watch(&hotplug, Wakeup::Hotplug)
            .map_err(during("listen for CPUs that come online"))?;
        Ok(Self {
            events,
            hotplug,
            open: BTreeMap::new(),
            sampling: false,
            complete: Arc::default(),
            stats,
        })
    }

    /// Takes effect for new counters at the next [`Self::open_missing`].
    pub fn set_sampling(&mut self, sampling: bool) {
        self.sampling = sampling;
        if !sampling {
            self.open.values_mut().for_each(|counter| *counter = None);
            self.complete.store(false, Ordering::Relaxed);
        }
    }

    /// Whether an online CPU could not be opened.
    pub fn lacks_one(&self) -> bool {
        self.sampling && !self.complete.load(Ordering::Relaxed)
    }

    /// Closes the events of the CPUs that have gone or come, and returns whether there were any.
    pub fn close_changed(&mut self, tracker: &mut Tracker) -> bool {
        let changed: BTreeSet<u32> =
            self.hotplug.changed().unwrap_or_else(|| self.open.keys().copied().collect());
        for cpu in &changed {
            self.open.remove(cpu);
            tracker.remove_cpu(*cpu);
        }
        !changed.is_empty()
    }

    pub fn open_missing(
        &mut self,
        tracker: &mut Tracker,
        mailbox: &Mailbox,
    ) -> Result<(), StartError> {
        let result = self.events.online().and_then(|online| {
            // A CPU that fails must not keep the others from being tried.
            let results: Vec<_> =
                online.into_iter().map(|cpu| self.open_cpu(cpu, tracker, mailbox)).collect();
            results.into_iter().collect::<Result<(), _>>()
        });
        self.complete.store(self.sampling && result.is_ok(), Ordering::Relaxed);
        self.stats.cpus.set(self.open.values().flatten().count() as i64);
        result
    }

    fn open_cpu(
        &mut self,
        cpu: u32,
        tracker: &mut Tracker,
        mailbox: &Mailbox,
    ) -> Result<(), StartError> {
        if !self.open.contains_key(&cpu) {
            let ring = self.events.track(cpu)?;
            mailbox.watch(&ring, Wakeup::Rings).map_err(during("wait for a perf ring"))?;
            tracker.add_cpu(cpu, ring);
        }
        let counter = self.open.entry(cpu).or_default();
        if self.sampling && counter.is_none() {
            *counter = Some(self.events.sample(cpu)?);
        }
        Ok(())
    }
}

impl Drop for Cpus {
    fn drop(&mut self) {
        self.set_sampling(false);
    }
}
