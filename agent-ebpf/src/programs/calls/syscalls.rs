//! Sees calls at their system call tracepoints, which have their arguments and results.
//!
//! While any of these is attached, every system call on the node takes a slower path.

use core::ops::ControlFlow;

use aya_ebpf::programs::TracePointContext;
use cairn_ebpf::tracking::{ChangeKind, Span};
use cairn_ebpf::unwind::HotRange;

use super::{Call, MappingReader, Outcome};
use crate::changes::Thread;
use crate::helpers::{argument, tracepoint_programs};
use crate::lifecycle::begin_fork;
use crate::process::{State, tracked_pid};
use crate::rules::hot_range;
use crate::task::Task;
use crate::vmas::{self, Contents, Search};

tracepoint_programs!(
    enter_mmap,
    enter_munmap,
    enter_mprotect,
    enter_mremap,
    enter_fork,
    leave_call
);

#[inline(always)]
fn enter_mmap(ctx: TracePointContext) {
    if let Some(call) = Call::mmap(Unlocked, arguments(&ctx)) {
        call.begin(Unlocked);
    }
}

#[inline(always)]
fn enter_munmap(ctx: TracePointContext) {
    if let Some(call) = Call::munmap(Unlocked, arguments(&ctx)) {
        call.begin(Unlocked);
    }
}

/// Also the entry of `pkey_mprotect`.
#[inline(always)]
fn enter_mprotect(ctx: TracePointContext) {
    if let Some(call) = Call::mprotect(Unlocked, arguments(&ctx)) {
        call.begin(Unlocked);
    }
}

#[inline(always)]
fn enter_mremap(ctx: TracePointContext) {
    if let Some(call) = Call::mremap(Unlocked, arguments(&ctx)) {
        call.begin(Unlocked);
    }
}

/// Also the entry of `clone` and `clone3`.
#[inline(always)]
fn enter_fork(_: TracePointContext) {
    begin_fork();
}

/// The exit of every mapping call.
#[inline(always)]
fn leave_call(ctx: TracePointContext) {
    let Some(call) = Call::under_way() else { return };
    let result = argument(&ctx, 0);
    let failed = (-4095..0).contains(&(result as i64));
    call.end(Unlocked, if failed { Outcome::Open } else { Outcome::Succeeded(result) });
}

#[inline(always)]
fn arguments<const N: usize>(ctx: &TracePointContext) -> [u64; N] {
    core::array::from_fn(|index| argument(ctx, index))
}

/// From outside the lock on the mappings, for which a busy process's threads compete.
#[derive(Clone, Copy)]
struct Unlocked;

impl MappingReader for Unlocked {
    #[inline(always)]
    fn search(self, span: &Span, wanted: Contents) -> Search {
        let Some(pid) = tracked_pid(Task::current()) else {
            return Search::Absent;
        };
        if wanted == Contents::FileCode && is_known_to_hold_no_code(pid, span.start, span.end) == 1
        {
            return Search::Absent;
        }
        vmas::search(span, wanted)
    }

    #[inline(always)]
    fn report_code(self, thread: &Thread, kind: ChangeKind, span: &Span) -> bool {
        report_code(thread.pid, thread.tid, kind, span.start, span.end) == Search::Absent
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_code(pid: u32, tid: u32, kind: ChangeKind, start: u64, end: u64) -> Search {
    let step = |address| vmas::step(address, Contents::FileCode);
    vmas::visit(start, end, vmas::MANY_STEPS, step, |part| {
        Thread { pid, tid }.report_spans(kind, &part, &part);
        ControlFlow::Continue(())
    })
}

/// Returns 1 or 0. Unlike a search, this needs no lock.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_known_to_hold_no_code(pid: u32, start: u64, end: u64) -> u32 {
    let Some(generation) = State::last_generation(pid) else {
        return 0;
    };
    hot_range(pid, generation, start)
        .is_some_and(|range| range.file == HotRange::NO_FILE && end <= range.end)
        .into()
}
