//! Decides when to look at a process for what it publishes. Nothing here blocks.
//!
//! A tracer may be loaded, or describe its process, at any time and with no event that says so. So
//! a process that goes on being sampled is looked at again, less and less often.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use cairn_profile::units::Pid;
use foldhash::HashMap;

use super::declaration::Declarations;
use super::examiner::{Examiner, Order};
use crate::profiler::files::Files;
use crate::profiler::kernel::PublisherMap;
use crate::profiler::runtimes::ProcessId;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_ORDERS: usize = 1024;

pub struct PublishingProcesses {
    orders: SyncSender<Order>,
    /// Living processes that have been sampled. The model's limit bounds them.
    known: HashMap<Pid, Schedule>,
}

struct Schedule {
    process: ProcessId,
    looked_at: Option<Instant>,
    pause: Duration,
    /// Whether it has been sampled since.
    is_wanted: bool,
}

impl PublishingProcesses {
    pub fn start(map: PublisherMap, files: Files, declarations: Declarations) -> io::Result<Self> {
        let (orders, inbox) = mpsc::sync_channel(MAX_ORDERS);
        let mut examiner = Examiner::new(map, files, declarations);
        let thread = std::thread::Builder::new().name("cairn-context".to_owned());
        thread.spawn(move || inbox.iter().for_each(|order| examiner.obey(order)))?;
        Ok(Self { orders, known: HashMap::default() })
    }

    pub fn sampled(&mut self, process: ProcessId) {
        let new = || Schedule { process, looked_at: None, pause: FIRST_PAUSE, is_wanted: true };
        let schedule = self.known.entry(process.pid).or_insert_with(new);
        if schedule.process != process {
            *schedule = new();
        }
        schedule.is_wanted = true;
        schedule.follow(&self.orders);
    }

    /// A new program or library may be a tracer.
    pub fn code_changed(&mut self, pid: Pid) {
        if let Some(schedule) = self.known.get_mut(&pid) {
            schedule.pause = FIRST_PAUSE;
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        if self.known.remove(&pid).is_some() {
            // The examiner also lets go of what it has not heard of for long.
            let _ = self.orders.try_send(Order::Forget(pid));
        }
    }

    pub fn maintain(&mut self) {
        self.known.values_mut().for_each(|schedule| schedule.follow(&self.orders));
    }
}

impl Schedule {
    fn follow(&mut self, orders: &SyncSender<Order>) {
        let is_due = self.is_wanted && self.looked_at.is_none_or(|it| it.elapsed() >= self.pause);
        if is_due && orders.try_send(Order::Examine(self.process)).is_ok() {
            (self.looked_at, self.is_wanted) = (Some(Instant::now()), false);
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        }
    }
}
