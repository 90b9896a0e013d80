//! Takes a sample: finds its stack, and counts it.

use core::ffi::c_void;
use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::{
    bpf_current_task_under_cgroup, bpf_get_current_cgroup_id, bpf_get_stack, bpf_ringbuf_output,
};
use cairn_ebpf::context::MAX_CHOSEN_THREADS;
use cairn_ebpf::sampling::{
    Count, MAX_RECORD_FRAMES, SampleHeader, StackId, cgroups_key, key_slot, mix,
};
use cairn_ebpf::setup::{MAX_EVENTS, RoundCounters, SCOPE_CGROUP};
use cairn_ebpf::tracking::Generation;
use cairn_ebpf::unwind::Truncation;

use crate::changes::wake_when_filling;
use crate::helpers::{cpu, now, repeat, shared};
use crate::maps::{CGROUP, CONTROL, COUNTERS, COUNTS, IGNORED, KNOWN, SCRATCH, STACKS, setup};
use crate::process::{State, tracked_pid};
use crate::scratch::{Scratch, claim};
use crate::start::Start;
use crate::task::Task;
use crate::walk::walk;
use crate::{cold, context, fault, interpreter, start};

/// The kernel's own default limit.
const MAX_KERNEL_FRAMES: usize = 127;

/// What a sample is of.
pub struct Occurrence {
    pub event: u32,
    pub weight: u64,
    /// A `Tag`, or zero.
    pub tag: u8,
    /// Whether the sample has kernel frames.
    pub in_kernel: bool,
    pub start: Start,
    /// Whether it is of a page fault at `address`.
    pub is_fault: bool,
    pub address: u64,
}

impl Occurrence {
    #[inline(always)]
    pub fn new(event: u32, weight: u64) -> Self {
        let start = Start::Here;
        Self { event, weight, tag: 0, in_kernel: true, start, is_fault: false, address: 0 }
    }
}

/// The current task, if it is one to profile.
#[derive(Clone, Copy)]
pub struct Target {
    pub pid: u32,
    pub round: u64,
}

#[inline(always)]
pub fn current_round() -> u64 {
    CONTROL.get_ptr_mut(0).map_or(0, |control| shared!(control.round).get())
}

#[inline(always)]
pub fn is_sampling() -> bool {
    CONTROL.get_ptr_mut(0).is_some_and(|control| shared!(control.sampling).get() == 1)
}

impl Target {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        let target = Self::of_any_thread()?;
        (setup!(context.chosen_threads[0]) == 0 || is_chosen_thread() == 1).then_some(target)
    }

    /// The current task, if its process is one to profile.
    #[inline(always)]
    pub fn of_any_thread() -> Option<Self> {
        let control = CONTROL.get_ptr_mut(0)?;
        let pid = tracked_pid(Task::current())?;
        let wanted = shared!(control.sampling).get() == 1
            && shared!(control.launching).get() != pid.into()
            && is_in_cgroup();
        wanted.then(|| Self { pid, round: shared!(control.round).get() })
    }

    #[inline(always)]
    pub fn sample(self, ctx: &impl EbpfContext, occurrence: &Occurrence) -> StackId {
        let (Some(counters), Some(scratch)) =
            (COUNTERS.get_ptr_mut(cpu()), SCRATCH.get_ptr_mut(cpu()))
        else {
            return StackId::NONE;
        };
        let event = black_box(occurrence.event as usize) % MAX_EVENTS;
        // SAFETY: the counters are a map's value.
        let counters = unsafe { &raw mut (*counters).rounds[self.round as usize % 2][event] };
        let Some(scratch) = claim(scratch) else {
            // SAFETY: the sample that this one has interrupted does not use that field.
            let sample = unsafe { &mut (*scratch).interrupting };
            describe(self, occurrence, sample);
            if !is_ignored(sample) {
                shared!(counters.taken).add(1);
                shared!(counters.sampler_busy).add(1);
            }
            return StackId::NONE;
        };
        scratch.start = occurrence.start as u64;
        describe(self, occurrence, &mut scratch.header.sample);
        let mut stack_id = StackId::NONE;
        if !is_ignored(&scratch.header.sample) {
            shared!(counters.taken).add(1);
            take_kernel_frames(ctx.as_ptr(), occurrence, scratch);
            if take_user_frames(scratch) == Taken::Sent || count(scratch, counters) {
                stack_id = context::send(scratch.header.sample.key.stack_id());
            }
        }
        black_box(());
        let scratch = &raw mut *scratch;
        shared!(scratch.busy).set(0);
        stack_id
    }
}

