//! Samples perf counters and tracepoints. The cookie of each attachment is its event's index.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::{PerfEventContext, TracePointContext};
use cairn_ebpf::sampling::Ticket;

use crate::helpers::{cookie, now, tracepoint_programs};
use crate::maps::setup;
use crate::sampler::{Occasion, Target};
use crate::{arch, pace};

#[perf_event]
fn sample(ctx: PerfEventContext) {
    // SAFETY: the context is the event's.
    let (period, address) = unsafe { ((*ctx.ctx).sample_period, (*ctx.ctx).addr) };
    let event = cookie(&ctx);
    let interval = pace::of(event).interval;
    let (weight, now) = if interval == 0 {
        (period, 0)
    } else {
        let now = now();
        (pace::draw(event, interval, now), now)
    };
    if weight == 0 {
        return;
    }
    let Some(target) = Target::current() else { return };
    let occasion = Occasion {
        in_kernel: arch::interrupted_the_kernel(&ctx),
        is_fault: setup!(fault_events) != 0 && setup!(fault_events) >> (event % 32) & 1 == 1,
        address,
        ..Occasion::new(event, weight)
    };
    if target.sample(&ctx, &occasion) != Ticket::NONE {
        pace::charge(event, interval, now, weight);
    }
}

tracepoint_programs!(hit);

/// The kernel runs a tracepoint's programs at every hit, whatever period its perf event has.
#[inline(always)]
fn hit(ctx: TracePointContext) {
    let (event, now) = (cookie(&ctx), now());
    let pace = pace::of(event);
    let weight = if pace.period == 0 { pace::draw(event, pace.interval, now) } else { pace.period };
    if weight == 0 {
        return;
    }
    let Some(target) = Target::current() else { return };
    if pace.period != 0 && !pace::completes(event, pace.period) {
        return;
    }
    if target.sample(&ctx, &Occasion::new(event, weight)) != Ticket::NONE {
        pace::charge(event, pace.interval, now, weight);
    }
}
