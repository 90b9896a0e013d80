//! The loop that reads the rings, in the order that makes the join exact.

mod cpus;
mod first_seen;
mod interpreters;
mod join;
pub mod mailbox;
mod rounds;
mod spaces;

use std::array::from_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;
use std::time::Duration;

use aya_log::EbpfLogger;
use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::units::{Pid, Timestamp};
use cairn_profile::{Batch, Cgroups, Event};

use super::context::{Declarations, PublishingProcesses};
use super::events::{DeferredReader, DeferredRings};
use crate::profiler::files::{File, Files};
use crate::profiler::join::{Description, Joiner, RawSample, RoundLimits};
use crate::profiler::kernel::{Counters, Kernel, Ring, StartError, TargetCgroup, during};
use crate::profiler::model::Mapping;
use crate::profiler::probes::{Detached, Probes};
use crate::profiler::runtimes::{ProcessId, Vms};

use crate::profiler::symbols::Symbolizer;
use interpreters::Interpreters;
use join::Join;

use crate::profiler::settings::Settings;
use crate::profiler::stats::{Fill, Loss, Source, Stats};
use crate::profiler::track::{Snapshots, Taken, Tracker};
use crate::profiler::unwind::{StackPieces, UnwindTable};
use cpus::Cpus;
use first_seen::FirstSeen;
use mailbox::{Mailbox, Message, Wakeup};
use rounds::{Output, Rounds};
use spaces::Spaces;

/// On a busy node the engine wakes this many times in an interval, within the bounds of a tick.
/// Only cold samples, and rings that are filling up, wake it more often.
const TICKS: u32 = 15;
const SHORTEST_TICK: Duration = Duration::from_millis(200);
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// History is kept this much longer than the samples that have been read demand, for one that
/// was dated but not yet written. If there is much of it, it is kept only one turn longer.
const LATE: Duration = Duration::from_millis(100);
/// A CPU may have been running for this long when it is announced.
const HOTPLUG_DELAY: Duration = Duration::from_secs(1);
/// Sampling starts after this even if some process's maps cannot be read yet.
const LONGEST_STARTUP: Duration = Duration::from_secs(10);

pub struct Engine {
    mailbox: Mailbox,
    cpus: Cpus,
    cgroup: Option<TargetCgroup>,
    stacks: Ring,
    cold: Ring,
    pieces: StackPieces,
    tracker: Tracker,
    spaces: Spaces,
    join: Join,
    rounds: Rounds,
    new_cgroups: Option<FirstSeen<Cgroups>>,
    new_processes: Option<FirstSeen<(Pid, u64)>>,
    /// What has been read, and waits for the tracking rings to be read past it.
    samples: Vec<RawSample>,
    snapshots: Vec<Taken>,
    questions: Vec<(Pid, Sender<Option<Vec<Mapping>>>)>,
    interpreters: Vec<(Pid, File, Mapping)>,
    fatal_events: [bool; MAX_EVENTS],
    /// A crash or an OOM kill ends its round at the next tick, so that it is in the log at once.
    has_seen_a_death: bool,
    /// When the last turn that left nothing waiting began.
    caught_up: Timestamp,
    tick: Duration,
    maintained: Timestamp,
    /// When there was last a sample, a record or a message.
    last_activity: Timestamp,
    /// How long the next turn may sleep, if there is a limit.
    sleep: Option<Duration>,
    counters: Counters,
    will_be_woken: bool,
    stopping: bool,
    log: EbpfLogger<&'static dyn log::Log>,
    stats: Arc<Stats>,
}

