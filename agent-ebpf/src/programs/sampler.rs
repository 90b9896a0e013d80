//! Takes a sample: finds its stack, and counts it.

use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::{
    bpf_current_task_under_cgroup, bpf_get_current_cgroup_id, bpf_get_stack, bpf_ringbuf_output,
};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::warn;
use cairn_ebpf::sampling::{Count, MAX_FRAMES, SampleHeader, cgroups_key, ignored_slot, mix};
use cairn_ebpf::setup::{RoundTally, SCOPE_CGROUP};
use cairn_ebpf::tracking::Generation;
use cairn_ebpf::unwind::Truncation;

use crate::arch;
use crate::changes::wake_when_filling;
use crate::cold;
use crate::helpers::{cpu, now, repeat, shared};
use crate::maps::{CGROUP, COUNTS, IGNORED, ROUND, SCRATCH, STACKS, TALLIES, setup};
use crate::process::{State, tracked_pid};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::walk::walk;

/// The kernel's own default limit.
const MAX_KERNEL_FRAMES: usize = 127;

#[perf_event]
fn sample(ctx: PerfEventContext) {
    let task = Task::current();
    let Some(pid) = tracked_pid(task).filter(|_| is_in_cgroup()) else {
        return;
    };
    let (Some(round), Some(tally), Some(scratch)) =
        (ROUND.get_ptr_mut(0), TALLIES.get_ptr_mut(cpu()), SCRATCH.get_ptr_mut(cpu()))
    else {
        return;
    };
    let round = shared!(round).get();
    // SAFETY: the scratch is this CPU's, and the kernel does not nest programs of this type. The
    // tally is a map's value.
    let (scratch, tally) = unsafe { (&mut *scratch, &raw mut (*tally).rounds[round as usize % 2]) };
    describe(&ctx, task, pid, &mut scratch.header.sample);
    if is_ignored(&scratch.header.sample) {
        return;
    }
    shared!(tally.taken).add(1);

    scratch.header.sample.round = round;
    if arch::interrupted_the_kernel(&ctx) {
        take_kernel_frames(&ctx, scratch);
    }
    if scratch.frames() >= MAX_KERNEL_FRAMES {
        scratch.truncate(Truncation::Depth);
    } else if has_user_stack(task, scratch) {
        date(&mut scratch.header.sample);
        scratch.header.registers = scratch.saved.to_registers();
        if !walk(scratch) {
            locate(&mut scratch.header.sample);
            let Err(reason) = cold::send(scratch) else {
                return;
            };
            let pushed = scratch.push(scratch.header.registers.instruction());
            scratch.truncate(pushed.err().unwrap_or(reason));
        }
    }
    count(&ctx, scratch, tally);
}

#[inline(always)]
fn is_in_cgroup() -> bool {
    let cgroups = core::ptr::from_ref(&CGROUP).cast_mut().cast();
    // SAFETY: `cgroups` is a cgroup array.
    setup!(scope) != SCOPE_CGROUP || unsafe { bpf_current_task_under_cgroup(cgroups, 0) } == 1
}

#[inline(always)]
fn is_ignored(sample: &SampleHeader) -> bool {
    let holds =
        |key| IGNORED.get_ptr_mut(ignored_slot(key)).is_some_and(|slot| shared!(slot).get() == key);
    holds(sample.identity) || holds(cgroups_key(sample.key.cgroup, sample.pids_cgroup))
}

#[inline(always)]
fn describe(ctx: &PerfEventContext, task: Task, pid: u32, sample: &mut SampleHeader) {
    let leader = task.leader();
    sample.key.event = 0;
    sample.key.pid = pid;
    sample.key.generation = Generation(0);
    // SAFETY: the helper takes nothing, and the context is the event's.
    (sample.key.cgroup, sample.weight) =
        unsafe { (bpf_get_current_cgroup_id(), (*ctx.ctx).sample_period) };
    sample.time = now();
    sample.born = leader.start_time();
    sample.comm = bytemuck::cast(leader.comm());
    sample.pids_cgroup = task.pids_cgroup();
    let [comm_start, comm_end]: [u64; 2] = bytemuck::cast(sample.comm);
    let place = cgroups_key(sample.key.cgroup, sample.pids_cgroup);
    let process = mix(mix(mix(place, pid.into()), sample.born), task.execs());
    sample.identity = mix(mix(process, comm_start), comm_end);
    sample.key.stack = sample.identity;
    sample.kernel_frames = 0;
    sample.user_frames = 0;
    sample.truncation = 0;
}

