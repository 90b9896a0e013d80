//! The seam to the kernel: loads the BPF programs, and opens their maps and the perf events.

mod btf;
mod cgroup;
mod counts;
mod cpus;
mod error;
mod fallback;
mod filter;
mod hooks;
mod interpreters;
mod key_set;
mod loader;
mod machine;
mod mappings;
mod multi;
mod object;
mod offsets;
mod perf;
pub mod preflight;
mod processes;
mod ring;
mod settings;
mod setups;
mod shared;
mod tables;
mod tracefs;
mod uprobes;
mod version;

use aya_log::EbpfLogger;
use cairn_profile::Event;

pub use crate::budget::Limits;
pub use cgroup::TargetCgroup;
pub use counts::{Counters, Counts};
pub use cpus::{CpuEvents, Hotplug};
pub use error::{FULL_KERNEL, NEWER_KERNEL, StartError, during};
pub use fallback::MISSING_WHEN_REDUCED;
#[cfg(any(test, fuzzing))]
pub use filter::fuzz as fuzz_filter;
pub use hooks::{CodeHooks, Hooks};
pub use interpreters::{InterpreterMap, PublisherMap, VmMap};
pub use key_set::KeySet;
pub use machine::sysctl;
pub use mappings::{Lost, MappingLosses, MappingStream};
pub use perf::PerfRing;
pub use processes::{Followed, Generations};
pub use ring::Ring;
pub use settings::{Features, HookChoice, Scope};
pub use tables::UnwindTables;
pub use uprobes::{BlockMap, Breakpoint, ProbeLink, ProbedMap, Uprobes, settle_probes};

/// Cairn's maps and rings, and the means to open each CPU's events.
///
/// Nothing is pinned, so all of it goes when its descriptors are closed.
pub struct Kernel {
    pub code_hooks: CodeHooks,
    /// Whether it lacks what [`MISSING_WHEN_REDUCED`] lists.
    pub is_reduced: bool,
    /// The memory of the maps and rings.
    pub bytes: u64,
    pub cgroup: Option<TargetCgroup>,
    pub cpus: CpuEvents,
    pub followed: Followed,
    /// The cgroups and processes that the sampler passes over.
    pub ignored: KeySet,
    /// The stacks whose frames the sampler need not send.
    pub known: KeySet,
    pub generations: Generations,
    pub changes: Ring,
    pub stacks: Ring,
    pub cold: Ring,
    pub contexts: Ring,
    pub publishers: PublisherMap,
    pub waits: Ring,
    pub mappings: Ring,
    pub mapping_losses: MappingLosses,
    /// `None` unless an event probes processes.
    pub probes: Option<(Uprobes, ProbedMap)>,
    pub heap: Ring,
    pub heap_losses: MappingLosses,
    pub blocks: BlockMap,
    pub victims: Ring,
    pub counts: Counts,
    pub counters: Counters,
    pub tables: UnwindTables,
    pub interpreters: InterpreterMap,
    pub vms: VmMap,
    pub log: EbpfLogger<&'static dyn log::Log>,
}

impl Kernel {
    /// Loads the programs and attaches the hooks. No CPU is sampled yet.
    ///
    /// With `Scope::Launched`, the main thread is the one whose children are followed.
    pub fn load(
        scope: &Scope,
        events: &[Event],
        limits: &Limits,
        features: Features,
        hooks: HookChoice,
        allow_unsafe_kernel: bool,
    ) -> Result<(Self, Hooks), StartError> {
        preflight::check(events, allow_unsafe_kernel)?;
        preflight::raise_descriptor_limit();
        let mut object = object::Object::load(scope, events, limits, features)?;
        object.fallback.iter().for_each(fallback::Fallback::log);
        let rings = crate::budget::Host::get().cpus
            * u64::from(machine::ring_bytes(limits.tracking_ring_bytes));
        let code_hooks = CodeHooks::choose(&mut object, hooks)?;
        let probes = match events.iter().any(Event::probes_processes) {
            true => Some((Uprobes::load(&mut object)?, ProbedMap::open(&mut object, "PROBED")?)),
            false => None,
        };
        let counters = Counters::open(&mut object)?;
        let kernel = Self {
            code_hooks,
            is_reduced: object.fallback.is_some_and(|it| it.is_reduced()),
            bytes: object::map_bytes() + rings,
            cgroup: TargetCgroup::select(&mut object, scope)?,
            log: object.logger()?,
            followed: Followed::open(&mut object, scope)?,
            ignored: KeySet::open(&mut object, "IGNORED")?,
            known: KeySet::open(&mut object, "KNOWN")?,
            generations: Generations::open(&mut object)?,
            changes: Ring::open(&mut object, "CHANGES")?,
            stacks: Ring::open(&mut object, "STACKS")?,
            cold: Ring::open(&mut object, "COLD")?,
            contexts: Ring::open(&mut object, "CONTEXTS")?,
            publishers: PublisherMap::open(&mut object, "PUBLISHERS")?,
            waits: Ring::open(&mut object, "WAITS")?,
            mappings: Ring::open(&mut object, "MAPPINGS")?,
            mapping_losses: MappingLosses::open(&mut object, "MAPPING_LOSSES")?,
            probes,
            heap: Ring::open(&mut object, "HEAP")?,
            heap_losses: MappingLosses::open(&mut object, "HEAP_LOSSES")?,
            blocks: object.map("BLOCKS")?,
            victims: Ring::open(&mut object, "VICTIMS")?,
            counts: Counts::open(&mut object, limits.stacks)?,
            counters: counters.clone(),
            tables: UnwindTables::open(&mut object)?,
            interpreters: InterpreterMap::open(&mut object, "INTERPRETERS")?,
            vms: VmMap::open(&mut object, "VMS")?,
            cpus: CpuEvents {
                sampler: object.sampler()?,
                counters,
                events: events.to_vec(),
                ring_bytes: limits.tracking_ring_bytes,
            },
        };
        Ok((kernel, Hooks::for_sampling(object, code_hooks, events, features.has_wakers())?))
    }
}