#[derive(PartialEq)]
enum Taken {
    /// The stack is in the scratch, whole or truncated.
    Here,
    /// The agent finishes the stack, and counts it.
    Sent,
}

#[inline(always)]
fn take_user_frames(scratch: &mut Scratch) -> Taken {
    if usize::from(scratch.header.sample.kernel_frames) >= MAX_KERNEL_FRAMES {
        scratch.truncate(Truncation::Depth);
    } else if begin_user_stack(scratch) {
        interpreter::add_frames(scratch);
        if !walk(scratch) {
            locate(&mut scratch.header.sample);
            // The frames so far do not tell this sample's stack ID from another's.
            let so_far = scratch.header.sample.key.stack;
            scratch.mix(scratch.header.sample.time ^ u64::from(cpu()) << 48);
            let Err(reason) = cold::send(scratch) else {
                return Taken::Sent;
            };
            scratch.header.sample.key.stack = so_far;
            let pushed = scratch.push(scratch.header.registers.instruction());
            scratch.truncate(pushed.err().unwrap_or(reason));
        }
    }
    Taken::Here
}

#[inline(always)]
fn is_in_cgroup() -> bool {
    let cgroups = core::ptr::from_ref(&CGROUP).cast_mut().cast();
    // SAFETY: `cgroups` is a cgroup array.
    setup!(scope) != SCOPE_CGROUP || unsafe { bpf_current_task_under_cgroup(cgroups, 0) } == 1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_chosen_thread() -> u32 {
    let tid = Task::current().tid();
    (0..MAX_CHOSEN_THREADS).any(|index| setup!(context.chosen_threads[index]) == tid).into()
}

#[inline(never)]
fn is_ignored(sample: &SampleHeader) -> bool {
    let holds =
        |key| IGNORED.get_ptr_mut(key_slot(key)).is_some_and(|slot| shared!(slot).get() == key);
    holds(sample.identity) || holds(cgroups_key(sample.key.cgroup, sample.pids_cgroup))
}

#[inline(never)]
fn describe(Target { pid, round }: Target, occurrence: &Occurrence, sample: &mut SampleHeader) {
    let task = Task::current();
    let leader = task.leader();
    sample.key.event = occurrence.event;
    sample.key.pid = pid;
    sample.key.generation = Generation(0);
    // SAFETY: takes nothing.
    sample.key.cgroup = unsafe { bpf_get_current_cgroup_id() };
    sample.weight = occurrence.weight;
    sample.round = round;
    sample.tag = occurrence.tag;
    sample.time = now();
    sample.born = leader.start_time();
    sample.comm = bytemuck::cast(leader.comm());
    sample.pids_cgroup = task.pids_cgroup();
    let [comm_start, comm_end]: [u64; 2] = bytemuck::cast(sample.comm);
    let place = cgroups_key(sample.key.cgroup, sample.pids_cgroup);
    let process = mix(mix(mix(place, pid.into()), sample.born), task.execs());
    sample.identity = mix(mix(process, comm_start), comm_end);
    sample.key.stack = mix(sample.identity, occurrence.tag.into());
    sample.fault_mapping_words = 0;
    sample.kernel_frames = 0;
    sample.user_frames = 0;
    sample.truncation = 0;
    sample.interpreted_frames = 0;
    sample.interpreted_truncation = 0;
}

/// Adds what only a record needs, and a count does not.
#[inline(never)]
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

#[inline(never)]
fn take_kernel_frames(ctx: *mut c_void, occurrence: &Occurrence, scratch: &mut Scratch) {
    if setup!(fault_events) != 0 && occurrence.is_fault {
        fault::name(scratch, occurrence.address);
    }
    if occurrence.in_kernel {
        let first = scratch.frames() % (2 * fault::MAX_WORDS);
        // SAFETY: the words have room for that many frames.
        let bytes = unsafe {
            let frames = scratch.words.as_mut_ptr().add(first);
            bpf_get_stack(ctx, frames.cast(), MAX_KERNEL_FRAMES as u32 * 8, 0)
        };
        scratch.header.sample.kernel_frames = (bytes.max(0) as u64 / 8) as u16;
    }
    const MOST: usize = 2 * (MAX_KERNEL_FRAMES + 1);
    repeat(scratch.frames().min(MOST) as u32, |index| {
        scratch.mix(scratch.words[black_box(index as usize) % MOST]);
        ControlFlow::Continue(())
    });
}

/// Reads the registers, and returns whether there is a stack to unwind.
#[inline(never)]
fn begin_user_stack(scratch: &mut Scratch) -> bool {
    let task = Task::current();
    scratch.saved.read_current();
    if start::is_needed() && start::adjust_start() == 0 {
        return false;
    }
    // That function has written to the scratch behind the compiler's back.
    let scratch = black_box(scratch);
    if !task.flags().returns_to_user() || task.mm() == 0 || !scratch.saved.describe_a_stack() {
        return false;
    }
    // The tracepoints do not fire for 32-bit system calls, so nothing is known of such code.
    if scratch.saved.is_32_bit() {
        scratch.truncate(Truncation::Compat);
        return false;
    }
    date(&mut scratch.header.sample);
    scratch.header.registers = scratch.saved.to_registers();
    if start::is_needed() && scratch.start == Start::Caller as u64 {
        let position = scratch.header.registers.position();
        scratch.header.registers.step_to(position);
    }
    true
}

/// Sends the frames of a key that is new in this round, unless the agent has them already. Returns
/// false if the ring is full.
#[inline(always)]
fn send_frames(scratch: &mut Scratch) -> bool {
    let Some(control) = CONTROL.get_ptr_mut(0) else { return false };
    let sample = &mut scratch.header.sample;
    // The agent must end the round before the map of counts is full.
    let keys = shared!(control.keys[sample.round as usize % 2]).add(1) + 1;
    let is_half_full = keys == setup!(keys_per_round).into();
    let id = sample.key.stack_id().0;
    if !is_half_full && KNOWN.get_ptr_mut(key_slot(id)).is_some_and(|it| shared!(it).get() == id) {
        return true;
    }
    locate(sample);
    let wake = if is_half_full || shared!(control.asleep).get() == 1 {
        shared!(control.asleep).set(0);
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        wake_when_filling(&STACKS)
    };
    let ring = core::ptr::from_ref(&STACKS).cast_mut().cast();
    // No call may come between this bound and its use: older verifiers lose the bounds of a number
    // that waits on the stack.
    let length = (size_of::<SampleHeader>() + scratch.frames().min(MAX_RECORD_FRAMES) * 8) as u64;
    // SAFETY: the words follow the header, and `length` is within the two.
    unsafe { bpf_ringbuf_output(ring, (&raw mut scratch.header.sample).cast(), length, wake) == 0 }
}

/// Returns whether there was room.
#[inline(never)]
fn count(scratch: &mut Scratch, counters: *mut RoundCounters) -> bool {
    let sample = &mut scratch.header.sample;
    let SampleHeader { time, weight, round, .. } = *sample;
    let Some(counts) = COUNTS.get(round as u32 % 2) else {
        shared!(counters.counts_full).add(1);
        return false;
    };
    if counts.get_ptr(&sample.key).is_none() {
        // The frames go first, so that no count is ever without them.
        if !send_frames(scratch) {
            shared!(counters.stack_ring_full).add(1);
            return false;
        }
        // If this fails, whether for want of room or because another CPU was quicker shows below.
        let first = Count { samples: 1, weight, last: time };
        if counts.insert(&scratch.header.sample.key, first, BPF_NOEXIST.into()).is_ok() {
            return true;
        }
    }
    match counts.get_ptr_mut(&scratch.header.sample.key) {
        Some(count) => {
            shared!(count.samples).add(1);
            shared!(count.weight).add(weight);
            shared!(count.last).set(time);
            true
        }
        None => {
            shared!(counters.counts_full).add(1);
            false
        }
    }
}
