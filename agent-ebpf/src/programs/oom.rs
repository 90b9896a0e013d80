//! Samples the thread whose request for memory has made the kernel kill a process.
//!
//! The killer sends SIGKILL, and then marks its victim. It also marks tasks that were dying anyway,
//! and before Linux 6.9 it says only the victim's number. So the signal tells who was killed.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cairn_ebpf::fatal::{CGROUP_DEPTH, CGROUP_NAME_BYTES};
use cairn_ebpf::sampling::StackId;
use cairn_ebpf::setup::SCOPE_CGROUP;

use crate::helpers::{cpu, shared};
use crate::maps::{COUNTERS, VICTIMS, setup};
use crate::process::tracked_pid;
use crate::sampler::{Occurrence, Target, current_round, is_sampling};
use crate::start::Start;
use crate::task::{Task, field};

const SIGKILL: u32 = 9;
/// In place of a signal's details, says that the kernel has sent it.
const SEND_SIG_PRIV: u64 = 1;

#[raw_tracepoint]
fn killing(ctx: RawTracePointContext) {
    if ctx.arg::<u64>(0) as u32 == SIGKILL
        && ctx.arg::<u64>(1) == SEND_SIG_PRIV
        && let Some(counters) = COUNTERS.get_ptr_mut(cpu())
    {
        shared!(counters.killer).set(Task::current().0);
        shared!(counters.killed).set(ctx.arg(2));
    }
}

#[raw_tracepoint]
fn victim_marked(ctx: RawTracePointContext) {
    let victim = take_victim(ctx.arg(0));
    let Some(pid) = tracked_pid(Task(victim)).filter(|_| victim != 0) else { return };
    // Only the current task can be asked whether it is in a cgroup.
    let (target, start) = match Target::of_any_thread() {
        Some(target) => (target, Start::Here),
        None if setup!(scope) == SCOPE_CGROUP || !is_sampling() => return,
        None => (Target { pid, round: current_round() }, Start::Nowhere),
    };
    let occurrence = Occurrence { start, ..Occurrence::new(setup!(fatal.oom_event), 1) };
    let stack_id = target.sample(&ctx, &occurrence);
    if stack_id != StackId::NONE {
        let allocator = if start == Start::Here { target.pid } else { 0 };
        send_victim(victim, stack_id.0, target.round, allocator);
    }
}

/// The task that the current one has just killed, if `marked` is that task or its number, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_victim(marked: u64) -> u64 {
    let Some(counters) = COUNTERS.get_ptr_mut(cpu()) else { return 0 };
    let (killer, killed) = (shared!(counters.killer).get(), shared!(counters.killed).get());
    shared!(counters.killer).set(0);
    let is_marked = marked == killed || marked as u32 == field(killed, setup!(fatal.task_pid));
    if killer == Task::current().0 && is_marked { killed } else { 0 }
}

/// Without room, the sample stays that of the process that asked for the memory. Returns zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_victim(victim: u64, stack_id: u64, round: u64, allocator: u32) -> u32 {
    let Some(mut entry) = VICTIMS.reserve(0) else { return 0 };
    // SAFETY: the record is plain data.
    let (record, leader) = (unsafe { &mut *entry.as_mut_ptr() }, Task(victim).leader());
    let node_of = |cgroup| field::<u64>(cgroup, setup!(offsets.cgroup_kn));
    let set: u64 = field(victim, setup!(offsets.task_cgroups));
    (record.round, record.stack_id, record.allocator) = (round, StackId(stack_id), allocator);
    (record.pid, record.born) = (leader.tid(), leader.start_time());
    record.comm = bytemuck::cast(leader.comm());
    let unified = node_of(field(set, setup!(fatal.css_set_unified)));
    record.cgroup = field(unified, setup!(offsets.kernfs_node_id));
    record.pids_cgroup = Task(victim).pids_cgroup();

    let mut node = match setup!(fatal.css_set_memory) {
        0 => unified,
        memory => node_of(field(field(set, memory), setup!(offsets.css_cgroup))),
    };
    for depth in 0..CGROUP_DEPTH {
        let (to, name) = (&raw mut record.memory_cgroup[depth], setup!(fatal.kernfs_node_name));
        let name = field::<u64>(node, name) as *const c_void;
        // SAFETY: the name has that much room. What cannot be read is empty.
        unsafe { bpf_probe_read_kernel_str(to.cast(), CGROUP_NAME_BYTES as u32, name) };
        node = field(node, setup!(fatal.kernfs_node_parent));
    }
    entry.submit(0);
    0
}
