//! Samples perf counters and tracepoints. The cookie of each attachment is its event's index.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::{PerfEventContext, TracePointContext};
use cairn_ebpf::filter::MAX_PREDICATES;
use cairn_ebpf::sampling::{StackId, Tag};

use crate::filter::passes_filter;
use crate::helpers::{cookie, cpu, now, opaque, shared, thread_key, tracepoint_programs};
use crate::maps::{COUNTERS, setup};
use crate::sampler::{Occurrence, Target};
use crate::{arch, rate};

#[perf_event]
fn sample(ctx: PerfEventContext) {
    // SAFETY: the context is the event's.
    let (mut period, address) = unsafe { ((*ctx.ctx).sample_period, (*ctx.ctx).addr) };
    let event = cookie(&ctx);
    if event == setup!(cpu_event) {
        // Some kernels give a late tick the time of those that it has missed. They count as skipped
        // here, since OTLP has only counts of samples, and must come to the same time as a push.
        period = setup!(cpu_period);
        let skipped = skipped_ticks(period);
        // Every idle task has this ID.
        if thread_key() == 0 {
            return;
        }
        if skipped != 0
            && Target::current().is_some()
            && let Some(counters) = COUNTERS.get_ptr_mut(cpu())
        {
            shared!(counters.skipped).add(skipped);
        }
    }
    // The rate of wall time is that of its waits.
    let is_wall = event == setup!(off_cpu_event);
    let interval = if is_wall { 0 } else { rate::of(event).interval };
    let (weight, now) = if interval == 0 {
        (period, 0)
    } else {
        let now = now();
        (rate::draw(event, interval, now), now)
    };
    if weight == 0 {
        return;
    }
    let Some(target) = Target::current() else { return };
    let occurrence = Occurrence {
        tag: if is_wall { Tag::Running as u8 } else { 0 },
        in_kernel: arch::interrupted_the_kernel(&ctx),
        is_fault: setup!(fault_events) != 0 && setup!(fault_events) >> (event % 32) & 1 == 1,
        address,
        ..Occurrence::new(event, weight)
    };
    if target.sample(&ctx, &occurrence) != StackId::NONE {
        rate::charge(event, interval, now, weight);
    }
}

/// The ticks of this CPU's clock that have passed unseen since the last one.
///
/// The kernel runs no sampler while the CPU is inside another tracing program or some calls of
/// `bpf(2)`, nor while it throttles the event. It leaves no trace of that but the gap.
#[inline(always)]
fn skipped_ticks(period: u64) -> u64 {
    let Some(counters) = COUNTERS.get_ptr_mut(cpu()) else { return 0 };
    let (next, now) = (shared!(counters.next_tick), now());
    // A tick that is late does not delay the next, so only an early one corrects the timetable.
    let due = if next.get() == 0 { now } else { next.get().min(now) };
    let skipped = (now - due).checked_div(period).unwrap_or(0);
    next.set(due + (skipped + 1) * period);
    skipped
}

tracepoint_programs!(hit);

/// The kernel runs a tracepoint's programs at every hit, whatever period its perf event has.
#[inline(always)]
fn hit(ctx: TracePointContext) {
    let (event, now) = (cookie(&ctx), now());
    let Some(target) = Target::current() else { return };
    if setup!(filtered_events) != 0
        && setup!(filtered_events) >> (event % 32) & 1 == 1
        && passes_filter(event.wrapping_mul(MAX_PREDICATES as u32), opaque(ctx.as_ptr() as u64))
            == 0
    {
        return;
    }
    let weight = rate::weigh_hit(event, now);
    if weight != 0 && target.sample(&ctx, &Occurrence::new(event, weight)) != StackId::NONE {
        rate::charge(event, rate::of(event).interval, now, weight);
    }
}