impl Engine {
    /// Learns the existing processes, and then starts sampling.
    pub fn start(
        settings: &Settings,
        kernel: Kernel,
        (files, probes): (Files, Option<(Probes, Detached)>),
        symbolizer: Symbolizer,
        mailbox: Mailbox,
        stats: Arc<Stats>,
        deliver: impl FnMut(Batch) + Send + 'static,
    ) -> Result<Self, StartError> {
        let failed = || during("start the engine");
        for ring in [
            &kernel.changes,
            &kernel.stacks,
            &kernel.cold,
            &kernel.contexts,
            &kernel.waits,
            &kernel.mappings,
            &kernel.heap,
            &kernel.victims,
        ] {
            mailbox.watch(ring, Wakeup::Rings).map_err(failed())?;
        }
        let (limits, post, now) = (&settings.limits, mailbox.post(), Timestamp::now());
        let snapshots = Snapshots::start(&kernel.generations, post.wrapping(Message::Snapshot))
            .map_err(failed())?;
        let table = UnwindTable::new(kernel.tables, Arc::clone(&stats));
        let generated = symbolizer.generated.clone();
        let vm_names = symbolizer.vm_names.clone();
        let vms = Vms::new(
            kernel.vms,
            vm_names,
            files.clone(),
            limits.vms() as usize,
            Arc::clone(&stats),
        );
        let declarations = Declarations::default();
        let publishing = settings.context.reads_applications().then(|| {
            PublishingProcesses::start(kernel.publishers, files.clone(), declarations.clone())
        });
        let publishing = publishing.transpose().map_err(failed())?;
        let blocks = kernel.blocks;
        let output =
            Output { settings: settings.clone(), symbolizer, declarations, blocks, deliver };
        let rings = DeferredRings {
            contexts: kernel.contexts,
            waits: kernel.waits,
            mappings: (kernel.mappings, kernel.mapping_losses),
            heap: (kernel.heap, kernel.heap_losses),
            victims: kernel.victims,
        };
        let (probes, detached) = probes.unzip();
        let deferred = DeferredReader::new(
            rings,
            limits.context_bytes(),
            detached.unwrap_or_default(),
            Arc::clone(&stats),
        );
        let events = settings.sampled_events();
        let round_limits = RoundLimits {
            capacity: limits.stacks as usize,
            has_stack_ids: from_fn(|index| {
                events
                    .get(index)
                    .is_some_and(|it| it.has_records() || index >= settings.events.len())
            }),
            has_context: from_fn(|index| {
                events.get(index).is_some_and(|it| settings.context.concerns(it))
            }),
        };
        let mut engine = Self {
            cpus: Cpus::new(kernel.cpus, &mailbox, Arc::clone(&stats))?,
            tracker: Tracker::new(
                kernel.changes,
                kernel.counters.clone(),
                kernel.followed,
                Arc::clone(&stats),
            ),
            spaces: Spaces::new(snapshots, kernel.generations, settings, Arc::clone(&stats)),
            join: Join {
                joiner: Joiner::new(
                    settings.dictionary.clone(),
                    round_limits,
                    table.max_processes(),
                    (limits.backlog_bytes as usize).max(2 * kernel.cold.capacity()),
                ),
                files,
                table,
                known: kernel.known,
                interpreters: Interpreters::new(
                    kernel.interpreters,
                    vms,
                    settings.runtimes.clone(),
                ),
                generated,
                publishing,
                probes: probes.map(|probes| (probes, Default::default())),
                stats: Arc::clone(&stats),
            },
            rounds: Rounds::start(
                kernel.counts,
                kernel.counters.clone(),
                deferred,
                output,
                post,
                Arc::clone(&stats),
            )
            .map_err(failed())?,
            new_cgroups: settings.new_cgroups.clone().map(FirstSeen::new),
            new_processes: settings.new_processes.clone().map(FirstSeen::new),
            mailbox,
            cgroup: kernel.cgroup,
            stacks: kernel.stacks,
            cold: kernel.cold,
            pieces: StackPieces::default(),
            samples: Vec::new(),
            snapshots: Vec::new(),
            questions: Vec::new(),
            interpreters: Vec::new(),
            fatal_events: from_fn(|index| events.get(index).is_some_and(Event::is_fatal)),
            has_seen_a_death: false,
            caught_up: now,
            tick: (settings.files.linger / TICKS).clamp(SHORTEST_TICK, LONGEST_TICK),
            maintained: now,
            last_activity: now,
            sleep: Some(Duration::ZERO),
            counters: kernel.counters,
            will_be_woken: false,
            stopping: false,
            log: kernel.log,
            stats,
        };

        engine.cpus.open_missing(&mut engine.tracker, &engine.mailbox)?;
        // The hooks have been running without perf's half of the story.
        engine.tracker.discard();
        engine.spaces.learn_existing(&settings.scope, &engine.tracker.followed)?;
        while engine.spaces.is_learning() && Timestamp::now().since(now) < LONGEST_STARTUP {
            engine.turn();
        }
        engine.rounds.begin();
        engine.cpus.set_sampling(true);
        engine.cpus.open_missing(&mut engine.tracker, &engine.mailbox)?;
        Ok(engine)
    }

