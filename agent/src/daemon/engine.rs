//! The profiler, as the daemon sees it.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use cairn_profile::Round;
use cairn_profile::units::Pid;
use tokio::sync::oneshot;

use crate::profiler::{Mapping, Profiler};

/// The methods of [`Profiler`] that the daemon calls, so that it can be tested without root.
pub trait Engine: Send + Sync {
    fn round(&self) -> Round;
    fn cut(&self) -> Round;
    fn is_sampling(&self) -> bool;
    fn code_of(&self, pid: Pid) -> Option<Vec<Mapping>>;
    fn set_ignored(&self, key: u64, ignored: bool);
    /// Blocks. See [`crate::profiler::probes::Probes::choose`].
    fn follow_heaps(&self, all: HashSet<Pid>, asked: Vec<Pid>) -> Option<Vec<String>>;
    /// Blocks. See [`crate::profiler::probes::Probes::losses`].
    fn lost_probes(&self, pids: Vec<Pid>) -> Vec<String>;
    fn stop(&self);
}

impl Engine for Profiler {
    fn round(&self) -> Round {
        self.round()
    }

    fn cut(&self) -> Round {
        self.cut()
    }

    fn is_sampling(&self) -> bool {
        self.is_sampling()
    }

    fn code_of(&self, pid: Pid) -> Option<Vec<Mapping>> {
        self.code_of(pid)
    }

    fn set_ignored(&self, key: u64, ignored: bool) {
        self.set_ignored(key, ignored);
    }

    fn follow_heaps(&self, all: HashSet<Pid>, asked: Vec<Pid>) -> Option<Vec<String>> {
        self.probes.as_ref()?.choose(all, asked)
    }

    fn lost_probes(&self, pids: Vec<Pid>) -> Vec<String> {
        self.probes.as_ref().map(|probes| probes.losses(pids)).unwrap_or_default()
    }

    fn stop(&self) {
        self.stop();
    }
}

/// Stops the engine when it is dropped, without waiting for it.
pub struct Running {
    pub engine: Arc<dyn Engine>,
    _stop: mpsc::Sender<()>,
}

/// Starting and stopping both block, so they get a thread, which lives as long as the engine.
pub async fn start<E: Engine + 'static>(
    start: impl FnOnce() -> anyhow::Result<E> + Send + 'static,
) -> anyhow::Result<Running> {
    let (_stop, stopped) = mpsc::channel();
    let (reply, started) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        let engine = start().map(Arc::new);
        let running = engine.as_ref().ok().cloned();
        // If the daemon has stopped waiting, `stopped` is closed too.
        drop(reply.send(engine));
        if let Some(engine) = running {
            stopped.iter().for_each(drop::<()>);
            engine.stop();
        }
    })?;
    let engine = started.await.context("the profiler did not start")??;
    Ok(Running { engine, _stop })
}
