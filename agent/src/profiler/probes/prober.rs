//! The thread that looks at the targets' processes, and decides which have probes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

use cairn_profile::Event;
use cairn_profile::text::printable;
use cairn_profile::units::{Pid, Timestamp};

use super::places::{Places, path_of};
use super::target::{Attacher, Target};
use super::{Detached, Order, Orders};
use crate::profiler::files::{File, Files};
use crate::profiler::kernel::{Counters, ProbedMap, Scope, StartError, Uprobes, during};
use crate::profiler::model::{MAX_LAYOUT_BYTES, Mapping};
use crate::profiler::stats::{ProbeFailure, Stats};
use crate::profiler::track;

const TICK: Duration = Duration::from_millis(250);
/// Nothing wakes the agent for the libraries that a new program loads, so it looks again after these.
const SECOND_LOOKS: [Duration; 3] =
    [Duration::from_millis(2), Duration::from_millis(10), Duration::from_millis(50)];
/// How long a process that was too costly goes without probes.
const PAUSE: Duration = Duration::from_secs(600);
const MAX_WARNINGS: usize = 64;

/// What the prober works with.
pub struct Tools {
    /// `None` if no event has probes.
    pub kernel: Option<(Uprobes, ProbedMap)>,
    pub counters: Counters,
    pub files: Files,
    pub detached: Detached,
    /// Takes the mapping of an interpreter or a VM.
    pub announce: Box<dyn Fn((Pid, File, Mapping)) + Send>,
    pub stats: Arc<Stats>,
}

/// An event that has probes.
struct Probing {
    event: Event,
    index: u8,
    was_attached: bool,
    /// Why the first file that should have had its probes did not.
    failure: Option<String>,
}

pub struct Prober {
    scope: Scope,
    events: Vec<Probing>,
    max_overhead: Option<f64>,
    max_targets: usize,
    /// The processes whose heaps are to be followed, unless all are.
    chosen: Option<HashSet<Pid>>,
    /// If the scope is a cgroup, those in it.
    members: Option<HashSet<Pid>>,
    /// The first process that it has looked at.
    first: Option<Pid>,
    targets: HashMap<Pid, Target>,
    /// Since when each of these has gone without probes, and why.
    paused: HashMap<Pid, (Instant, String)>,
    second_looks: BTreeSet<(Instant, Pid)>,
    attacher: Option<Attacher>,
    places: Places,
    announce: Box<dyn Fn((Pid, File, Mapping)) + Send>,
    warned: HashSet<String>,
    stats: Arc<Stats>,
}

impl Prober {
    /// Returns once the targets that exist have their probes. Fails for an event that cannot be had.
    pub fn start(
        settings: &super::Settings,
        (scope, events, max_targets): (&Scope, &[Event], usize),
        tools: Tools,
        orders: Orders,
    ) -> Result<(), StartError> {
        let probing = events.iter().zip(0..).filter(|(event, _)| event.probes_processes());
        let events = Vec::from_iter(probing.map(|(event, index)| Probing {
            event: event.clone(),
            index,
            was_attached: false,
            failure: None,
        }));
        let heap = events.iter().find(|it| it.event.is_heap()).map(|it| it.index);
        let attacher =
            tools.kernel.map(|it| Attacher::new(it, heap, tools.detached, tools.counters));
        let mut prober = Self {
            scope: scope.clone(),
            events,
            max_overhead: settings.max_overhead,
            max_targets,
            chosen: settings.heap_is_chosen.then(HashSet::new),
            members: None,
            first: None,
            targets: HashMap::new(),
            paused: HashMap::new(),
            second_looks: BTreeSet::new(),
            attacher: attacher.transpose().map_err(during("attach a uprobe"))?,
            places: Places::new(tools.files),
            announce: tools.announce,
            warned: HashSet::new(),
            stats: tools.stats,
        };
        // Workers end with the thread that started them, and the main thread's children are targets.
        let (started, outcome) = std::sync::mpsc::channel();
        let run = move || {
            let outcome = prober.begin();
            let is_ready = outcome.is_ok();
            if started.send(outcome).is_ok() && is_ready {
                prober.run(&orders);
            }
        };
        let thread = thread::Builder::new().name("cairn-probes".to_owned());
        thread.spawn(run).map_err(during("start the prober"))?;
        outcome.recv().map_err(during("start the prober"))?
    }

