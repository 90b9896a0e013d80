//! Takes the profiler's batches into the window, on a thread that no terminal can hold up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cairn_profile::{Batch, Cgroups, Dictionary, Round};
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;

use super::Request;
use super::window::{Snapshot, Window};
use crate::config::{Config, Mode};
use crate::output::discovery::{Discovery, Place};

const WAITING_BATCHES: usize = 16;
/// How long a batch waits for the names of new containers.
const DISCOVERY_WAIT: Duration = Duration::from_millis(300);
/// As many digits of an ID as `docker ps` shows.
const SHORT_ID: usize = 12;

pub struct Feed {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

/// The side that the profiler sends batches to. The feed ends when this is dropped.
pub struct Intake {
    shared: Arc<Shared>,
    batches: Sender<Batch>,
    new_cgroups: Sender<Cgroups>,
}

#[derive(Default)]
struct Shared {
    latest: Mutex<Option<(Round, Snapshot)>>,
    /// Samples of batches that found the queue full.
    missed: AtomicU64,
}

impl Feed {
    pub fn start(
        config: &Config,
        request: &Request,
        dictionary: Dictionary,
        registry: &Registry,
    ) -> anyhow::Result<(Self, Intake)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let discovery = runtime.block_on(Discovery::start(config, registry))?;
        let window = Window::new(request.window, config.profile_bytes(Mode::Daemon), dictionary);
        let (batches, queue) = mpsc::channel(WAITING_BATCHES);
        let shared = Arc::<Shared>::default();
        let intake =
            Intake { shared: shared.clone(), batches, new_cgroups: discovery.new_cgroups() };
        let filled = shared.clone();
        let thread = thread::Builder::new().name("cairn-window".to_owned()).spawn(move || {
            runtime.block_on(filled.fill(window, queue, &discovery));
            runtime.shutdown_background();
        })?;
        Ok((Self { shared, thread }, intake))
    }

    /// The window, once it has reached this round.
    pub fn after(&self, round: Round) -> Option<Snapshot> {
        let latest = self.shared.latest.lock();
        latest.as_ref().filter(|(reached, _)| *reached >= round).map(|(_, window)| window.clone())
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// The window after the last batch. The profiler must have stopped.
    pub fn finish(self) -> Snapshot {
        // A panic aborts the process, so this cannot fail.
        let _ = self.thread.join();
        self.shared.latest.lock().take().map(|(_, window)| window).unwrap_or_default()
    }
}

impl Intake {
    pub fn new_cgroups(&self) -> Sender<Cgroups> {
        self.new_cgroups.clone()
    }

    pub fn offer(&self, batch: Batch) {
        let taken = batch.accounts.taken;
        if self.batches.try_send(batch).is_err() {
            self.shared.missed.fetch_add(taken, Ordering::Relaxed);
        }
    }
}

impl Shared {
    async fn fill(&self, mut window: Window, mut queue: Receiver<Batch>, discovery: &Discovery) {
        while let Some(batch) = queue.recv().await {
            if queue.is_empty() {
                let cgroups = batch.samples.iter().map(|sample| sample.process().cgroups);
                // A container that is still unknown goes by what is known of it.
                let _ = timeout(DISCOVERY_WAIT, discovery.settle(cgroups.collect())).await;
            }
            let missed = self.missed.swap(0, Ordering::Relaxed);
            window.add(&batch, missed, |process| container(&discovery.place(process.cgroups)));
            *self.latest.lock() = Some((batch.round, window.current.clone()));
        }
    }
}

/// The most specific name for where a process runs, such as its pod's container or its cgroup.
fn container(place: &Place) -> String {
    let owner = &place.cgroup.owner;
    if let Some(pod) = &place.pod {
        let container = place.container.iter().map(|container| container.name.as_str());
        let parts = [pod.metadata.namespace.as_str(), &pod.metadata.name];
        return Vec::from_iter(parts.into_iter().chain(container)).join("/");
    }
    let id = owner.container.as_ref().and_then(|id| id.get(..SHORT_ID));
    let path = Some(place.cgroup.path.as_str()).filter(|path| !path.is_empty());
    id.or(owner.unit.as_deref()).or(path).unwrap_or("[unknown]").to_owned()
}
