//! The compiled BPF programs, with their maps made to size.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use aya::Ebpf;
use aya::maps::{Map, MapError};
use aya::programs::{PerfEvent, Program, ProgramError, ProgramFd, UProbe};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use cairn_ebpf::filter::MAX_PREDICATES;
use cairn_ebpf::mapping::{LOSS_SLOTS, MAPPINGS_DESCRIBED, MAPPINGS_OFF, MAPPINGS_SAMPLED};
use cairn_ebpf::probe::{BREAKPOINT_SLOTS, SPARE_SCRATCHES};
use cairn_ebpf::sampling::COLD_STACK_BYTES;
use cairn_ebpf::setup::{
    FOLLOWED_WORDS, LockLayout, MAX_EVENTS, RATE_SLOTS, RateSetup, SCOPE_ALL, SCOPE_CGROUP,
    SCOPE_FOLLOWED, Setup,
};
use cairn_ebpf::unwind::Cell;
use cairn_profile::Event;

use super::error::during;
use super::fallback::{self, Fallback};
use super::machine::{possible_cpus, ring_bytes};
use super::setups::Layouts;
use super::{Features, Limits, Scope, StartError, btf, loader};

/// Threads in the middle of a mapping call or a fork: so many for each CPU, and so many more. An LRU
/// map sets up to 128 entries aside for each CPU, and evicts early if that leaves none.
const CALLING_THREADS: (u32, u32) = (128, 512);
/// For the programs' own warnings, which are rare.
const LOG_BYTES: u32 = 16 << 10;
/// The arena's cells for each entry in the index of chunks.
const CELLS_PER_CHUNK: u32 = 64;

/// Room for some dozens of kills between two turns of the engine.
const VICTIM_RING_BYTES: u32 = 128 << 10;

pub const PROBE_PROGRAM: &str = "probed";

pub struct Object {
    ebpf: Ebpf,
    /// `None` if the `mmap_lock` hooks cannot be used.
    pub lock: Option<LockLayout>,
    /// `None` if these are the usual programs.
    pub fallback: Option<Fallback>,
    pub has_sched_exit: bool,
}

/// The programs that have been loaded, and the maps that nothing has taken. Their descriptors show
/// what Cairn costs the kernel.
pub struct Loaded {
    _programs: Vec<ProgramFd>,
    _maps: Vec<Map>,
}

impl Object {
    /// With no events, it describes mapping calls.
    pub fn load(
        scope: &Scope,
        events: &[Event],
        limits: &Limits,
        features: Features,
    ) -> Result<Self, StartError> {
        let layouts = btf::with_types(|types| Layouts::read(types, scope, events, limits))?;
        layouts.fallback.iter().try_for_each(|it| it.check_events(events))?;
        Self::load_with(layouts, scope, events, limits, features)
    }

