//! Follows calls of the allocator, and the blocks that are sampled.
//!
//! A block is sampled as its call returns, when both its size and its address are known.

use aya_ebpf::bindings::BPF_NOEXIST;
use cairn_ebpf::mapping::LOSS_SLOTS;
use cairn_ebpf::probe::{Block, HEAP_ALLOCATED, HEAP_ENDED, HEAP_FREED, HeapRecord, Role};
use cairn_ebpf::sampling::{StackId, mix};

use crate::arch::HAS_LINK_REGISTER;
use crate::changes::wake_when_filling;
use crate::helpers::{cpu, now, random, read_user, shared, thread_key};
use crate::maps::{ALLOCATIONS, BLOCKS, COUNTERS, HEAP, HEAP_LOSSES, PROBED, setup};
use crate::sampler::current_round;
use crate::{rate, registers};

/// An exception can end a call unseen. One that is older than this, or further up the stack, is
/// taken to have ended so.
const LONGEST_CALL: u64 = 1_000_000_000;
const DEEPEST_CALL: u64 = 16 << 10;

/// A thread's latest call of a function that allocates.
#[repr(C)]
pub struct Allocation {
    /// At the call's entry, and so at its return. Zero once it has returned.
    stack_pointer: u64,
    return_address: u64,
    time: u64,
    bytes: u64,
    /// Where the call stores the block's address, or zero if it returns it.
    result_at: u64,
    /// Once it has returned.
    block: Block,
    pid: u64,
}

/// Returns the stride of the block that is being returned, if it is to be sampled, or else zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn reach_allocator(role: u32, pid: u32) -> u64 {
    let heap = PROBED.get_ptr_mut(pid).map_or(0, |process| shared!(process.heap).get());
    let Some(role) = Role::from_code(role as u8).filter(|_| heap != 0) else { return 0 };
    let [first, second, third] = registers::function_arguments();
    if matches!(role, Role::Free | Role::Realloc | Role::ReallocArray) {
        // Now, since another thread may be given the address before this call returns.
        release_block(heap, first, pid);
    }
    match role {
        Role::Malloc => begin_allocation(first, 0),
        Role::Calloc => begin_allocation(first.wrapping_mul(second), 0),
        Role::Realloc | Role::Memalign => begin_allocation(second, 0),
        Role::ReallocArray => begin_allocation(second.wrapping_mul(third), 0),
        Role::PosixMemalign => begin_allocation(third, first),
        Role::Return => end_allocation(heap, registers::function_result(), pid),
        Role::ReturnArgument => end_allocation(heap, first, pid),
        Role::Free | Role::Hit | Role::KernelHit => 0,
    }
}

/// Allocators call one another, and only the outermost call counts. Returns zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_allocation(bytes: u64, result_at: u64) -> u64 {
    let (stack_pointer, time) = (registers::stack_pointer(), now());
    let return_address = if HAS_LINK_REGISTER { 0 } else { read_user(stack_pointer).unwrap_or(0) };
    let block = Block { heap: 0, address: 0 };
    let call = Allocation { stack_pointer, return_address, time, bytes, result_at, block, pid: 0 };
    let Some(last) = ALLOCATIONS.get_ptr_mut(thread_key()) else {
        // The map evicts, and so always has room.
        let _ = ALLOCATIONS.insert(thread_key(), &call, 0);
        return 0;
    };
    // SAFETY: only this thread uses its entry.
    let last = unsafe { &mut *last };
    // At the same depth this is a tail call, which takes the other's place.
    let is_nested = (1..DEEPEST_CALL).contains(&last.stack_pointer.wrapping_sub(stack_pointer))
        && time.wrapping_sub(last.time) < LONGEST_CALL
        && (HAS_LINK_REGISTER || read_user(last.stack_pointer) == Some(last.return_address));
    if !is_nested {
        (last.stack_pointer, last.return_address) = (stack_pointer, return_address);
        (last.time, last.bytes, last.result_at) = (time, bytes, result_at);
    }
    0
}

/// A block is sampled with a chance of one in its stride: the number of its size that fit into
/// the event's period.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn end_allocation(heap: u64, result: u64, pid: u32) -> u64 {
    let Some(call) = ALLOCATIONS.get_ptr_mut(thread_key()) else { return 0 };
    // SAFETY: as in `begin_allocation`.
    let call = unsafe { &mut *call };
    if call.stack_pointer != registers::stack_pointer() {
        return 0;
    }
    call.stack_pointer = 0;
    let address = match call.result_at {
        0 => result,
        at if result as u32 == 0 => read_user(at).unwrap_or(0),
        _ => 0,
    };
    if address == 0 {
        return 0;
    }
    (call.block, call.pid) = (Block { heap, address }, pid.into());
    // The block that was here may have been freed in some way that has no probe.
    release_block(heap, address, pid);
    let period = rate::of(setup!(probes.heap_event)).period;
    let stride = period.checked_div(call.bytes.max(1)).unwrap_or(1).max(1);
    if u64::from(random()).is_multiple_of(stride) { stride } else { 0 }
}

/// For the block that has just been sampled. Returns zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_block(stack_id: u64, stride: u64, round: u64) -> u32 {
    // SAFETY: as in `begin_allocation`.
    let Some(call) = (unsafe { ALLOCATIONS.get(thread_key()) }) else { return 0 };
    let record = HeapRecord {
        round,
        block: call.block,
        stack_id: StackId(stack_id),
        bytes: call.bytes,
        stride,
        pid: call.pid as u32,
        step: HEAP_ALLOCATED,
    };
    let is_followed = BLOCKS.insert(&record.block, 0, BPF_NOEXIST.into()).is_ok() && send(&record);
    if let Some(counters) = COUNTERS.get_ptr_mut(cpu()) {
        shared!(counters.thinned).add((stride > 1).into());
        shared!(counters.blocks_refused).add((!is_followed).into());
    }
    if !is_followed {
        let _ = BLOCKS.remove(&record.block);
    }
    0
}

/// Returns zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn release_block(heap: u64, address: u64, pid: u32) -> u32 {
    let block = Block { heap, address };
    // A look-up takes no lock, and nearly all blocks are not sampled.
    if BLOCKS.get_ptr(&block).is_some() && BLOCKS.remove(&block).is_ok() {
        report(HEAP_FREED, block, pid);
    }
    0
}

/// For a process that has exited or has loaded a new program.
#[inline(always)]
pub fn end(step: u32, pid: u32) {
    if setup!(probes.first_spare) == 0 {
        return;
    }
    let Some(process) = PROBED.get_ptr_mut(pid) else { return };
    let heap = shared!(process.heap);
    if heap.get() != 0 {
        report(step, Block { heap: heap.get(), address: 0 }, pid);
        heap.set(mix(now(), pid.into()) | 1);
    }
    if step == HEAP_ENDED {
        let _ = PROBED.remove(pid);
    }
}

/// Were such a record lost unnoticed, its blocks would look like a leak.
#[inline(never)]
fn report(step: u32, block: Block, pid: u32) {
    let (round, stack_id) = (current_round(), StackId::NONE);
    if !send(&HeapRecord { round, block, stack_id, bytes: 0, stride: 0, pid, step })
        && let Some(losses) = HEAP_LOSSES.get_ptr_mut(pid % LOSS_SLOTS)
    {
        shared!(losses).add(1);
    }
}

#[inline(always)]
fn send(record: &HeapRecord) -> bool {
    HEAP.output(record, wake_when_filling(&HEAP)).is_ok()
}
