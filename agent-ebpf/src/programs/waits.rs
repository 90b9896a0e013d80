//! Samples the stack of a thread that leaves its CPU, and reports when it is back.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cairn_ebpf::sampling::{StackId, Tag};
use cairn_ebpf::waiting::WaitRecord;

use crate::changes::wake_when_filling;
use crate::helpers::{cpu, now, shared};
use crate::maps::{COUNTERS, WAITING, WAITS, setup};
use crate::rate;
use crate::sampler::{Occurrence, Target, current_round};
use crate::task::Task;

#[raw_tracepoint]
fn switched(ctx: RawTracePointContext) {
    let now = now();
    end(ctx.arg(2), now);
    begin(&ctx, ctx.arg::<u64>(0) & 1 == 1, now);
}

/// Some kernels run no program at a switch away from certain tasks, so that `switched` misses who
/// comes next. This one runs in the thread that is back.
#[raw_tracepoint]
fn resumed(_: RawTracePointContext) {
    let thread = Task::current().0;
    if WAITING.get_ptr(thread).is_some() {
        end(thread, now());
    }
}

#[raw_tracepoint]
fn woken(ctx: RawTracePointContext) {
    if let Some(woken) = WAITING.get_ptr_mut(ctx.arg::<u64>(0))
        && shared!(woken).get() == 0
    {
        shared!(woken).set(now());
    }
}

/// Unlike the tracepoint of `woken`, this one always runs on the CPU that does the waking.
#[raw_tracepoint]
fn waking(ctx: RawTracePointContext) {
    let thread = ctx.arg::<u64>(0);
    let is_asleep = WAITING.get_ptr_mut(thread).is_some_and(|woken| shared!(woken).get() == 0);
    let Some(target) = is_asleep.then(Target::of_any_thread).flatten() else { return };
    let stack_id = target.sample(&ctx, &Occurrence::new(setup!(context.waker_event), 0));
    if stack_id != StackId::NONE {
        // If there is no room, the wait does without its waker.
        send(&WaitRecord { time: 0, round: target.round, thread, stack_id, stride: 0, woken: 0 });
    }
}

#[inline(always)]
fn begin(ctx: &RawTracePointContext, preempted: bool, switched: u64) {
    let event = setup!(off_cpu_event);
    let interval = rate::of(event).interval;
    let stride = rate::draw(event, interval, switched);
    let task = Task::current();
    // The kernel's own threads wait all their lives, and a thread that exits never comes back.
    if stride == 0 || !task.flags().returns_to_user() {
        return;
    }
    let Some(target) = Target::current() else { return };
    let tag = if preempted || task.is_runnable() { Tag::Runnable } else { Tag::Waiting };
    let stack_id = target.sample(ctx, &Occurrence { tag: tag as u8, ..Occurrence::new(event, 0) });
    if stack_id == StackId::NONE {
        return;
    }
    rate::charge(event, interval, switched, stride);
    let woken = if tag == Tag::Runnable { switched } else { 0 };
    let mut record =
        WaitRecord { time: 0, round: target.round, thread: task.0, stack_id, stride, woken };
    let is_followed = WAITING.insert(&record.thread, &record.woken, 0).is_ok();
    // Dated last: the time that the sample took would be multiplied by the stride.
    record.time = now();
    if !is_followed || !send(&record) {
        let _ = WAITING.remove(&record.thread);
        if let Some(counters) = COUNTERS.get_ptr_mut(cpu()) {
            shared!(counters.waits_refused).add(1);
        }
    }
}

#[inline(always)]
fn end(thread: u64, now: u64) {
    let Some(woken) = WAITING.get_ptr_mut(thread) else { return };
    let (woken, round) = (shared!(woken).get(), current_round());
    let record = WaitRecord { time: now, round, thread, stack_id: StackId::NONE, stride: 0, woken };
    let _ = WAITING.remove(&record.thread);
    if !send(&record)
        && let Some(counters) = COUNTERS.get_ptr_mut(cpu())
    {
        shared!(counters.wait_ends_lost).add(1);
    }
}

#[inline(always)]
fn send(record: &WaitRecord) -> bool {
    WAITS.output(record, wake_when_filling(&WAITS)).is_ok()
}
