//! Decides when to look at a process for what it publishes. Nothing here blocks.
//!
//! A tracer may be loaded, or describe its process, at any time and with no event that says so. So
//! a process that goes on being sampled is looked at again, less and less often.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use cairn_profile::units::{Pid, Timestamp};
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
    looked_at: Option<Timestamp>,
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

    /// Orders the looks that are due. Returns the time until the next pause ends, of those that are
    /// shorter than `tick`, and so cannot wait for one.
    pub fn advance(&mut self, now: Timestamp, tick: Duration) -> Option<Duration> {
        let pauses = self.known.values_mut().filter_map(|schedule| {
            schedule.follow(&self.orders, now);
            schedule.pause_left(now).filter(|_| schedule.pause < tick)
        });
        pauses.min()
    }
}

impl Schedule {
    fn pause_left(&self, now: Timestamp) -> Option<Duration> {
        self.pause.checked_sub(now.since(self.looked_at?)).filter(|left| !left.is_zero())
    }

    fn follow(&mut self, orders: &SyncSender<Order>, now: Timestamp) {
        let is_due = self.is_wanted && self.pause_left(now).is_none();
        if is_due && orders.try_send(Order::Examine(self.process)).is_ok() {
            (self.looked_at, self.is_wanted) = (Some(now), false);
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(200);
    const PROCESS: ProcessId = ProcessId { pid: Pid(7), born: Timestamp(1) };

    /// The milliseconds at which the process is looked at in its first second, by an engine that
    /// sleeps for as long as it may, and how often that engine wakes.
    fn looks(is_sampled: impl Fn(u128) -> bool) -> (Vec<u128>, usize) {
        let (orders, inbox) = mpsc::sync_channel(MAX_ORDERS);
        let mut processes = PublishingProcesses { orders, known: HashMap::default() };
        let (mut age, mut looks, mut turns) = (Duration::ZERO, Vec::new(), 0);
        while age < Duration::from_secs(1) {
            if is_sampled(age.as_millis()) {
                processes.sampled(PROCESS);
            }
            let sleep = processes.advance(Timestamp(age.as_nanos() as u64), TICK);
            looks.extend(inbox.try_iter().map(|_| age.as_millis()));
            (age, turns) = (age + sleep.unwrap_or(TICK), turns + 1);
        }
        (looks, turns)
    }

    #[test]
    fn short_pauses_do_not_wait_for_a_tick_and_long_ones_do() {
        assert_eq!(looks(|_| true).0, [0, 20, 60, 140, 300, 700]);
    }

    #[test]
    fn a_process_that_is_sampled_once_costs_one_look_and_one_more_turn() {
        assert_eq!(looks(|age| age == 0), (vec![0], 1 + looks(|_| false).1));
    }
}