    pub fn sampling(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.cpus.complete)
    }

    /// Returns once it has been told to stop, and the last round is delivered.
    pub fn run(mut self) {
        while !(self.stopping && self.rounds.is_idle()) {
            self.turn();
        }
        self.rounds.finish();
    }

    fn turn(&mut self) {
        let hotplug = self.mailbox.wait(self.sleep);
        let began = Timestamp::now();
        for message in self.mailbox.take() {
            self.last_activity = began;
            self.receive(message);
        }
        if hotplug && self.cpus.close_changed(&mut self.tracker) {
            self.reopen_cpus();
        }

        // Samples first: every record that they depend on is then in a tracking ring already.
        // While those hold up the last turn's samples, new ones are better off in their rings.
        let held_up = !self.samples.is_empty();
        let more_samples = held_up || self.read_samples();
        if !self.samples.is_empty() {
            (self.last_activity, self.will_be_woken) = (began, false);
        }
        if !self.read_tracking() {
            self.sleep = Some(Duration::from_millis(1));
            return;
        }
        self.join();
        if held_up {
            self.sleep = Some(Duration::ZERO);
            return;
        }
        self.rounds.advance(&mut self.join);
        self.spaces.limit_history(self.caught_up);
        self.caught_up = began;

        if began.since(self.maintained) >= self.tick {
            self.maintain(began);
        }
        let rest = if more_samples { Some(Duration::ZERO) } else { self.rest(began) };
        let next_look = self.join.publishing.as_mut().and_then(|it| it.advance(began, self.tick));
        self.sleep = rest.into_iter().chain(next_look).min();
    }

    fn rest(&mut self, now: Timestamp) -> Option<Duration> {
        // Nothing announces that the target's cgroup is made anew.
        let needs_timer = self.maintained.since(self.last_activity) < 2 * LATE
            || self.join.joiner.backlog.bytes() > 0
            || self.cpus.lacks_one()
            || self.cgroup.is_some()
            // Nor that a process has loaded a library.
            || self.join.probes.is_some();
        if !needs_timer {
            // One more tick finds a stack that was sent just before the sampler saw this.
            self.counters.ask_to_be_woken();
            if std::mem::replace(&mut self.will_be_woken, true) {
                return None;
            }
        }
        Some(self.tick.saturating_sub(now.since(self.maintained)))
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Cut(round) => self.rounds.cut(round),
            Message::Stop if self.stopping => {}
            Message::Stop => {
                self.stopping = true;
                self.cpus.set_sampling(false);
                self.rounds.stop();
            }
            Message::CodeOf(pid, reply) => self.questions.push((pid, reply)),
            Message::Files(reply) => self.join.receive(reply),
            Message::Interpreter(found) => self.interpreters.push(found),
            Message::Snapshot(taken) => self.snapshots.push(taken),
            Message::Drained(counts) => self.rounds.drained(counts),
            Message::Delivered => self.rounds.delivered(),
        }
    }

    /// Returns whether a ring may have more.
    fn read_samples(&mut self) -> bool {
        let stacks = self.stacks.read(|record| match Description::from_stack_ring(record) {
            Some(description) => self.join.describe(description),
            None => self.samples.extend(RawSample::from_stack_ring(record)),
        });
        let cold = self.cold.read(|record| {
            if let Some(sample) = RawSample::from_cold_ring(record, &mut self.pieces) {
                self.stats.cold_samples.inc();
                self.samples.push(sample);
            }
        });
        self.rounds.deferred.read();
        self.stats.count_read(Source::Stacks, stacks);
        self.stats.count_read(Source::Cold, cold);
        self.stats.fill(Fill::StackRing, stacks, self.stacks.capacity());
        self.stats.fill(Fill::ColdRing, cold, self.cold.capacity());
        stacks >= self.stacks.capacity() || cold >= self.cold.capacity()
    }

    /// Returns whether the model now has all that came before.
    fn read_tracking(&mut self) -> bool {
        let update = self.tracker.read();
        update.kernel_code.into_iter().for_each(|change| self.rounds.news.add(change));
        update.gaps.into_iter().for_each(|gap| self.lose(gap));
        if let Some(last) = update.records.last() {
            self.last_activity = self.last_activity.max(last.time);
        }
        self.spaces.apply(update.records, &mut self.join);
        update.complete
    }

    fn join(&mut self) {
        for taken in self.snapshots.drain(..) {
            self.spaces.restore(taken, &mut self.join);
        }
        for (pid, file, mapping) in self.interpreters.drain(..) {
            // The process may have loaded another program since.
            let is_there =
                |it: &Mapping| it.range == mapping.range && it.file.path == mapping.file.path;
            if self.spaces.code_of(pid).is_some_and(|code| code.iter().any(is_there)) {
                let process = ProcessId { pid, born: Timestamp::now() };
                self.join.interpreters.announce(process, &file, &mapping, &self.stats);
            }
        }
        for sample in std::mem::take(&mut self.samples) {
            self.has_seen_a_death |=
                self.fatal_events[sample.header.key.event as usize % MAX_EVENTS];
            if let Some(new_cgroups) = &mut self.new_cgroups {
                new_cgroups.note(sample.cgroups());
            }
            if let Some(new_processes) = &mut self.new_processes {
                new_processes.note(sample.process());
            }
            self.spaces.join(sample, &self.tracker.followed, &mut self.join.joiner);
        }
        self.join.advance();
        for (pid, reply) in self.questions.drain(..) {
            let code = self.spaces.code_of(pid).map(|layout| layout.iter().cloned().collect());
            // Whoever asked may have stopped waiting.
            let _ = reply.send(code);
        }
    }

    fn maintain(&mut self, now: Timestamp) {
        self.maintained = now;
        self.spaces.maintain(now.minus(LATE), &mut self.join);
        self.join.maintain();
        self.log.flush();
        if std::mem::take(&mut self.has_seen_a_death) {
            self.rounds.cut(self.counters.round());
        }
        if let Some(Err(error)) = self.cgroup.as_mut().map(TargetCgroup::follow) {
            tracing::debug!("waiting for the cgroup to return: {error}");
        }
        if self.cpus.lacks_one() {
            self.reopen_cpus();
        }
    }

    fn reopen_cpus(&mut self) {
        let was_complete = !self.cpus.lacks_one();
        if let Err(error) = self.cpus.open_missing(&mut self.tracker, &self.mailbox)
            && was_complete
        {
            tracing::warn!("{error}");
        }
        self.stats.count_loss(Loss::CpuHotplug);
        self.lose(self.caught_up.minus(HOTPLUG_DELAY)..Timestamp::now());
    }

    fn lose(&mut self, gap: std::ops::Range<Timestamp>) {
        self.rounds.news.lose(gap.end);
        self.spaces.lose(gap);
    }
}
