//! Hands a stack that could not be finished here to the agent, within a budget.

use core::ffi::c_void;
use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_ringbuf_output};
use cairn_ebpf::sampling::{COLD_STACK_BYTES, ColdHeader, MAX_FRAMES};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::Truncation;

use crate::arch::RED_ZONE;
use crate::changes::is_filled_to;
use crate::helpers::{Shared, read_user, repeat, shared};
use crate::maps::{BUDGETS, COLD, setup};
use crate::scratch::Scratch;

pub const BUDGET_SLOTS: u32 = 251;

/// The bytes sent in one second of the clock.
#[repr(C)]
pub struct Spending {
    second: u64,
    bytes: u64,
}

#[inline(always)]
pub fn send(scratch: &mut Scratch) -> Result<(), Truncation> {
    let sample = &scratch.header.sample;
    let second = sample.time / 1_000_000_000;
    let slot = (sample.key.cgroup % u64::from(BUDGET_SLOTS)) as u32;
    let first = sample.key.event.wrapping_mul(BUDGET_SLOTS + 1);
    let spent = |slot| spent(first.wrapping_add(slot), second);
    let (Some(own), Some(all)) = (spent(slot), spent(BUDGET_SLOTS)) else {
        return Err(Truncation::ColdBudget);
    };
    // A cgroup may spend as much as is left. So however many are greedy, they get equal shares,
    // and one more share is kept for whoever comes next.
    if own.get() + all.get() >= setup!(cold_bytes_per_second) {
        return Err(Truncation::ColdBudget);
    }
    if setup!(yielding_events) >> (sample.key.event % 32) & 1 == 1 && is_filled_to(&COLD, 2) {
        return Err(Truncation::ColdRing);
    }

    copy_stack(scratch);
    let length = size_of::<ColdHeader>() + scratch.frames() * 8 + scratch.copied as usize;
    let length =
        black_box(length).min(size_of::<ColdHeader>() + size_of_val(&scratch.words)) as u64;
    let ring = core::ptr::from_ref(&COLD).cast_mut().cast();
    // SAFETY: the words follow the header, and `length` is within the two.
    if unsafe { bpf_ringbuf_output(ring, (&raw mut scratch.header).cast(), length, 0) } != 0 {
        return Err(Truncation::ColdRing);
    }
    own.add(length);
    all.add(length);
    Ok(())
}

#[inline(always)]
fn spent(slot: u32, second: u64) -> Option<Shared> {
    let spending = BUDGETS.get_ptr_mut(slot)?;
    if shared!(spending.second).get() < second {
        shared!(spending.second).set(second);
        shared!(spending.bytes).set(0);
    }
    Some(shared!(spending.bytes))
}

/// Copies the stack to behind the frames, page by page: the stack may end anywhere, and a large
/// frame may have pages that were never touched.
#[inline(always)]
fn copy_stack(scratch: &mut Scratch) {
    let sp = scratch.header.registers.stack_pointer() & !7;
    let below = sp.wrapping_sub(RED_ZONE);
    scratch.header.stack_start = if read_user(below).is_some() { below } else { sp };
    scratch.header.missing_pages = 0;
    scratch.copied = 0;
    repeat(COLD_STACK_BYTES as u32 / PAGE_BYTES as u32 + 1, |page| {
        let start = scratch.header.stack_start;
        let page_end = (u64::from(page) + 1) * PAGE_BYTES - start % PAGE_BYTES;
        let from = page_end.saturating_sub(PAGE_BYTES);
        let to = page_end.min(COLD_STACK_BYTES as u64);
        let at = black_box(scratch.frames() as u64 * 8 + from);
        let length = black_box(to.wrapping_sub(from));
        if at > (MAX_FRAMES * 8 + COLD_STACK_BYTES) as u64 || length > PAGE_BYTES {
            return ControlFlow::Break(());
        }
        // SAFETY: the words have a page to spare beyond the highest `at`.
        let result = unsafe {
            let destination = scratch.words.as_mut_ptr().byte_add(at as usize);
            bpf_probe_read_user(
                destination.cast(),
                length as u32,
                start.wrapping_add(from) as *const c_void,
            )
        };
        if result == 0 {
            scratch.copied = to;
        } else {
            scratch.header.missing_pages |= 1 << (page % 64);
        }
        ControlFlow::Continue(())
    });
}