    fn begin(&mut self) -> Result<(), StartError> {
        let existing = match &self.scope {
            Scope::All => track::processes(),
            Scope::Cgroup(_) => self.admit_members(),
            scope => scope.roots().iter().flat_map(|&root| track::descendants(root)).collect(),
        };
        existing.into_iter().for_each(|pid| self.examine(pid));
        for Probing { event, failure, .. } in self.events.iter().filter(|it| !it.was_attached) {
            let Some(path) = path_of(event) else { continue };
            let roots = self.scope.roots().iter().copied().map(Some).chain([None]);
            let file =
                roots.filter(|_| path.is_absolute()).find_map(|it| self.places.open(it, path));
            let may_come =
                !path.is_absolute() || matches!(self.scope, Scope::All | Scope::Cgroup(_));
            let cause = match file {
                _ if failure.is_some() => failure.clone(),
                Some(named) => self.places.sites(event, &named.file).err(),
                None => (!may_come).then(|| "there is no such file".to_owned()),
            };
            if let Some(cause) = cause {
                let (action, cause) =
                    (format!("probe {}", path.display()), printable(&cause).into());
                return Err(StartError::Failed { action, cause });
            }
            if self.scope != Scope::Launched {
                tracing::warn!("no target has {} mapped so far", path.display());
            }
        }
        self.events.iter().filter(|it| it.was_attached).for_each(|it| {
            it.failure
                .iter()
                .for_each(|why| tracing::warn!("{}: in some targets, {why}", it.event.name()));
        });
        Ok(())
    }

    fn run(mut self, Orders(orders): &Orders) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let next = self.second_looks.first().map_or(next_tick, |it| it.0.min(next_tick));
            let is_idle =
                self.targets.is_empty() && self.second_looks.is_empty() && self.members.is_none();
            let patience =
                if is_idle { 20 * TICK } else { next.saturating_duration_since(Instant::now()) };
            match orders.recv_timeout(patience) {
                Ok(Order::Changed(pids)) => pids.into_iter().for_each(|pid| self.look_soon(pid)),
                Ok(Order::Examine(pid, answer)) => {
                    self.examine(pid);
                    // Whoever asked may have stopped waiting.
                    let _ = answer.send(());
                }
                Ok(Order::Choose { all, asked, answer }) => {
                    _ = answer.send(self.choose(all, &asked))
                }
                Ok(Order::Explain(pids, answer)) => {
                    let paused = pids.iter().filter_map(|pid| self.paused.get(pid));
                    _ = answer.send(paused.map(|(_, why)| why.clone()).collect());
                }
                Ok(Order::Stop(answer)) => return drop(answer.send(self.stop())),
                Err(RecvTimeoutError::Disconnected) => return drop(self.stop()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let now = Instant::now();
            let due = self.second_looks.extract_if(..=(now, Pid(u32::MAX)), |_| true);
            BTreeSet::from_iter(due.map(|(_, pid)| pid))
                .into_iter()
                .for_each(|pid| self.examine(pid));
            if now >= next_tick {
                next_tick = now + TICK;
                self.maintain();
            }
        }
    }

    fn look_soon(&mut self, pid: Pid) {
        let is_urgent = !matches!(self.scope, Scope::All | Scope::Cgroup(_));
        let later = SECOND_LOOKS.into_iter().filter(|_| is_urgent);
        let now = Instant::now();
        self.second_looks
            .extend([Duration::ZERO].into_iter().chain(later).map(|it| (now + it, pid)));
    }

