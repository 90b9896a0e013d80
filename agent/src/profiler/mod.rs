//! Runs the stages from the kernel's rings to named samples.
//!
//! One thread, the engine, reads the rings and owns the model. Whatever may block runs on other
//! threads, which answer through the engine's mailbox.

pub mod context;
mod engine;
mod events;
pub mod files;
pub mod join;
pub mod kernel;
pub mod model;
pub mod probes;
pub mod runtimes;
mod settings;
mod stats;
pub mod symbols;
pub mod track;
mod unwind;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use cairn_profile::units::Pid;
use cairn_profile::{Batch, Round, Sample};
use cairn_worker::heap;
use parking_lot::Mutex;

use crate::profiler::kernel::{Counters, Features, Hooks, Kernel, KeySet, during};
pub use crate::profiler::kernel::{HookChoice, Limits, Scope, StartError};
use crate::profiler::stats::Stats;
use engine::Engine;
use engine::mailbox::{MailSender, Mailbox, Message};
pub use events::CGROUP_LABEL;
pub use model::Mapping;
use probes::{Prober, Probes};
pub use settings::Settings;
use symbols::{LateNames, Symbolizer};

/// A running profiler.
pub struct Profiler {
    post: MailSender,
    counters: Counters,
    stats: Arc<Stats>,
    /// How many of the sampler's events are delivered.
    events: usize,
    ignored: KeySet,
    late: LateNames,
    /// `None` unless an event has probes, or is that of crashes.
    pub probes: Option<Probes>,
    sampling: Arc<AtomicBool>,
    engine: Mutex<Option<JoinHandle<()>>>,
    /// Kept here, so that no output waits for them to be detached.
    _hooks: Hooks,
}

