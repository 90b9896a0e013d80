//! The thread that follows the files of the processes that have been sampled in generated code.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::formats::Format;
use super::source::Source;
use super::{Sighting, Spot, Subject};
use crate::files::{Author, Files, Tail};
use crate::profile::Line;
use crate::stats::{Fill, JitFailure, Stats};

/// A perf map's lines are dated to within this.
const POLL: Duration = Duration::from_millis(250);
/// While no process has a file, this is soon enough to let go of those that end.
const SLOW_POLL: Duration = Duration::from_secs(2);
/// A process that has had no such sample for this long is forgotten.
const IDLE: Duration = Duration::from_secs(300);
const MAX_PROCESSES: usize = 512;

pub enum Order {
    Follow(Sighting),
    Name(Vec<Spot>, Sender<Vec<Option<Line>>>),
}

struct Followed {
    /// `None` once it has ended.
    author: Option<Author>,
    map: Source,
    dump: Option<Source>,
    seen: Instant,
    /// The rounds that have been named since its end.
    rounds_after: u32,
}

pub struct Follower {
    files: Files,
    processes: HashMap<Subject, Followed>,
    max_bytes: usize,
    /// Whether names may be asked for long after a process's end.
    keeps_the_dead: bool,
    stats: Arc<Stats>,
}

impl Follower {
    pub fn new(files: Files, max_bytes: usize, keeps_the_dead: bool, stats: Arc<Stats>) -> Self {
        Self { files, processes: HashMap::new(), max_bytes, keeps_the_dead, stats }
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        // With nothing to follow there is no opener, and nothing wakes this thread.
        while let Ok(first) = orders.recv() {
            let (mut tail, mut polled) = (self.files.tail(), Instant::now());
            self.obey(first, &mut tail);
            while !self.processes.is_empty() {
                let period = if self.bytes() > 0 { POLL } else { SLOW_POLL };
                match orders.recv_timeout(period.saturating_sub(polled.elapsed())) {
                    Ok(order) => self.obey(order, &mut tail),
                    Err(RecvTimeoutError::Timeout) => {
                        self.update(&mut tail, |_, process| process.bytes() > 0);
                        polled = Instant::now();
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }

    fn obey(&mut self, order: Order, tail: &mut Tail) {
        match order {
            Order::Follow(sighting) => {
                let subject = sighting.subject;
                self.follow(sighting);
                self.update(tail, |&other, _| other == subject);
            }
            Order::Name(spots, reply) => {
                self.update(tail, |_, _| true);
                // Whoever asked may have stopped waiting.
                let _ = reply.send(spots.iter().map(|spot| self.find(spot)).collect());
                self.processes.retain(|_, process| {
                    process.rounds_after += u32::from(process.author.is_none());
                    process.rounds_after < 3 || self.keeps_the_dead && process.bytes() > 0
                });
            }
        }
    }

    fn follow(&mut self, Sighting { subject, thread, jitdump }: Sighting) {
        let has_room = self.processes.len() < MAX_PROCESSES;
        let process = match self.processes.entry(subject) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if !has_room => {
                return self.stats.count_jit_failure(JitFailure::NoRoom);
            }
            Entry::Vacant(new) => {
                let Some(author) = Author::open(subject.pid, thread, subject.born) else { return };
                let path = format!("/tmp/perf-{}.map", author.own_pid).into();
                let map = Source::new(Format::PerfMap, path, subject.born);
                let (author, seen) = (Some(author), Instant::now());
                new.insert(Followed { author, map, dump: None, seen, rounds_after: 0 })
            }
        };
        process.seen = Instant::now();
        if process.dump.is_none() {
            process.dump = jitdump.map(|path| Source::new(Format::Jitdump, path, subject.born));
        }
    }

    /// Reads the files of the processes that are `wanted`, and for the last time of those that
    /// have ended.
    fn update(&mut self, tail: &mut Tail, wanted: impl Fn(&Subject, &Followed) -> bool) {
        let mut used = self.bytes();
        for (subject, process) in &mut self.processes {
            let has_ended = process.author.as_ref().is_some_and(Author::has_ended);
            let is_due = has_ended || wanted(subject, process);
            let Some(author) = process.author.as_ref().filter(|_| is_due) else { continue };
            for source in [&mut process.map].into_iter().chain(&mut process.dump) {
                used -= source.bytes();
                if let Some(failure) =
                    source.update(author, tail, self.max_bytes.saturating_sub(used))
                {
                    self.stats.count_jit_failure(failure);
                }
                used += source.bytes();
                if has_ended {
                    source.finish();
                }
            }
            process.author.take_if(|_| has_ended);
        }
        self.processes.retain(|_, process| self.keeps_the_dead || process.seen.elapsed() < IDLE);
        self.stats.fill(Fill::JitNames, used, self.max_bytes);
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