    fn choose(&mut self, all: HashSet<Pid>, asked: &[Pid]) -> Vec<String> {
        let Some(heap) = self.events.iter().find(|it| it.event.is_heap()).map(|it| it.index) else {
            return Vec::new();
        };
        let before = self.chosen.replace(all.clone()).unwrap_or_default();
        for (_, target) in self.targets.iter_mut().filter(|(pid, _)| !all.contains(pid)) {
            self.attacher.iter_mut().for_each(|it| it.detach(target, |event, _| event == heap));
        }
        self.paused.retain(|pid, _| !asked.contains(pid));
        all.difference(&before).chain(asked).for_each(|&pid| self.examine(pid));
        let why = |pid: &Pid| match (self.targets.get(pid), self.paused.get(pid)) {
            (Some(target), _) if target.has(heap) => None,
            (_, Some((_, why))) => Some(why.clone()),
            (Some(_), _) => Some(no_allocator(*pid)),
            _ => Some(format!("process {pid} is not among those that are profiled")),
        };
        asked.iter().filter_map(why).collect()
    }

    fn stop(&mut self) -> Vec<String> {
        Vec::from_iter(self.targets.keys().copied()).into_iter().for_each(|pid| self.release(pid));
        let mut failures = Vec::new();
        for Probing { event, failure, .. } in self.events.iter().filter(|it| !it.was_attached) {
            match (failure, path_of(event)) {
                (Some(why), path) => {
                    let subject =
                        path.map_or("the allocator".into(), |path| path.to_string_lossy());
                    failures
                        .push(printable(&format!("cannot probe {subject}: {why}")).into_owned());
                }
                (None, Some(path)) => tracing::warn!("no target has mapped {}", path.display()),
                (None, None) if self.chosen.is_none() && self.first.is_some() => {
                    tracing::warn!("no target has {NO_ALLOCATOR}")
                }
                (None, None) => {}
            }
        }
        failures
    }

    fn maintain(&mut self) {
        self.admit_members().into_iter().for_each(|pid| self.examine(pid));
        let (mut gone, mut costly) = (Vec::new(), Vec::new());
        for (&pid, target) in &mut self.targets {
            if target.handle.has_ended()
                || self.members.as_ref().is_some_and(|it| !it.contains(&pid))
            {
                gone.push(pid);
            } else if let Some(cost) = self.attacher.as_ref().map(|it| it.take_cost(target)) {
                self.stats.probe_seconds.inc_by(cost.as_secs_f64());
                target.meter.add(cost);
                let shares = target.meter.overhead(pid).zip(self.max_overhead);
                costly.extend(shares.filter(|(share, most)| share > most).map(|it| (pid, it)));
            }
        }
        gone.into_iter().for_each(|pid| self.release(pid));
        for (pid, (share, most)) in costly {
            let (share, most) = (100.0 * share, 100.0 * most);
            let why = format!(
                "probes took {share:.0}% of the CPU time of process {pid}, and have been taken out; \
                 raise --max-overhead from {most:.0}% to allow that"
            );
            self.pause(pid, ProbeFailure::Overhead, why);
        }
        let is_over =
            |pid: &Pid, it: &mut (Instant, _)| it.0.elapsed() > PAUSE || track::has_ended(*pid);
        Vec::from_iter(self.paused.extract_if(is_over))
            .into_iter()
            .for_each(|it| self.examine(it.0));
        self.stats
            .probed_processes
            .set(self.targets.values().filter(|it| it.is_probed()).count() as i64);
        self.places.tidy();
    }

    /// Returns the processes that have come into the scope's cgroup since the last call.
    fn admit_members(&mut self) -> Vec<Pid> {
        let Scope::Cgroup(path) = &self.scope else { return Vec::new() };
        let now = HashSet::from_iter(track::processes_in_cgroup(path));
        let before = self.members.replace(now.clone()).unwrap_or_default();
        now.difference(&before).copied().collect()
    }

