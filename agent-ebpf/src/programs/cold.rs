//! Hands a stack that could not be finished here to the agent, within a budget.

use core::ffi::c_void;
use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_ringbuf_output};
use cairn_ebpf::sampling::{COLD_STACK_BYTES, ColdHeader, MAX_RECORD_FRAMES, SCOUTED_PIECE};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::Truncation;

use crate::arch::RED_ZONE;
use crate::changes::is_filled_to;
use crate::helpers::{Shared, read_user, repeat, shared};
use crate::maps::{BUDGETS, COLD, setup};
use crate::scout::scout_vm_frames;
use crate::scratch::{Scratch, call_in_loop};
use crate::task::Task;
use crate::vm;

pub const BUDGET_SLOTS: u32 = 251;

/// The bytes sent in one second of the clock.
#[repr(C)]
pub struct Spending {
    second: u64,
    bytes: u64,
}

/// How far the copy of a stack has got.
#[repr(C)]
pub struct StackCopy {
    start: u64,
    end: u64,
    /// The bytes of this piece that are behind the frames.
    copied: u64,
    /// The length of the last record, or zero if it was not sent.
    sent: u64,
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

    if vm::is_present(scratch) {
        scratch.copy.copied = scout_vm_frames().into();
        (scratch.header.piece, scratch.copy.sent) = (SCOUTED_PIECE, 0);
        send_record(scratch);
        if scratch.copy.sent == 0 {
            return Err(Truncation::ColdRing);
        }
        own.add(scratch.copy.sent);
        all.add(scratch.copy.sent);
    }

    send_stack(scratch, own, all)
}

#[inline(never)]
fn send_stack(scratch: &mut Scratch, own: Shared, all: Shared) -> Result<(), Truncation> {
    let sp = scratch.header.registers.stack_pointer() & !7;
    let below = sp.wrapping_sub(RED_ZONE);
    scratch.copy.start = if read_user(below).is_some() { below } else { sp };
    scratch.copy.end = end_of_copy(scratch.copy.start, scratch.header.sample.key.event);
    let bytes = scratch.copy.end.wrapping_sub(scratch.copy.start);
    let pieces = bytes.div_ceil(COLD_STACK_BYTES as u64).max(1) as u32;
    // That is true already, and tells the verifier so.
    let pieces = pieces.min(most_pieces(scratch.header.sample.key.event) + 1);
    repeat(pieces, |turn| {
        scratch.header.piece = turn.wrapping_add(1).checked_rem(pieces).unwrap_or(0);
        scratch.copy.sent = 0;
        // Depth gives way to other samples.
        if scratch.header.piece == 0
            || own.get() + all.get() < setup!(cold_bytes_per_second) / 2 && !is_filled_to(&COLD, 2)
        {
            call_in_loop!(send_piece(scratch));
        }
        own.add(scratch.copy.sent);
        all.add(scratch.copy.sent);
        ControlFlow::Continue(())
    });
    if scratch.copy.sent == 0 { Err(Truncation::ColdRing) } else { Ok(()) }
}

/// The C libraries put a thread's descriptor at the top of its stack, and the kernel knows where the
/// main thread's begins. Of any other stack, such as a coroutine's, and of one that is too deep to
/// be whole anyway, one piece is copied.
#[inline(always)]
fn end_of_copy(start: u64, event: u32) -> u64 {
    let task = Task::current();
    // A top that lies below the start gives a huge depth.
    let depth =
        task.thread_pointer().wrapping_sub(start).min(task.start_of_stack().wrapping_sub(start));
    let piece = COLD_STACK_BYTES as u64;
    let most = u64::from(most_pieces(event)) * piece;
    start.wrapping_add(if depth < most { depth + 8 } else { piece })
}

#[inline(always)]
fn most_pieces(event: u32) -> u32 {
    let is_crash = setup!(fatal.crash_event) != u32::MAX && event == setup!(fatal.crash_event);
    if is_crash { setup!(fatal.crash_pieces) } else { setup!(cold_pieces) }.max(1)
}

/// Returns whether there was room.
#[inline(always)]
fn send_piece(scratch: &mut Scratch) -> bool {
    let distance = u64::from(scratch.header.piece) * COLD_STACK_BYTES as u64;
    scratch.header.stack_start = scratch.copy.start.wrapping_add(distance);
    copy_piece(scratch);
    send_record(scratch);
    scratch.copy.sent != 0
}

/// Sends the header, the frames, and what has been copied to behind them.
#[inline(always)]
fn send_record(scratch: &mut Scratch) {
    let length = size_of::<ColdHeader>() + scratch.frames() * 8 + scratch.copy.copied as usize;
    let length =
        black_box(length).min(size_of::<ColdHeader>() + size_of_val(&scratch.words)) as u64;
    let ring = core::ptr::from_ref(&COLD).cast_mut().cast();
    // SAFETY: the words follow the header, and `length` is within the two.
    if unsafe { bpf_ringbuf_output(ring, (&raw mut scratch.header).cast(), length, 0) } == 0 {
        scratch.copy.sent = length;
    }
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

/// Copies a piece to behind the frames, page by page: the stack may end anywhere, and a large
/// frame may have pages that were never touched.
#[inline(always)]
fn copy_piece(scratch: &mut Scratch) {
    scratch.header.missing_pages = 0;
    scratch.copy.copied = 0;
    repeat(COLD_STACK_BYTES as u32 / PAGE_BYTES as u32 + 1, |page| {
        let start = scratch.header.stack_start;
        let page_end = (u64::from(page) + 1) * PAGE_BYTES - start % PAGE_BYTES;
        let from = page_end.saturating_sub(PAGE_BYTES);
        let to = page_end.min(COLD_STACK_BYTES as u64).min(scratch.copy.end.wrapping_sub(start));
        let at = black_box(scratch.frames() as u64 * 8 + from);
        let length = black_box(to.wrapping_sub(from));
        if at > (MAX_RECORD_FRAMES * 8 + COLD_STACK_BYTES) as u64 || length > PAGE_BYTES {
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
            scratch.copy.copied = to;
        } else {
            scratch.header.missing_pages |= 1 << (page % 64);
        }
        ControlFlow::Continue(())
    });
}
