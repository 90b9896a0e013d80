//! The thread that follows the files of the processes that have been sampled in generated code.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};

use cairn_profile::Line;
use cairn_profile::units::{Address, Tid};

use super::formats::{Format, is_jitdump};
use super::hotspot::{Failed, Jvm, is_jvm};
use super::source::Source;
use crate::profiler::files::{FileFollower, Files, Owner};
use crate::profiler::runtimes::generated::{
    Context, GeneratedCode, GeneratedFrame, ProcessId, SampledProcess,
};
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

const MAX_ORDERS: usize = 4096;

enum Order {
    Follow {
        process: ProcessId,
        thread: Tid,
        jitdump: Option<PathBuf>,
        is_jvm: bool,
        addresses: Vec<Address>,
    },
    Name(Vec<GeneratedFrame>, Sender<Vec<Option<Line>>>),
}

struct Settings {
    max_bytes: usize,
    is_recording: bool,
    attaches: bool,
}

/// The thread ends when this is dropped.
struct Handle {
    /// Boxed, since the channel takes the memory for all its slots at once.
    orders: SyncSender<Box<Order>>,
    patience: Duration,
    /// Until a process has been followed, a round need not wake the thread.
    is_used: AtomicBool,
}

pub fn start(context: &Context) -> io::Result<Arc<dyn GeneratedCode>> {
    let &Context { max_bytes, is_recording, .. } = context;
    let settings = Settings { max_bytes, is_recording, attaches: context.settings.java_attach };
    let (files, stats) = (context.files.clone(), Arc::clone(context.stats));
    let (orders, inbox) = mpsc::sync_channel(MAX_ORDERS);
    let follow = move || Follower { files, processes: HashMap::new(), settings, stats }.run(&inbox);
    std::thread::Builder::new().name("cairn-jit".to_owned()).spawn(follow)?;
    Ok(Arc::new(Handle { orders, patience: context.files.patience(), is_used: false.into() }))
}

impl GeneratedCode for Handle {
    /// The files are opened at once, while the process still has its root directory.
    fn follow(&self, SampledProcess { id, thread, layout, addresses }: &SampledProcess) {
        let paths = || layout.iter().map(|mapping| &mapping.file.path);
        let jitdump = paths().find(|path| is_jitdump(path)).cloned();
        let is_jvm = paths().any(|path| is_jvm(path));
        self.is_used.store(true, Relaxed);
        let addresses = addresses.iter().copied().collect();
        let order = Order::Follow { process: *id, thread: *thread, jitdump, is_jvm, addresses };
        // If the queue is full, the next sample tries again.
        let _ = self.orders.try_send(Box::new(order));
    }

    fn symbolize(&self, frames: &[GeneratedFrame]) -> Vec<Option<Line>> {
        let (reply, answer) = mpsc::channel();
        let is_asked = self.is_used.load(Relaxed)
            && self.orders.try_send(Box::new(Order::Name(frames.to_vec(), reply))).is_ok();
        let answer =
            (is_asked && !frames.is_empty()).then(|| answer.recv_timeout(self.patience).ok());
        answer.flatten().unwrap_or_else(|| vec![None; frames.len()])
    }
}

struct Followed {
    /// `None` once it has ended.
    owner: Option<Owner>,
    map: Source,
    dump: Option<Source>,
    jvm: Option<Jvm>,
    seen: Instant,
    /// When its files were last read.
    read: Option<Instant>,
    /// The rounds that have been named since its end.
    rounds_after: u32,
}

struct Follower {
    files: Files,
    processes: HashMap<ProcessId, Followed>,
    settings: Settings,
    stats: Arc<Stats>,
}

