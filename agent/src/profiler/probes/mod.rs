//! Keeps probes in the targets' processes, and in no others.
//!
//! The same thread finds their interpreters before any sample has, since a crash is a process's only
//! sample and a probe's counts are to be exact.

mod cost;
mod places;
mod prober;
mod target;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use cairn_profile::Round;
use cairn_profile::units::Pid;
use parking_lot::Mutex;

pub use prober::{Prober, Tools};

const MAX_ORDERS: usize = 256;
/// How long anyone waits for the prober, which may be waiting for a hung file system.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The share of a process's CPU time above which it loses its probes.
    pub max_overhead: Option<f64>,
    /// Whether `heap` follows only the processes given to [`Probes::choose`], and not all targets.
    pub heap_is_chosen: bool,
}

/// The heaps that have lost their probes, each with the round in which it did.
pub type Detached = Arc<Mutex<Vec<(u64, Round)>>>;

enum Order {
    /// These are new, or have new code.
    Changed(Vec<Pid>),
    Examine(Pid, Sender<()>),
    /// The answer says why each of `asked` has no probes in its allocator.
    Choose {
        all: HashSet<Pid>,
        asked: Vec<Pid>,
        answer: Sender<Vec<String>>,
    },
    Explain(Vec<Pid>, Sender<Vec<String>>),
    /// The answer says why each event that has failed in all targets has.
    Stop(Sender<Vec<String>>),
}

/// A handle to the prober's thread.
#[derive(Clone)]
pub struct Probes(SyncSender<Order>);

/// The other end, until the prober starts.
pub struct Orders(mpsc::Receiver<Order>);

impl Probes {
    pub fn channel() -> (Self, Orders) {
        let (sender, receiver) = mpsc::sync_channel(MAX_ORDERS);
        (Self(sender), Orders(receiver))
    }

    /// Takes the processes that are new or have new code, unless the prober is far behind.
    pub fn report(&self, changed: &mut HashSet<Pid>) {
        if !changed.is_empty()
            && self.0.try_send(Order::Changed(changed.iter().copied().collect())).is_ok()
        {
            changed.clear();
        }
    }

    /// Returns once the process has its probes, or false if the prober has stopped.
    pub fn examine(&self, pid: Pid) -> bool {
        self.ask(|answer| Order::Examine(pid, answer)).is_some()
    }

    /// Follows the heaps of `all`, and no others. Those that are `asked` for get another chance if
    /// they were too costly. Returns why each of these has no probes, or `None` without an answer.
    pub fn choose(&self, all: HashSet<Pid>, asked: Vec<Pid>) -> Option<Vec<String>> {
        self.ask(|answer| Order::Choose { all, asked, answer })
    }

    /// Why each of these processes that has lost its probes has.
    pub fn losses(&self, pids: Vec<Pid>) -> Vec<String> {
        self.ask(|answer| Order::Explain(pids, answer)).unwrap_or_default()
    }

    /// Takes all probes out. Returns why each event that has failed in all targets has.
    pub fn stop(&self) -> Vec<String> {
        self.ask(Order::Stop).unwrap_or_default()
    }

    fn ask<T>(&self, order: impl FnOnce(Sender<T>) -> Order) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.0.try_send(order(answer)).ok()?;
        answered.recv_timeout(PATIENCE).ok()
    }
}