    fn examine(&mut self, pid: Pid) {
        if pid.0 == std::process::id() || self.members.as_ref().is_some_and(|it| !it.contains(&pid))
        {
            return;
        }
        let Ok(Some(code)) = track::code(pid, Timestamp::now(), MAX_LAYOUT_BYTES) else { return };
        self.first.get_or_insert(pid);
        for mapping in &code.mappings {
            if let Some(file) = self.places.interpreter(pid, mapping) {
                (self.announce)((pid, file, mapping.clone()));
            }
        }
        if self.targets.get(&pid).is_some_and(|it| it.handle.has_ended()) {
            self.release(pid);
        }
        if !self.paused.contains_key(&pid)
            && let Err((reason, why)) = self.probe(pid, &code.mappings)
        {
            self.pause(pid, reason, why);
        }
    }

    fn probe(&mut self, pid: Pid, mappings: &[Mapping]) -> Result<(), (ProbeFailure, String)> {
        let Some(attacher) = &mut self.attacher else { return Ok(()) };
        let is_chosen = self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&pid));
        for probing in self.events.iter_mut().filter(|it| is_chosen || !it.event.is_heap()) {
            let selected = self.places.select(&probing.event, pid, mappings);
            // A launched command has its probes in a file even before it loads that, and its
            // children in a library.
            let awaited = path_of(&probing.event)
                .filter(|_| selected.is_empty() && self.scope == Scope::Launched)
                .filter(|path| path.is_absolute())
                .filter(|path| self.first == Some(pid) || path.to_string_lossy().contains(".so"))
                .and_then(|path| self.places.open(Some(pid), path));
            if selected.is_empty() && awaited.is_none() {
                continue;
            }
            if !self.targets.contains_key(&pid) {
                if self.targets.len() >= self.max_targets {
                    let why = "too many processes have probes, so others go without; raise limits.probed_processes";
                    return Err((ProbeFailure::NoRoom, why.to_owned()));
                }
                self.targets.extend(Target::open(pid).map(|target| (pid, target)));
            }
            let Some(target) = self.targets.get_mut(&pid) else { break };
            attacher.detach(target, |_, file| self.places.files.has_changed(file));
            let mut files = Vec::from_iter(awaited.map(|named| named.file));
            for mapping in selected {
                let key = (probing.index, mapping.file.inode);
                let file = (!target.seen.contains(&key))
                    .then(|| self.places.files.find_mapped(pid, mapping));
                files.extend(file.flatten().inspect(|_| _ = target.seen.insert(key)));
            }
            for file in files {
                match self.places.sites(&probing.event, &file) {
                    Ok(sites) => match attacher.attach(target, probing.index, file, &sites) {
                        Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                            let why =
                                format!("the kernel refuses a probe in process {pid}: {error}");
                            probing.failure.get_or_insert_with(|| why.clone());
                            return Err((ProbeFailure::Refused, why));
                        }
                        _ => {}
                    },
                    // Not every file that a process maps is ELF.
                    Err(_) if probing.event.is_heap() => {}
                    Err(why) => {
                        self.stats.count_probe_failure(ProbeFailure::NotFound);
                        // Otherwise the start has said so, or another target may have the symbol.
                        if probing.failure.is_none() && self.scope == Scope::Launched {
                            tracing::warn!("{}: {}", probing.event.name(), printable(&why));
                        }
                        probing.failure.get_or_insert(why);
                    }
                }
            }
            probing.was_attached |= target.has(probing.index);
            attacher.publish(target);
        }
        Ok(())
    }

    fn pause(&mut self, pid: Pid, reason: ProbeFailure, why: String) {
        self.release(pid);
        self.stats.count_probe_failure(reason);
        if self.warned.len() == MAX_WARNINGS {
            self.warned.clear();
        }
        if self.warned.insert(why.clone()) {
            tracing::warn!("{why}");
        }
        self.paused.insert(pid, (Instant::now(), why));
    }

    fn release(&mut self, pid: Pid) {
        if let Some((mut target, attacher)) = self.targets.remove(&pid).zip(self.attacher.as_mut())
        {
            attacher.detach(&mut target, |_, _| true);
        }
    }
}

const NO_ALLOCATOR: &str =
    "a symbol for malloc, as a stripped static program or one in Go has none";

fn no_allocator(pid: Pid) -> String {
    format!("process {pid} lacks {NO_ALLOCATOR}")
}
