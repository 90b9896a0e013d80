//! What the programs must be told about the running kernel. It need have the fields that probes,
//! crashes and OOM kills read only if their event is wanted.

use bytemuck::Zeroable;
use cairn_ebpf::fatal::FatalSetup;
use cairn_ebpf::probe::ProbeSetup;
use cairn_ebpf::sampling::COLD_STACK_BYTES;
use cairn_ebpf::setup::{LockLayout, Offsets};
use cairn_profile::Event;

use super::btf::Types;
use super::fallback::Fallback;
use super::machine::possible_cpus;
use super::{Limits, Scope, StartError, offsets};

pub struct Layouts {
    pub offsets: Offsets,
    pub lock: Option<LockLayout>,
    /// `None` if the usual programs will do.
    pub fallback: Option<Fallback>,
    /// Whether the tracepoint `sched_exit_tp` can be used.
    pub has_sched_exit: bool,
    pub probes: ProbeSetup,
    pub fatal: FatalSetup,
}

impl Layouts {
    pub fn read(
        types: &Types,
        scope: &Scope,
        events: &[Event],
        limits: &Limits,
    ) -> Result<Self, StartError> {
        let fallback = Fallback::choose(types)?;
        Ok(Self {
            offsets: offsets::read(types)?,
            lock: offsets::lock_layout(types),
            has_sched_exit: fallback.is_none() && types.arguments("sched_exit_tp").is_some(),
            fallback,
            probes: probes(types, events, scope)?,
            fatal: fatal(types, events, limits)?,
        })
    }
}

fn index_of(events: &[Event], is_wanted: impl Fn(&Event) -> bool) -> u32 {
    events.iter().position(is_wanted).map_or(u32::MAX, |index| index as u32)
}

fn probes(types: &Types, events: &[Event], scope: &Scope) -> Result<ProbeSetup, StartError> {
    let is_urgent = events.iter().any(|it| it.probes_processes() || it.is_fatal());
    let setup = ProbeSetup {
        heap_event: index_of(events, Event::is_heap),
        wakes: (is_urgent && !matches!(scope, Scope::All | Scope::Cgroup(_))).into(),
        ..Zeroable::zeroed()
    };
    if !events.iter().any(Event::probes_processes) {
        return Ok(setup);
    }
    Ok(ProbeSetup {
        first_spare: possible_cpus()?,
        task_utask: types.offset("task_struct", "utask")?,
        utask_active: types.offset("uprobe_task", "active_uprobe")?,
        utask_address: types.offset("uprobe_task", "vaddr")?,
        utask_slot: types.offset("uprobe_task", "xol_vaddr")?,
        ..setup
    })
}

fn fatal(types: &Types, events: &[Event], limits: &Limits) -> Result<FatalSetup, StartError> {
    let setup = FatalSetup {
        crash_event: index_of(events, |it| *it == Event::Crash),
        oom_event: index_of(events, |it| *it == Event::Oom),
        // In a recording, that is more than the 8 MiB at which a stack usually overflows.
        crash_pieces: limits.cold_ring_bytes.min(32 << 20) / 3 / COLD_STACK_BYTES as u32,
        ..Zeroable::zeroed()
    };
    if !events.iter().any(Event::is_fatal) {
        return Ok(setup);
    }
    let node = |field| types.offset("kernfs_node", field);
    Ok(FatalSetup {
        task_pid: types.offset("task_struct", "pid")?,
        task_signal_stack: types.offset("task_struct", "sas_ss_sp")?,
        task_signal_stack_size: types.offset("task_struct", "sas_ss_size")?,
        css_set_unified: types.offset("css_set", "dfl_cgrp")?,
        css_set_memory: match types.enumerator("cgroup_subsys_id", "memory_cgrp_id") {
            Some(index) => types.offset("css_set", "subsys")? + index * 8,
            None => 0,
        },
        kernfs_node_name: node("name")?,
        kernfs_node_parent: node("parent").or_else(|_| node("__parent"))?,
        ..setup
    })
}
