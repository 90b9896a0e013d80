//! Sends the context of the sample that has just been counted.

mod go;
mod labels;
mod spans;

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use cairn_ebpf::context::{ContextHeader, MAX_LABEL_BYTES, Publishers};
use cairn_ebpf::runtimes::{Memory, ThreadLocal};
use cairn_ebpf::sampling::StackId;

use crate::changes::wake_when_filling;
use crate::helpers::{UserMemory, copy_words, cpu, shared};
use crate::maps::{CONTEXTS, COUNTERS, PUBLISHERS, setup};
use crate::scratch::own_scratch;
use crate::task::Task;

/// The record is sent straight from `header` and `body`.
#[repr(C)]
pub struct Context {
    publishers: Publishers,
    buckets: go::Buckets,
    header: ContextHeader,
    /// The verifier cannot tell that the last label fits, so there is room for one more.
    body: [u8; MAX_LABEL_BYTES + 512],
}

/// Returns the ID by which a record of the event's own must refer to the sample.
#[inline(always)]
pub fn send(stack_id: StackId) -> StackId {
    if setup!(context.threads) | setup!(context.published) | setup!(context.timed_events) == 0 {
        return stack_id;
    }
    StackId(send_context(stack_id.0))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_context(stack_id: u64) -> u64 {
    let Some(scratch) = own_scratch() else { return stack_id };
    let (sample, header) = (&scratch.header.sample, &mut scratch.context.header);
    (header.stack_id, header.event) = (StackId(stack_id), sample.key.event as u16);
    (header.time, header.weight, header.round) = (sample.time, sample.weight, sample.round);
    (header.attribute_bytes, header.label_bytes, header.omitted_labels) = (0, 0, 0);
    (header.span[0], header.span[1], header.span[2], header.declaration) = (0, 0, 0, 0);
    if setup!(context.threads) == 1 {
        (header.tid, header.thread_name) = (Task::current().tid(), Task::current().comm());
    }
    if setup!(context.published) == 1 {
        read_published();
    }

    let header = &mut black_box(scratch).context.header;
    let body = u64::from(header.attribute_bytes) + u64::from(header.label_bytes);
    let is_timed = setup!(context.timed_events) >> (header.event % 32) & 1;
    if u64::from(header.tid | header.declaration | is_timed) | header.span[2] | body == 0 {
        return stack_id;
    }
    let ring = core::ptr::from_ref(&CONTEXTS).cast_mut().cast();
    let wake = wake_when_filling(&CONTEXTS);
    let length = size_of::<ContextHeader>() as u64 + black_box(body).min(MAX_LABEL_BYTES as u64);
    // SAFETY: the body follows the header, and `length` is within the two.
    if unsafe { bpf_ringbuf_output(ring, core::ptr::from_mut(header).cast(), length, wake) } == 0 {
        return header.sample_id().0;
    }
    if let Some(counters) = COUNTERS.get_ptr_mut(cpu()) {
        shared!(counters.contexts_lost).add(1);
    }
    stack_id
}

/// The thread is interrupted, so it cannot change what it has published during this.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_published() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    // SAFETY: the value is copied at once.
    let Some(entry) = (unsafe { PUBLISHERS.get(&scratch.header.sample.key.pid) }) else { return 0 };
    copy_words(&mut scratch.context.publishers, entry);
    scratch.context.header.declaration = scratch.context.publishers.declaration;
    spans::read_elastic(&mut scratch.context);
    spans::read_open_telemetry(&mut scratch.context);
    labels::read_parca(&scratch.context);
    go::read_go_labels()
}

/// The current thread's value of a pointer, or zero if the process has no such variable.
#[inline(never)]
fn value_of(variable: &ThreadLocal) -> u64 {
    if variable.kind == 0 {
        return 0;
    }
    let address = variable.address(&mut UserMemory, Task::current().thread_pointer());
    UserMemory.word(address)
}
