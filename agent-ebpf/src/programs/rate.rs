//! Chooses which occurrences of an event to sample, where the programs see them all.
//!
//! An occurrence is sampled with a chance of one in its *stride*, and then stands for that many.
//! The stride depends only on the past, so the weights are unbiased however it is chosen.

use core::hint::black_box;

use cairn_ebpf::sampling::mix;
use cairn_ebpf::setup::{MAX_EVENTS, RATE_SLOTS, RateSetup};

use crate::helpers::{cpu, random, shared};
use crate::maps::{COUNTERS, RATES, setup};
use crate::task::Task;

const SECOND: u64 = 1_000_000_000;
/// The longest stride doubles with every so many samples beyond the allowance. A short burst is
/// then thinned only a little, and not left to a few samples with huge weights.
const DOUBLING: u64 = 64;
/// After so many doublings, the time between a busy thread's samples doubles too.
const GENTLE_DOUBLINGS: u64 = 10;
const MAX_DOUBLINGS: u64 = 30;

/// Other CPUs may overwrite an update, which changes a chance and so biases nothing.
#[repr(C)]
pub struct Rate {
    /// For an event, when its samples so far would have ended at the allowed rate. For a thread,
    /// its last occurrence.
    time: u64,
    /// For a thread, the running mean of the time between occurrences.
    gap: u64,
}

#[inline(always)]
pub fn of(event: u32) -> RateSetup {
    let event = black_box(event as usize) % MAX_EVENTS;
    setup!(rates[event])
}

/// The weight of a target's hit of a tracepoint or a probe if it is to be sampled, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn weigh_hit(event: u32, now: u64) -> u64 {
    match of(event) {
        RateSetup { period: 0, interval } => draw(event, interval, now),
        RateSetup { period, .. } if completes(event, period) => period,
        _ => 0,
    }
}

/// Whether this occurrence completes a period on this CPU.
#[inline(always)]
fn completes(event: u32, period: u64) -> bool {
    COUNTERS.get_ptr_mut(cpu()).is_some_and(|counters| {
        let event = black_box(event as usize) % MAX_EVENTS;
        (shared!(counters.occurrences[event]).add(1) + 1).checked_rem(period) == Some(0)
    })
}

/// The stride of the current thread's occurrence if it is to be sampled, or zero.
///
/// A second's allowance may come at once. Beyond that the busiest threads are thinned first, so
/// that one which seldom blocks keeps every sample beside a storm.
#[inline(always)]
pub fn draw(event: u32, interval: u64, now: u64) -> u64 {
    let threads = u64::from(RATE_SLOTS) - MAX_EVENTS as u64;
    let slot = MAX_EVENTS as u64 + mix(Task::current().0, event.into()) % threads;
    let (Some(all), Some(own)) = (RATES.get_ptr_mut(event), RATES.get_ptr_mut(slot as u32)) else {
        return 0;
    };
    let latest = now.wrapping_sub(shared!(own.time).get()).min(SECOND);
    let gap = (7 * shared!(own.gap).get() + latest) / 8;
    shared!(own.time).set(now);
    shared!(own.gap).set(gap);

    let excess = shared!(all.time).get().saturating_sub(now + SECOND);
    if excess == 0 {
        return 1;
    }
    let doublings = (excess / (DOUBLING * interval).max(1)).min(MAX_DOUBLINGS);
    let wanted = (interval << doublings.saturating_sub(GENTLE_DOUBLINGS)) / gap.max(1);
    let stride = wanted.min(1 << doublings).max(1);
    if u64::from(random()).is_multiple_of(stride) { stride } else { 0 }
}

/// Counts a sample against the event's allowance, if it has one.
#[inline(always)]
pub fn charge(event: u32, interval: u64, now: u64, stride: u64) {
    if interval == 0 {
        return;
    }
    if let Some(counters) = COUNTERS.get_ptr_mut(cpu()) {
        shared!(counters.thinned).add((stride > 1).into());
    }
    if let Some(all) = RATES.get_ptr_mut(event) {
        shared!(all.time).set(shared!(all.time).get().max(now) + interval);
    }
}