impl Profiler {
    /// Returns once every CPU is sampled and the existing processes are known.
    ///
    /// Metrics about tracking, maps, rings, unwinding and files go into `registry`. `deliver` is
    /// called on another thread with a batch for each event, in their order: after each cut, and
    /// whenever the kernel's counts are half full. It must not block.
    pub fn start(
        mut settings: Settings,
        registry: &prometheus::Registry,
        deliver: impl FnMut(Batch) + Send + 'static,
    ) -> Result<Self, StartError> {
        let ids = runtimes::enabled(&settings.runtimes).filter_map(|it| it.id());
        let features = Features {
            runtimes: ids.map(|id| 1 << id.0).sum(),
            context: settings.context.setup(&settings.events),
        };
        let (mut kernel, hooks) = Kernel::load(
            &settings.scope,
            &settings.events,
            &settings.limits,
            features,
            settings.hooks,
            settings.allow_unsafe_kernel,
        )?;
        if kernel.is_reduced {
            settings.runtimes = settings.runtimes.only_jit_files();
            (settings.context.traces, settings.context.labels) = Default::default();
        }
        let stats = Arc::new(Stats::register(registry).map_err(during("register the metrics"))?);
        stats.show_hooks(kernel.code_hooks.name());
        settings.monitor.charge_maps(kernel.bytes);
        heap::trim();
        settings.monitor.register_metrics(registry).map_err(during("register the metrics"))?;
        let mailbox = Mailbox::new().map_err(during("start the engine"))?;
        let (post, counters) = (mailbox.post(), kernel.counters.clone());
        let ignored = kernel.ignored.clone();
        let files = files::Files::start(settings.files.clone(), post.wrapping(Message::Files))
            .map_err(during("start the workers"))?;
        files.register_metrics(registry).map_err(during("register the metrics"))?;

        let context = runtimes::Context {
            settings: &settings.runtimes,
            files: &files,
            stats: &stats,
            max_bytes: settings.limits.jit_names_bytes as usize,
            is_recording: settings.names_late,
        };
        let symbolizer = Symbolizer::start(&context, settings.dictionary.clone())
            .map_err(during("start the engine"))?;
        let (late, events) = (symbolizer.late_names(), settings.events.len());

        let needs_prober = settings.events.iter().any(|it| it.probes_processes() || it.is_fatal());
        let (probes, orders) = needs_prober.then(Probes::channel).unzip();
        let tools = probes::Tools {
            kernel: kernel.probes.take(),
            counters: counters.clone(),
            files: files.clone(),
            detached: Default::default(),
            announce: Box::new(post.wrapping(Message::Interpreter)),
            stats: Arc::clone(&stats),
        };
        let helpers = (files, probes.clone().map(|probes| (probes, Arc::clone(&tools.detached))));
        let (for_prober, for_engine) = (settings.clone(), Arc::clone(&stats));

        let (started, outcome) = mpsc::channel();
        let run = move || match Engine::start(
            &settings, kernel, helpers, symbolizer, mailbox, for_engine, deliver,
        ) {
            Ok(engine) => {
                let _ = started.send(Ok(engine.sampling()));
                engine.run();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let engine = std::thread::Builder::new()
            .name("cairn-engine".to_owned())
            .spawn(run)
            .map_err(during("start the engine"))?;
        let sampling = outcome.recv().map_err(during("start the engine"))??;
        let profiler = Self {
            post,
            counters,
            stats,
            events,
            ignored,
            late,
            probes,
            sampling,
            engine: Mutex::new(Some(engine)),
            _hooks: hooks,
        };
        if let Some(orders) = orders {
            let Settings { probes, scope, events, limits, .. } = &for_prober;
            Prober::start(
                probes,
                (scope, events, limits.probed_processes as usize),
                tools,
                orders,
            )?;
        }
        heap::release_code();
        Ok(profiler)
    }

    /// The round that samples are counted in now.
    pub fn round(&self) -> Round {
        self.counters.round()
    }

    /// Returns at once, and ends the current round as soon as the one before has been joined. Every
    /// sample so far is in a batch of the returned round or an earlier one. Batches are delivered
    /// even if empty.
    pub fn cut(&self) -> Round {
        let round = self.round();
        self.post.send(Message::Cut(round));
        round
    }

    /// The samples taken since the start, up to this moment.
    pub fn taken(&self) -> u64 {
        let rounds = self.counters.read().rounds;
        rounds.iter().flat_map(|by_event| &by_event[..self.events]).map(|round| round.taken).sum()
    }

    /// Of those, the ones that were picked at random, and stand for the occurrences passed over.
    pub fn subsampled(&self) -> u64 {
        self.counters.read().thinned
    }

    /// The samples of CPU time that were due, and that the kernel throttled or skipped.
    pub fn skipped(&self) -> u64 {
        self.counters.read().skipped
    }

    /// The samples whose context found its ring full.
    pub fn contexts_lost(&self) -> u64 {
        self.counters.read().contexts_lost
    }

    /// Whether a target has gone without its probes for a while, so that its calls are missing.
    pub fn has_lost_probes(&self) -> bool {
        self.stats.has_lost_probes()
    }

    /// Stops, or resumes, sampling a process's identity or a [`Cgroups::key`].
    pub fn set_ignored(&self, key: u64, ignored: bool) {
        self.ignored.set(key, ignored);
    }

    /// Whether every online CPU is being sampled.
    pub fn is_sampling(&self) -> bool {
        self.sampling.load(Ordering::Relaxed)
    }

    /// The model's file-backed code for a process, if it knows it. Blocks briefly.
    pub fn code_of(&self, pid: Pid) -> Option<Vec<Mapping>> {
        let (reply, answer) = mpsc::channel();
        self.post.send(Message::CodeOf(pid, reply));
        answer.recv_timeout(Duration::from_secs(5)).ok()?
    }

    /// After the stop, names the generated code that its process has described since its round.
    pub fn name_late(&self, samples: &mut [Sample]) {
        self.late.apply(samples);
    }

    /// Stops sampling, and returns once the last batch has been delivered and `deliver` dropped.
    /// Says why each event whose probes have failed in all targets has.
    pub fn stop(&self) -> Vec<String> {
        self.post.send(Message::Stop);
        // A panic aborts the process, so this cannot fail.
        let _ = self.engine.lock().take().map(JoinHandle::join);
        self.probes.as_ref().map(Probes::stop).unwrap_or_default()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.post.send(Message::Stop);
    }
}
