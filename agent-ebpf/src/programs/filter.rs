//! Evaluates a tracepoint's filter.

use cairn_ebpf::filter::{
    ACCEPT, FIELD_COMM, FIELD_CPU, FIELD_TEXT, FIELD_TEXT_AT, FIELD_THREAD, Glob, MAX_PREDICATES,
    MAX_TEXT_BYTES, REJECT,
};

use crate::helpers::{cpu, read_kernel};
use crate::maps::{PREDICATES, setup};
use crate::task::{Task, field};

/// Returns 1 if the record at that address passes the filter that begins with predicate `first`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn passes_filter(first: u32, record: u64) -> u32 {
    let mut next = first;
    for _ in 0..MAX_PREDICATES {
        next = follow_predicate(next, record);
    }
    (next == ACCEPT).into()
}

/// Returns where to go on.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follow_predicate(index: u32, record: u64) -> u32 {
    let Some(predicate) = PREDICATES.get(index) else { return index.max(REJECT) };
    let at = |start: u64, offset: u32| start.wrapping_add(offset.into());
    let holds = match predicate.field {
        FIELD_TEXT => matches_glob(index, at(record, predicate.offset), predicate.size) == 1,
        FIELD_TEXT_AT => {
            let place: u32 = field(record, predicate.offset);
            matches_glob(index, at(record, place & 0xffff), place >> 16) == 1
        }
        FIELD_COMM => {
            let name = at(Task::current().0, setup!(offsets.task_comm));
            matches_glob(index, name, predicate.size) == 1
        }
        FIELD_THREAD => predicate.holds_for(Task::current().tid().into()),
        FIELD_CPU => predicate.holds_for(cpu().into()),
        _ => predicate.holds_for(field(record, predicate.offset)),
    };
    if holds { predicate.if_true } else { predicate.if_false }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn matches_glob(index: u32, text: u64, bytes: u32) -> u32 {
    let Some(predicate) = PREDICATES.get(index) else { return 0 };
    let mut state = Glob::START;
    for at in 0..bytes.min(MAX_TEXT_BYTES) {
        match read_kernel(text.wrapping_add(at.into())) {
            0 => break,
            byte => state = predicate.glob.step(state, byte),
        }
    }
    (state & predicate.glob.end != 0).into()
}
