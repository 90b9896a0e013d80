//! Decides when to look at a process for what it publishes. Nothing here blocks.
//!
//! A tracer may be loaded, or describe its process, at any time and with no event that says so. So
//! a process that goes on being sampled is looked at again, less and less often.

use std::collections::BTreeSet;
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
    /// When each pause ends, so that a turn of the engine visits only those that have.
    pauses: BTreeSet<(Timestamp, Pid)>,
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
        Ok(Self::new(orders))
    }

    fn new(orders: SyncSender<Order>) -> Self {
        Self { orders, known: HashMap::default(), pauses: BTreeSet::new() }
    }

    pub fn sampled(&mut self, process: ProcessId) {
        let new = || Schedule { process, looked_at: None, pause: FIRST_PAUSE, is_wanted: false };
        let schedule = self.known.entry(process.pid).or_insert_with(new);
        if schedule.process != process {
            self.pauses.remove(&schedule.pause_end());
            *schedule = new();
        }
        if !std::mem::replace(&mut schedule.is_wanted, true) {
            self.pauses.insert(schedule.pause_end());
        }
    }

    /// A new program or library may be a tracer.
    pub fn code_changed(&mut self, pid: Pid) {
        if let Some(schedule) = self.known.get_mut(&pid) {
            self.pauses.remove(&schedule.pause_end());
            schedule.pause = FIRST_PAUSE;
            self.pauses.insert(schedule.pause_end());
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        if let Some(schedule) = self.known.remove(&pid) {
            self.pauses.remove(&schedule.pause_end());
            // The examiner also lets go of what it has not heard of for long.
            let _ = self.orders.try_send(Order::Forget(pid));
        }
    }

    /// Orders the looks that are due. Returns the time until the next pause ends, of those that are
    /// shorter than `tick`, and so cannot wait for one.
    pub fn advance(&mut self, now: Timestamp, tick: Duration) -> Option<Duration> {
        while let Some(&(end, pid)) = self.pauses.first().filter(|(end, _)| *end <= now) {
            if let Some(schedule) = self.known.get_mut(&pid).filter(|it| it.is_wanted) {
                if self.orders.try_send(Order::Examine(schedule.process)).is_err() {
                    break;
                }
                (schedule.looked_at, schedule.is_wanted) = (Some(now), false);
                schedule.pause = (2 * schedule.pause).min(LONGEST_PAUSE);
                self.pauses.insert(schedule.pause_end());
            }
            self.pauses.remove(&(end, pid));
        }
        let is_short = |pid| self.known.get(pid).is_some_and(|it| it.pause < tick);
        let mut soon = self.pauses.range((now, Pid(u32::MAX))..(now.plus(tick), Pid(0)));
        soon.find(|(_, pid)| is_short(pid)).map(|(end, _)| end.since(now))
    }
}

impl Schedule {
    fn pause_end(&self) -> (Timestamp, Pid) {
        (self.looked_at.map_or(Timestamp(0), |at| at.plus(self.pause)), self.process.pid)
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
        let mut processes = PublishingProcesses::new(orders);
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

    #[test]
    fn new_code_ends_a_long_pause_and_an_exit_leaves_none() {
        let (orders, inbox) = mpsc::sync_channel(MAX_ORDERS);
        let mut processes = PublishingProcesses::new(orders);
        let is_looked_at = |processes: &mut PublishingProcesses, seconds: u64| {
            processes.sampled(PROCESS);
            processes.advance(Timestamp(seconds * 1_000_000_000), TICK);
            inbox.try_recv().is_ok()
        };
        assert!((0..20).all(|minute| is_looked_at(&mut processes, 60 * minute)));
        assert!(!is_looked_at(&mut processes, 60 * 19 + 1));
        processes.code_changed(PROCESS.pid);
        assert!(is_looked_at(&mut processes, 60 * 19 + 2));
        assert_eq!(processes.pauses.len(), 1);
        processes.forget(PROCESS.pid);
        assert!(processes.pauses.is_empty());
    }

    #[test]
    fn a_look_that_finds_the_examiner_busy_is_ordered_later() {
        let (orders, inbox) = mpsc::sync_channel(1);
        let mut processes = PublishingProcesses::new(orders);
        (1..=3).for_each(|pid| processes.sampled(ProcessId { pid: Pid(pid), ..PROCESS }));
        let looks = [1, 2, 3, 4].map(|now| {
            processes.advance(Timestamp(now), TICK);
            let Ok(Order::Examine(process)) = inbox.try_recv() else { return None };
            Some(process.pid.0)
        });
        assert_eq!(looks, [Some(1), Some(2), Some(3), None]);
    }
}