    /// Also for events that this kernel does not allow, whose programs will not load.
    pub fn load_with(
        Layouts { offsets, lock, fallback, has_sched_exit, probes, fatal }: Layouts,
        scope: &Scope,
        events: &[Event],
        limits: &Limits,
        features: Features,
    ) -> Result<Self, StartError> {
        let Features { runtimes, context } = features.within(scope);
        let cpus = possible_cpus()?;
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").map_err(during("identify the PID namespace"))?;
        let index_of =
            |wanted: fn(&Event) -> bool| events.iter().position(wanted).map(|n| n as u32);
        let off_cpu = index_of(|event| event.wait_frequency().is_some());
        let mmap = index_of(|event| *event == Event::Mmap);
        let mappings = match mmap {
            Some(_) => MAPPINGS_SAMPLED,
            None if events.is_empty() => MAPPINGS_DESCRIBED,
            None => MAPPINGS_OFF,
        };
        let for_mappings = |size| if mappings == MAPPINGS_OFF { 1 } else { size };
        let at_rate = off_cpu.or(index_of(|event| event.subsampled_frequency().is_some()));
        let cpu = index_of(|event| matches!(event, Event::Cpu { .. }))
            .or(index_of(|event| matches!(event, Event::Wall { .. })));
        let has_context = context.threads | context.published | context.timed_events != 0;
        let online = crate::budget::Host::get().cpus;
        let setup = Setup {
            cold_bytes_per_second: limits.cold_bytes_per_second,
            page_bytes: rustix::param::page_size() as u64,
            address_mask: address_mask(),
            cpu_period: cpu.map_or(0, |index| events[index as usize].period()),
            scope: match scope {
                Scope::All => SCOPE_ALL,
                Scope::Cgroup(_) => SCOPE_CGROUP,
                Scope::Processes(_) | Scope::Threads(..) | Scope::Launched => SCOPE_FOLLOWED,
            },
            pid_namespace: namespace.ino() as u32,
            launcher: if *scope == Scope::Launched { std::process::id() } else { 0 },
            // A deep stack must leave room in the ring for others.
            cold_pieces: (limits.cold_ring_bytes / 4).min(1 << 20) / COLD_STACK_BYTES as u32,
            cpu_event: cpu.unwrap_or(u32::MAX),
            off_cpu_event: off_cpu.unwrap_or(u32::MAX),
            mapping_event: mmap.unwrap_or(0),
            mappings,
            fault_events: events.iter().zip(0..).map(|(e, n)| u32::from(e.is_fault()) << n).sum(),
            yielding_events: cpu.map_or(0, |cpu| !(1 << cpu)),
            rates: std::array::from_fn(|index| rate(events.get(index), online)),
            offsets,
            lock: lock.unwrap_or_else(LockLayout::zeroed),
            lookup: fallback.map_or_else(Zeroable::zeroed, |it| it.layout),
            runtimes,
            context,
            keys_per_round: limits.stacks.div_ceil(2),
            probes,
            fatal,
            filtered_events: events
                .iter()
                .zip(0..)
                .map(|(e, n)| u64::from(has_filter(e)) << n)
                .sum(),
        };
        let only_if = |is_wanted: bool, size| if is_wanted { size } else { 1 };
        let for_probes = |size| only_if(probes.first_spare != 0, size);
        let for_heap = |size| only_if(probes.heap_event != u32::MAX, size);
        let for_crashes = |size| only_if(fatal.crash_event != u32::MAX, size);
        let calling_threads = CALLING_THREADS.0 * cpus + CALLING_THREADS.1;
        let cells = limits.unwind_rows_bytes / size_of::<Cell>() as u32;

        let log_level = log::max_level() as u8;
        let mut loader = loader::new();
        loader.override_global("SETUP", &setup, true).override_global(
            aya_log::LEVEL,
            &log_level,
            true,
        );
        for (name, entries) in [
            ("FOLLOWED", if setup.scope == SCOPE_FOLLOWED { FOLLOWED_WORDS } else { 1 }),
            ("PROCESSES", limits.processes),
            ("CALLS", calling_threads),
            ("FORKS", calling_threads),
            ("CHANGES", ring_bytes(limits.change_ring_bytes)),
            ("STACKS", ring_bytes(limits.stack_ring_bytes)),
            ("EVEN_COUNTS", limits.stacks),
            ("ODD_COUNTS", limits.stacks),
            ("COUNTERS", cpus),
            ("SCRATCH", cpus - 1 + for_probes(1 + SPARE_SCRATCHES)),
            (
                "PREDICATES",
                only_if(setup.filtered_events != 0, (MAX_EVENTS * MAX_PREDICATES) as u32),
            ),
            ("RATES", at_rate.map_or(1, |_| RATE_SLOTS)),
            ("CONTEXTS", ring_bytes(if has_context { limits.context_ring_bytes } else { 0 })),
            ("PUBLISHERS", if context.published == 1 { limits.processes.div_ceil(4) } else { 1 }),
            ("WAITING", off_cpu.map_or(1, |_| limits.waits)),
            ("WAITS", ring_bytes(off_cpu.map_or(0, |_| limits.event_ring_bytes))),
            ("MAPPINGS", ring_bytes(for_mappings(limits.event_ring_bytes))),
            ("MAPPING_LOSSES", for_mappings(LOSS_SLOTS)),
            ("PROBED", for_probes(limits.probed_processes)),
            ("BREAKPOINTS", for_probes(BREAKPOINT_SLOTS)),
            ("ALLOCATIONS", for_heap(8 * calling_threads)),
            ("BLOCKS", for_heap(limits.blocks)),
            ("HEAP", ring_bytes(for_heap(limits.event_ring_bytes))),
            ("HEAP_LOSSES", for_heap(LOSS_SLOTS)),
            ("FAULTS", for_crashes(calling_threads)),
            ("CRASHED", for_crashes(calling_threads)),
            ("VICTIMS", ring_bytes(only_if(fatal.oom_event != u32::MAX, VICTIM_RING_BYTES))),
            // Few processes run often enough to be sampled twice in the same code.
            ("HOT_RANGES", 32 * cpus + (limits.processes / 32).clamp(192, 4096)),
            ("INTERPRETERS", limits.processes.div_ceil(4)),
            ("VMS", limits.vms()),
            ("CHUNKS", cells / CELLS_PER_CHUNK),
            ("ARENA", cells),
            ("AYA_LOGS", ring_bytes(LOG_BYTES)),
            ("COLD", ring_bytes(limits.cold_ring_bytes)),
        ] {
            loader.map_max_entries(name, entries);
        }
        let bytes = fallback.map_or(cairn_ebpf::OBJECT, |it| it.object);
        let ebpf = loader.load(bytes).map_err(during("create the BPF maps"))?;
        // Linux 5.15 has no tree that the `mmap_lock` hooks can read.
        let mut object =
            Self { ebpf, lock: lock.filter(|_| fallback.is_none()), fallback, has_sched_exit };
        if fallback.is_some() {
            fallback::prove(object.program("probe_lookup")?)?;
        }
        Ok(object)
    }

