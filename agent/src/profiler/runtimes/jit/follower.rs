//! The thread that follows the files of the processes that have been sampled in generated code.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use cairn_profile::Line;

use super::formats::Format;
use super::hotspot::{Failed, Jvm};
use super::source::Source;
use super::{Settings, Sighting, Spot, Subject};
use crate::profiler::files::{FileFollower, Files, Owner};
use crate::profiler::stats::{Fill, JitFailure, Stats};

/// A perf map's lines are dated to within this.
const POLL: Duration = Duration::from_millis(250);
/// While no process has a file, this is soon enough to let go of those that end.
const SLOW_POLL: Duration = Duration::from_secs(2);
/// A process that has had no such sample for this long is forgotten.
const IDLE: Duration = Duration::from_secs(300);
const MAX_PROCESSES: usize = 512;
/// How long a round waits for a JVM's answer, and how often it looks.
const JVM_PATIENCE: Duration = Duration::from_secs(2);
const JVM_POLL: Duration = Duration::from_millis(5);

pub enum Order {
    Follow(Sighting),
    Name(Vec<Spot>, Sender<Vec<Option<Line>>>),
}

struct Followed {
    /// `None` once it has ended.
    owner: Option<Owner>,
    map: Source,
    dump: Option<Source>,
    jvm: Option<Jvm>,
    seen: Instant,
    /// The rounds that have been named since its end.
    rounds_after: u32,
}

pub struct Follower {
    files: Files,
    processes: HashMap<Subject, Followed>,
    settings: Settings,
    stats: Arc<Stats>,
}

impl Follower {
    pub fn new(files: Files, settings: Settings, stats: Arc<Stats>) -> Self {
        Self { files, processes: HashMap::new(), settings, stats }
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        // With nothing to follow there is no opener, and nothing wakes this thread.
        while let Ok(first) = orders.recv() {
            let (mut tail, mut polled) = (self.files.tail(), Instant::now());
            self.obey(first, &mut tail);
            while !self.processes.is_empty() {
                let has_jvm = self.processes.values().any(|process| process.jvm.is_some());
                // A recording's command may end at any time, and can then be asked no more.
                let keeps_asking = has_jvm && self.settings.is_recording;
                let period = if self.bytes() > 0 || keeps_asking { POLL } else { SLOW_POLL };
                match orders.recv_timeout(period.saturating_sub(polled.elapsed())) {
                    Ok(order) => self.obey(order, &mut tail),
                    Err(RecvTimeoutError::Timeout) => {
                        if keeps_asking {
                            self.ask_jvms(&mut tail, false);
                        }
                        self.update(&mut tail, |_, it| it.bytes() > 0 || it.jvm.is_some());
                        polled = Instant::now();
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }

    fn obey(&mut self, order: Order, tail: &mut FileFollower) {
        match order {
            Order::Follow(sighting) => {
                let subject = sighting.subject;
                self.follow(sighting);
                self.update(tail, |&other, _| other == subject);
            }
            Order::Name(spots, reply) => {
                self.ask_jvms(tail, self.settings.is_recording);
                self.update(tail, |_, _| true);
                // Whoever asked may have stopped waiting.
                let _ = reply.send(spots.iter().map(|spot| self.find(spot)).collect());
                self.processes.retain(|_, process| {
                    process.rounds_after += u32::from(process.owner.is_none());
                    process.rounds_after < 3 || self.settings.is_recording && process.bytes() > 0
                });
            }
        }
    }

    fn follow(&mut self, Sighting { subject, thread, jitdump, is_jvm }: Sighting) {
        let has_room = self.processes.len() < MAX_PROCESSES;
        let process = match self.processes.entry(subject) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if !has_room => {
                return self.stats.count_jit_failure(JitFailure::NoRoom);
            }
            Entry::Vacant(new) => {
                let Some(owner) = Owner::open(subject.pid, thread, subject.born) else { return };
                let path = format!("/tmp/perf-{}.map", owner.own_pid).into();
                let map = Source::new(Format::PerfMap, path, subject.born);
                let (owner, seen) = (Some(owner), Instant::now());
                new.insert(Followed { owner, map, dump: None, jvm: None, seen, rounds_after: 0 })
            }
        };
        process.seen = Instant::now();
        process.map.is_snapshot = is_jvm;
        if is_jvm && self.settings.attaches {
            process.jvm.get_or_insert_default();
        }
        if process.dump.is_none() {
            process.dump = jitdump.map(|path| Source::new(Format::Jitdump, path, subject.born));
        }
    }

    /// Returns once they have written their maps, or have had their time.
    fn ask_jvms(&mut self, tail: &mut FileFollower, is_urgent: bool) {
        let jvms = self.processes.values_mut();
        let mut asked =
            Vec::from_iter(jvms.filter_map(|it| it.owner.as_ref().zip(it.jvm.as_mut())));
        let report = |owner: &Owner, outcome| {
            if let Err(Failed) = outcome {
                tracing::warn!("the JVM with PID {} cannot be asked for its perf map", owner.pid);
                self.stats.count_jit_failure(JitFailure::Attach);
            }
        };
        for (owner, jvm) in asked.iter_mut().filter(|(owner, _)| !owner.has_ended()) {
            report(owner, jvm.ask(owner, tail, is_urgent));
        }
        let patience = JVM_PATIENCE.min(self.files.patience() / 4);
        while !asked.is_empty() {
            asked.retain_mut(|(owner, jvm)| {
                report(owner, jvm.advance(owner, tail));
                jvm.is_awaited(patience)
            });
            std::thread::sleep(JVM_POLL * u32::from(!asked.is_empty()));
        }
    }

    /// Reads the files of the processes that are `wanted`, and for the last time of those that
    /// have ended.
    fn update(&mut self, tail: &mut FileFollower, wanted: impl Fn(&Subject, &Followed) -> bool) {
        let mut used = self.bytes();
        for (subject, process) in &mut self.processes {
            let has_ended = process.owner.as_ref().is_some_and(Owner::has_ended);
            let is_due = has_ended || wanted(subject, process);
            let Some(owner) = process.owner.as_ref().filter(|_| is_due) else { continue };
            for source in [&mut process.map].into_iter().chain(&mut process.dump) {
                used -= source.bytes();
                if let Some(failure) =
                    source.update(owner, tail, self.settings.max_bytes.saturating_sub(used))
                {
                    self.stats.count_jit_failure(failure);
                }
                used += source.bytes();
                if has_ended {
                    source.finish();
                }
            }
            process.owner.take_if(|_| has_ended);
        }
        self.processes
            .retain(|_, process| self.settings.is_recording || process.seen.elapsed() < IDLE);
        self.stats.fill(Fill::JitNames, used, self.settings.max_bytes);
        tail.tidy();
    }

    fn find(&self, spot: &Spot) -> Option<Line> {
        let process = self.processes.get(&spot.scene.subject)?;
        let mut sources = process.dump.iter().chain([&process.map]);
        sources.find_map(|source| source.find(spot.address, &spot.scene.span()))
    }

    fn bytes(&self) -> usize {
        self.processes.values().map(Followed::bytes).sum()
    }
}

impl Followed {
    fn bytes(&self) -> usize {
        self.map.bytes() + self.dump.as_ref().map_or(0, Source::bytes)
    }
}