impl Follower {
    fn run(mut self, orders: &Receiver<Box<Order>>) {
        // With nothing to follow there is no opener, and nothing wakes this thread.
        while let Ok(first) = orders.recv() {
            let (mut tail, mut polled) = (self.files.tail(), Instant::now());
            self.obey(*first, &mut tail);
            while !self.processes.is_empty() {
                let has_jvm = self.processes.values().any(|process| process.jvm.is_some());
                // A recording's command may end at any time, and can then be asked no more.
                let keeps_asking = has_jvm && self.settings.is_recording;
                let period = if self.bytes() > 0 || keeps_asking { POLL } else { SLOW_POLL };
                match orders.recv_timeout(period.saturating_sub(polled.elapsed())) {
                    Ok(order) => self.obey(*order, &mut tail),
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
            Order::Follow { process: id, thread, jitdump, is_jvm, addresses } => {
                self.follow(id, thread, jitdump, is_jvm);
                if self
                    .processes
                    .get(&id)
                    .is_some_and(|it| it.read.is_none_or(|read| read.elapsed() >= POLL))
                {
                    self.update(tail, |&other, _| other == id);
                }
                self.check(id, addresses);
            }
            Order::Name(frames, reply) => {
                self.ask_jvms(tail, self.settings.is_recording);
                self.update(tail, |_, _| true);
                for frames in frames.chunk_by(|a, b| a.process == b.process) {
                    self.check(frames[0].process, frames.iter().map(|frame| frame.address));
                }
                // Whoever asked may have stopped waiting.
                let _ = reply.send(frames.iter().map(|frame| self.find(frame)).collect());
                self.processes.retain(|_, process| {
                    process.rounds_after += u32::from(process.owner.is_none());
                    process.rounds_after < 3 || self.settings.is_recording && process.bytes() > 0
                });
            }
        }
    }

    fn follow(&mut self, id: ProcessId, thread: Tid, jitdump: Option<PathBuf>, is_jvm: bool) {
        let has_room = self.processes.len() < MAX_PROCESSES;
        let process = match self.processes.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if !has_room => {
                return self.stats.count_jit_failure(JitFailure::NoRoom);
            }
            Entry::Vacant(new) => {
                let Some(owner) = Owner::open(id.pid, thread, id.born) else { return };
                let path = format!("/tmp/perf-{}.map", owner.own_pid).into();
                let map = Source::new(Format::PerfMap, path, id.born);
                let (owner, seen) = (Some(owner), Instant::now());
                new.insert(Followed {
                    owner,
                    map,
                    dump: None,
                    jvm: None,
                    seen,
                    read: None,
                    rounds_after: 0,
                })
            }
        };
        process.seen = Instant::now();
        process.map.is_snapshot = is_jvm;
        if is_jvm && self.settings.attaches {
            process.jvm.get_or_insert_default();
        }
        if process.dump.is_none() {
            process.dump = jitdump.map(|path| Source::new(Format::Jitdump, path, id.born));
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
    fn update(&mut self, tail: &mut FileFollower, wanted: impl Fn(&ProcessId, &Followed) -> bool) {
        let (mut used, max_bytes) = (self.bytes(), self.settings.max_bytes);
        let fair_share =
            max_bytes / self.processes.values().filter(|it| it.bytes() > 0).count().max(1);
        for (id, process) in &mut self.processes {
            let has_ended = process.owner.as_ref().is_some_and(Owner::has_ended);
            let owner = process.owner.as_ref().filter(|_| has_ended || wanted(id, process));
            process.read = owner.map(|_| Instant::now()).or(process.read);
            for source in [&mut process.map].into_iter().chain(&mut process.dump) {
                used -= source.bytes();
                // It may have what the others leave, but not all there is. It can always have its share.
                let room = max_bytes.saturating_sub(used).max(fair_share).min(max_bytes / 4 * 3);
                source.trim(room);
                if let Some(failure) = owner.and_then(|owner| source.update(owner, tail, room)) {
                    report(*id, failure, &self.stats);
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

    fn check(&mut self, id: ProcessId, addresses: impl IntoIterator<Item = Address>) {
        if let Some(Followed { owner: Some(owner), map, .. }) = self.processes.get_mut(&id) {
            map.check(owner, addresses);
        }
    }

    fn find(&self, frame: &GeneratedFrame) -> Option<Line> {
        let process = self.processes.get(&frame.process)?;
        let mut sources = process.dump.iter().chain([&process.map]);
        sources.find_map(|source| source.find(frame, process.owner.is_none()))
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

fn report(process: ProcessId, failure: JitFailure, stats: &Stats) {
    stats.count_jit_failure(failure);
    let why = match failure {
        JitFailure::NoRoom => "only its newest names fit; raise limits.jit_names",
        JitFailure::SharedDirectory => {
            "another container can write its perf map or jitdump; give it a directory of its own"
        }
        _ => return,
    };
    tracing::warn!("generated code of process {} stays unnamed: {why}", process.pid);
}