/// Adds what only a record needs, and a count does not.
#[inline(always)]
fn locate(sample: &mut SampleHeader) {
    let task = Task::current();
    sample.tid = task.tid();
    sample.mount_namespace = task.mount_namespace();
    sample.kernel_thread = task.flags().is_kernel_thread().into();
}

/// Sets the generation, and a time at which it held.
#[inline(always)]
fn date(sample: &mut SampleHeader) {
    let state = State::of(sample.key.pid);
    let before = state.and_then(State::generation);
    sample.time = now();
    let after = state.and_then(State::generation);
    sample.key.generation = match before {
        Some(generation) if before == after => generation,
        _ => Generation::changing(sample.time),
    };
}

#[inline(always)]
fn take_kernel_frames(ctx: &PerfEventContext, scratch: &mut Scratch) {
    // SAFETY: the words have room for that many frames.
    let bytes = unsafe {
        bpf_get_stack(
            ctx.as_ptr(),
            scratch.words.as_mut_ptr().cast(),
            MAX_KERNEL_FRAMES as u32 * 8,
            0,
        )
    };
    scratch.header.sample.kernel_frames = (bytes.max(0) as u64 / 8) as u16;
    repeat(scratch.frames() as u32, |index| {
        scratch.mix(scratch.words[black_box(index as usize) % (MAX_KERNEL_FRAMES + 1)]);
        ControlFlow::Continue(())
    });
}

#[inline(always)]
fn has_user_stack(task: Task, scratch: &mut Scratch) -> bool {
    scratch.saved.read_current();
    if !task.flags().returns_to_user() || task.mm() == 0 || !scratch.saved.describe_a_stack() {
        return false;
    }
    // The tracepoints do not fire for 32-bit system calls, so nothing is known of such code.
    if scratch.saved.is_32_bit() {
        scratch.truncate(Truncation::Compat);
        return false;
    }
    true
}

#[inline(always)]
fn count(ctx: &PerfEventContext, scratch: &mut Scratch, tally: *mut RoundTally) {
    let sample = &mut scratch.header.sample;
    let SampleHeader { time, weight, round, .. } = *sample;
    let Some(counts) = COUNTS.get(round as u32 % 2) else {
        shared!(tally.counts_full).add(1);
        return;
    };
    if counts.get_ptr(&sample.key).is_none() {
        locate(sample);
        // The frames go first, so that no count is ever without them.
        let ring = core::ptr::from_ref(&STACKS).cast_mut().cast();
        let wake = wake_when_filling(&STACKS);
        // No call may come between this bound and its use: older verifiers lose the bounds of a
        // number that waits on the stack.
        let length = (size_of::<SampleHeader>() + scratch.frames().min(MAX_FRAMES) * 8) as u64;
        let record = (&raw mut scratch.header.sample).cast();
        // SAFETY: the words follow the header, and `length` is within the two.
        if unsafe { bpf_ringbuf_output(ring, record, length, wake) } != 0 {
            shared!(tally.stack_ring_full).add(1);
            return;
        }
        // If this fails, whether for want of room or because another CPU was quicker shows below.
        let first = Count { samples: 1, weight, last: time };
        if counts.insert(&scratch.header.sample.key, first, BPF_NOEXIST.into()).is_ok() {
            return;
        }
    }
    match counts.get_ptr_mut(&scratch.header.sample.key) {
        Some(count) => {
            shared!(count.samples).add(1);
            shared!(count.weight).add(weight);
            shared!(count.last).set(time);
        }
        None => {
            if shared!(tally.counts_full).add(1) == 0 {
                warn!(
                    ctx,
                    "the map of counts is full, so new stacks are dropped; raise limits.stacks"
                );
            }
        }
    }
}
