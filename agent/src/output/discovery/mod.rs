//! Finds the pod, container or systemd service that a cgroup belongs to.

mod cluster;
#[cfg(test)]
pub mod fixtures;
mod hierarchy;
mod metrics;
mod path;
mod pod;
mod pods;
mod watch;

use std::collections::HashSet;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cairn_profile::Cgroups;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout_at;
use tracing::{info, warn};

use crate::config::{Config, Enabled};
pub use cluster::probe;
pub use hierarchy::Cgroup;
use hierarchy::Hierarchies;
use metrics::Metrics;
pub use pod::{Container, Pod};
use pods::Pods;
use watch::Watch;

const REMEMBERED_CGROUPS: NonZero<usize> = NonZero::new(16_384).unwrap();
const WAITING_CGROUPS: usize = 4096;
/// How long samples wait for the walk that finds their cgroup.
const WALK_WAIT: Duration = Duration::from_secs(2);
/// After a walk the thread rests this many times as long, up to `LONGEST_REST`.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(1);
/// How long a deleted pod is kept beyond one interval.
const RETENTION: Duration = Duration::from_secs(300);

/// What is known of the place where a task runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub cgroup: Arc<Cgroup>,
    pub pod: Option<Arc<Pod>>,
    pub container: Option<Container>,
}

pub struct Discovery {
    shared: Arc<Shared>,
    new_cgroups: Sender<Cgroups>,
    /// How long a new container's samples wait for its pod. `None` outside Kubernetes.
    metadata_wait: Option<Duration>,
}

struct Shared {
    /// With the time at which each was first sampled.
    cgroups: Mutex<LruCache<Cgroups, (Arc<Cgroup>, Instant)>>,
    pods: Mutex<Pods>,
    learned: Notify,
    metrics: Metrics,
}

impl Discovery {
    pub async fn start(config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            cgroups: Mutex::new(LruCache::sparse(REMEMBERED_CGROUPS)),
            pods: Mutex::new(Pods::new(config.interval.0 + RETENTION)),
            learned: Notify::new(),
            metrics: Metrics::new(registry)?,
        });
        let hierarchies = Hierarchies::under(&config.cgroup_root);
        if hierarchies.layout().is_none() {
            warn!(
                "{} holds no cgroups, so processes go by their executables; set cgroup_root",
                config.cgroup_root.display()
            );
        }
        let (new_cgroups, reported) = mpsc::channel(WAITING_CGROUPS);
        let resolver = shared.clone();
        thread::Builder::new()
            .name("cairn-cgroups".to_owned())
            .spawn(move || resolver.resolve(hierarchies, reported))?;

        let cluster = match cluster::connect(&config.kubernetes).await {
            Err(error) if config.kubernetes.enabled == Enabled::Auto => {
                warn!("{error:#}");
                None
            }
            outcome => outcome?,
        };
        let metadata_wait = cluster.is_some().then_some(config.kubernetes.metadata_wait.0);
        if let Some((client, node)) = cluster {
            info!("watching the pods of node {node}");
            tokio::spawn(Watch::new(client, node, shared.clone()).run());
        }
        Ok(Self { shared, new_cgroups, metadata_wait })
    }

    /// Takes cgroups to look up while they still exist.
    pub fn new_cgroups(&self) -> Sender<Cgroups> {
        self.new_cgroups.clone()
    }

    /// Waits, for a bounded time, until all that can be expected is known of these cgroups.
    pub async fn settle(&self, mut wanted: HashSet<Cgroups>) {
        self.shared.change_pods(|pods| pods.expire(Instant::now()));
        for &ids in &wanted {
            if !self.shared.cgroups.lock().contains(&ids) && self.new_cgroups.try_send(ids).is_err()
            {
                self.shared.metrics.unresolved.inc();
            }
        }
        let walked = Instant::now() + WALK_WAIT;
        loop {
            let learned = self.shared.learned.notified();
            let now = Instant::now();
            let mut next = None;
            wanted.retain(|&ids| {
                let deadline = self.deadline(ids, walked).filter(|&deadline| deadline > now);
                next = next.into_iter().chain(deadline).min();
                deadline.is_some()
            });
            let Some(next) = next else { return };
            // Look again, whether something has changed or the time is up.
            let _ = timeout_at(next.into(), learned).await;
        }
    }

    pub fn place(&self, ids: Cgroups) -> Place {
        let known = self.shared.cgroups.lock().get(&ids).cloned();
        self.place_of(known.map(|(cgroup, _)| cgroup).unwrap_or_default())
    }

    pub fn place_of(&self, cgroup: Arc<Cgroup>) -> Place {
        let found =
            cgroup.owner.is_contained().then(|| self.shared.pods.lock().find(&cgroup.owner));
        let (pod, container) = found.flatten().unzip();
        Place { cgroup, pod, container: container.flatten() }
    }

    /// The time until which more information is worth waiting for.
    fn deadline(&self, ids: Cgroups, walked: Instant) -> Option<Instant> {
        let Some(seen) = self.shared.cgroups.lock().peek(&ids).map(|&(_, seen)| seen) else {
            return Some(walked);
        };
        let wait = self.metadata_wait?;
        let Place { cgroup, pod, container } = self.place(ids);
        let lacks_container = cgroup.owner.container.is_some() && container.is_none();
        (cgroup.owner.pod.is_some() && (pod.is_none() || lacks_container)).then(|| seen + wait)
    }
}

impl Shared {
    fn resolve(&self, mut hierarchies: Hierarchies, mut reported: Receiver<Cgroups>) {
        let mut wanted = Vec::new();
        while reported.blocking_recv_many(&mut wanted, WAITING_CGROUPS) > 0 {
            let began = Instant::now();
            wanted.retain(|ids| !self.cgroups.lock().contains(ids));
            hierarchies.learn(&wanted);
            for ids in wanted.drain(..) {
                self.cgroups.lock().get_or_insert(ids, || {
                    let found = hierarchies.find(ids);
                    self.metrics.unresolved.inc_by(found.is_none().into());
                    (Arc::new(found.unwrap_or_default()), began)
                });
            }
            self.learned.notify_waiters();
            thread::sleep(LONGEST_REST.min(began.elapsed() * REST_FACTOR));
        }
    }

    fn change_pods(&self, change: impl FnOnce(&mut Pods)) {
        let mut pods = self.pods.lock();
        change(&mut pods);
        self.metrics.pods.set(pods.count() as i64);
        self.learned.notify_waiters();
    }
}

/// Which kinds of cgroup hierarchy are mounted under `root`, if any.
pub fn layout(root: &Path) -> Option<&'static str> {
    Hierarchies::under(root).layout()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    Cgroup::at(&String::from_utf8_lossy(bytes));
}