    pub fn map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, StartError> {
        self.untyped_map(name)?.try_into().map_err(during(format!("open the BPF map {name}")))
    }

    pub fn borrowed_map<'a, M>(&'a mut self, name: &str) -> Result<M, StartError>
    where
        M: TryFrom<&'a mut Map, Error = MapError>,
    {
        let map = self.ebpf.map_mut(name).ok_or_else(|| missing(name))?;
        map.try_into().map_err(during(format!("open the BPF map {name}")))
    }

    pub fn untyped_map(&mut self, name: &str) -> Result<Map, StartError> {
        self.ebpf.take_map(name).ok_or_else(|| missing(name))
    }

    pub fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P, StartError>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self.ebpf.program_mut(name).ok_or_else(|| missing(name))?;
        program.try_into().map_err(loading(name))
    }

    pub fn sampler(&mut self) -> Result<ProgramFd, StartError> {
        let program: &mut PerfEvent = self.program("sample")?;
        program.load().map_err(loading("sample"))?;
        program.fd().map_err(loading("sample"))?.try_clone().map_err(loading("sample"))
    }

    /// For a perf event that is a uprobe or a kprobe.
    pub fn probe_program(&mut self) -> Result<ProgramFd, StartError> {
        let program: &mut UProbe = self.program(PROBE_PROGRAM)?;
        if program.fd().is_err() {
            program.load().map_err(loading(PROBE_PROGRAM))?;
        }
        program.fd().map_err(loading(PROBE_PROGRAM))?.try_clone().map_err(loading(PROBE_PROGRAM))
    }

    /// `None` once the map has been taken.
    pub fn map_descriptor(&self, name: &str) -> Option<BorrowedFd<'_>> {
        let (Map::Array(map)
        | Map::ArrayOfMaps(map)
        | Map::CgroupArray(map)
        | Map::HashMap(map)
        | Map::LruHashMap(map)
        | Map::PerCpuArray(map)
        | Map::RingBuf(map)) = self.ebpf.map(name)?
        else {
            return None;
        };
        Some(map.fd().as_fd())
    }

    /// Frees the programs' instructions. Each program has a copy of every function that it calls.
    pub fn into_loaded(mut self) -> Result<Loaded, StartError> {
        let programs = self.ebpf.programs().filter_map(|(name, program)| {
            Some(program.fd().ok()?.try_clone().map_err(loading(name)))
        });
        let programs = Result::from_iter(programs)?;
        let names = Vec::from_iter(self.ebpf.maps().map(|(name, _)| name.to_owned()));
        let maps = names.iter().filter_map(|name| self.ebpf.take_map(name)).collect();
        Ok(Loaded { _programs: programs, _maps: maps })
    }

    pub fn logger(&mut self) -> Result<EbpfLogger<&'static dyn log::Log>, StartError> {
        EbpfLogger::init(&mut self.ebpf).map_err(during("open the BPF programs' log"))
    }
}

/// The kernel puts a program's name at the top of its stack, and that near the top of its addresses.
fn address_mask() -> u64 {
    u64::MAX >> (rustix::param::linux_execfn().as_ptr() as u64 | 1).leading_zeros()
}

fn has_filter(event: &Event) -> bool {
    matches!(event, Event::Tracepoint { filter: Some(_), .. })
}

fn rate(event: Option<&Event>, cpus: u64) -> RateSetup {
    let on_the_node = |frequency: u64| RateSetup { period: 0, interval: 1_000_000_000 / frequency };
    match (event.and_then(Event::wait_frequency), event.and_then(Event::subsampled_frequency)) {
        (Some(frequency), _) => on_the_node(frequency.into()),
        (_, Some(each)) => on_the_node(u64::from(each) * cpus),
        _ => RateSetup { period: event.map_or(0, Event::period), interval: 0 },
    }
}

pub fn loading<E: std::error::Error + 'static>(program: &str) -> impl FnOnce(E) -> StartError {
    during(format!("load the BPF program {program}"))
}

/// What the kernel holds for all of this process's maps.
pub fn map_bytes() -> u64 {
    const RING: u64 = 27;
    let descriptors = std::fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten();
    let maps = descriptors.filter_map(|entry| {
        let text = std::fs::read_to_string(entry.path()).ok()?;
        let number =
            |key| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
        // Before Linux 6.4 a ring's `memlock` is zero.
        let bytes = if number("map_type:")? == RING { "max_entries:" } else { "memlock:" };
        Some((number("map_id:")?, number(bytes)?))
    });
    HashMap::<u64, u64>::from_iter(maps).values().sum()
}

fn missing(name: &str) -> StartError {
    StartError::Failed {
        action: format!("find {name} in the BPF object"),
        cause: "it is stale; run `cargo xtask build-ebpf`".to_owned(),
    }
}
