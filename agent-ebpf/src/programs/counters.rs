//! Samples perf counters and tracepoints. The cookie of each attachment is its event's index.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::{PerfEventContext, TracePointContext};
use cairn_ebpf::sampling::StackId;

use crate::helpers::{cookie, now, tracepoint_programs};
use crate::maps::setup;
use crate::sampler::{Occurrence, Target};
use crate::{arch, rate};

#[perf_event]
fn sample(ctx: PerfEventContext) {
    // SAFETY: the context is the event's.
    let (period, address) = unsafe { ((*ctx.ctx).sample_period, (*ctx.ctx).addr) };
    let event = cookie(&ctx);
    let interval = rate::of(event).interval;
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
        in_kernel: arch::interrupted_the_kernel(&ctx),
        is_fault: setup!(fault_events) != 0 && setup!(fault_events) >> (event % 32) & 1 == 1,
        address,
        ..Occurrence::new(event, weight)
    };
    if target.sample(&ctx, &occurrence) != StackId::NONE {
        rate::charge(event, interval, now, weight);
    }
}

tracepoint_programs!(hit);

/// The kernel runs a tracepoint's programs at every hit, whatever period its perf event has.
#[inline(always)]
fn hit(ctx: TracePointContext) {
    let (event, now) = (cookie(&ctx), now());
    let rate = rate::of(event);
    let weight = if rate.period == 0 { rate::draw(event, rate.interval, now) } else { rate.period };
    if weight == 0 {
        return;
    }
    let Some(target) = Target::current() else { return };
    if rate.period != 0 && !rate::completes(event, rate.period) {
        return;
    }
    if target.sample(&ctx, &Occurrence::new(event, weight)) != StackId::NONE {
        rate::charge(event, rate.interval, now, weight);
    }
}
