//! Watches `mmap`, `munmap`, `mprotect` and `mremap`, and ignores those that concern no code.
//!
//! A call that may remove code is announced before it runs, and its process is changing until it
//! returns. One that only adds code just advances the generation: perf reports the mapping, and no
//! thread can use it earlier.

use core::ops::ControlFlow;

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::TracePointContext;
use aya_log_ebpf::warn;
use cairn_ebpf::mapping::{
    MAP_ANONYMOUS, MAP_FIXED, MREMAP_DONTUNMAP, MREMAP_FIXED, PROT_EXEC, PROT_READ,
};
use cairn_ebpf::tracking::{ChangeKind, Generation, Span};
use cairn_ebpf::unwind::HotRange;

use crate::arch::UNTAGGED;
use crate::changes::Thread;
use crate::helpers::{thread_key, tracepoint_programs};
use crate::maps::{CALLS, setup};
use crate::process::{State, tracked_pid};
use crate::rules::hot_range;
use crate::task::Task;
use crate::vmas::{self, Contents, Search};

/// What a call's exit needs to know of its entry.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Call {
    thread: Thread,
    /// The process whose generation it moves.
    owner: u32,
    flags: u32,
    /// What it may unmap, replace or move away.
    target: Span,
    /// For `mremap`, what it may move onto.
    destination: Span,
    /// For `mremap`, the length afterwards.
    new_length: u64,
    generation: Generation,
    executable_pages: u64,
}

impl Call {
    /// It was announced, and counts as under way.
    const REMOVES: u32 = 1;
    /// It was announced only because the search for code was inconclusive.
    const GUESSED: u32 = 2;
    const ADDS: u32 = 4;
    const MOVES: u32 = 8;
    const KEEPS_SOURCE: u32 = 16;
    /// It copies onto a place of its choice, so what survives there after a failure may be either's.
    const COPIES_OVER: u32 = 32;

    #[inline(always)]
    fn is(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

tracepoint_programs!(enter_mmap, enter_munmap, enter_mprotect, enter_mremap, leave_call);

#[inline(always)]
fn enter_mmap(ctx: TracePointContext) {
    let (protection, flags) = (argument(&ctx, 2), argument(&ctx, 3));
    let adds = flags & MAP_ANONYMOUS == 0 && is_executable(protection);
    let target = if flags & MAP_FIXED == 0 {
        Span::EMPTY
    } else {
        pages(argument(&ctx, 0), argument(&ctx, 1))
    };
    if !adds && target == Span::EMPTY {
        return;
    }
    let Some(pid) = tracked_pid(Task::current()) else {
        return;
    };
    let flags = removal(pid, &target) | if adds { Call::ADDS } else { 0 };
    begin(&ctx, Call::new(pid, flags, target));
}

#[inline(always)]
fn enter_munmap(ctx: TracePointContext) {
    let Some(pid) = tracked_pid(Task::current()) else {
        return;
    };
    let target = pages(argument(&ctx, 0), argument(&ctx, 1));
    begin(&ctx, Call::new(pid, removal(pid, &target), target));
}

/// Also the entry of `pkey_mprotect`.
#[inline(always)]
fn enter_mprotect(ctx: TracePointContext) {
    let Some(pid) = tracked_pid(Task::current()) else {
        return;
    };
    let target = pages(argument(&ctx, 0), argument(&ctx, 1));
    let flags = if !is_executable(argument(&ctx, 2)) {
        removal(pid, &target)
    } else if vmas::search(&target, Contents::FileData) == Search::Absent {
        0
    } else {
        Call::ADDS
    };
    begin(&ctx, Call::new(pid, flags, target));
}

#[inline(always)]
fn enter_mremap(ctx: TracePointContext) {
    let Some(pid) = tracked_pid(Task::current()) else {
        return;
    };
    let (old_length, new_length, flags) = (argument(&ctx, 1), argument(&ctx, 2), argument(&ctx, 3));
    // A length of zero asks for a second view of a shared mapping.
    let target = pages(argument(&ctx, 0), old_length.max(1));
    let destination =
        if flags & MREMAP_FIXED == 0 { Span::EMPTY } else { pages(argument(&ctx, 4), new_length) };
    if removal(pid, &target) | removal(pid, &destination) == 0 {
        return;
    }
    let keeps_source = old_length == 0 || flags & MREMAP_DONTUNMAP != 0;
    let copies_over = flags & MREMAP_DONTUNMAP != 0 && flags & MREMAP_FIXED != 0;
    let flags = Call::REMOVES
        | Call::MOVES
        | (u32::from(keeps_source) * Call::KEEPS_SOURCE)
        | (u32::from(copies_over) * Call::COPIES_OVER);
    begin(&ctx, Call { destination, new_length, ..Call::new(pid, flags, target) });
}

/// The exit of all of them.
#[inline(always)]
fn leave_call(ctx: TracePointContext) {
    let key = thread_key();
    // SAFETY: only this thread changes its entry.
    let Some(&call) = (unsafe { CALLS.get(key) }) else {
        return;
    };
    let _ = CALLS.remove(key);
    if call.is(Call::REMOVES) {
        report_outcome(&call, argument(&ctx, 0));
    }
    let Some(state) = State::of(call.owner) else {
        return;
    };
    let guessed_wrong = call.flags == Call::REMOVES | Call::GUESSED
        && call.executable_pages == Task::current().executable_pages()
        && state.is_alone_since(call.generation);
    if !guessed_wrong {
        state.advance();
    }
    if call.is(Call::REMOVES) {
        state.end_call();
    }
}

impl Call {
    #[inline(always)]
    fn new(pid: u32, flags: u32, target: Span) -> Self {
        Self {
            thread: Thread { pid, tid: 0 },
            owner: pid,
            flags,
            target,
            destination: Span::EMPTY,
            new_length: 0,
            generation: Generation(0),
            executable_pages: 0,
        }
    }
}

#[inline(always)]
fn begin(ctx: &TracePointContext, mut call: Call) {
    if call.flags == 0 {
        return;
    }
    call.owner = State::owner_of(call.thread.pid);
    if call.is(Call::REMOVES) {
        let task = Task::current();
        call.thread.tid = task.tid();
        call.executable_pages = task.executable_pages();
        if let Some(state) = State::of(call.owner) {
            call.generation = state.begin_call();
        }
        call.thread.report_spans(ChangeKind::Began, &call.target, &call.destination);
    }
    if let Err(error) = CALLS.insert(thread_key(), &call, 0) {
        warn!(ctx, "cannot follow a mapping call of process {}: error {}", call.thread.pid, error);
    }
}

#[inline(always)]
fn report_outcome(call: &Call, result: u64) {
    let failed = (-4095..0).contains(&(result as i64));
    let mut certain = true;
    if failed {
        // It may have done a part of its work: `mprotect` stops at a gap, and `MAP_FIXED` and
        // `MREMAP_FIXED` unmap before they map.
        certain &= report_survivors(&call.thread, &call.target);
        certain &= !call.is(Call::COPIES_OVER) && report_survivors(&call.thread, &call.destination);
    } else if call.is(Call::MOVES) {
        call.thread.report_spans(ChangeKind::Moved, &call.target, &pages(result, call.new_length));
        if call.is(Call::KEEPS_SOURCE) {
            call.thread.report_spans(ChangeKind::Survived, &call.target, &call.target);
        }
        // A move of several mappings leaves alone what lies opposite the gaps between them.
        certain &= report_survivors(&call.thread, &call.destination);
    }
    call.thread.report(if certain { ChangeKind::Finished } else { ChangeKind::FinishedInDoubt });
}

/// Returns whether it saw the whole span.
#[inline(always)]
fn report_survivors(thread: &Thread, span: &Span) -> bool {
    report_code(thread.pid, thread.tid, span.start, span.end) == Search::Absent
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_code(pid: u32, tid: u32, start: u64, end: u64) -> Search {
    const STEPS: u32 = 4096;
    vmas::visit(start, end, STEPS, |part, contents| {
        if contents == Contents::FileCode {
            Thread { pid, tid }.report_spans(ChangeKind::Survived, &part, &part);
        }
        ControlFlow::Continue(())
    })
}

/// The flags for a call that unmaps `span`.
#[inline(always)]
fn removal(pid: u32, span: &Span) -> u32 {
    if span.start == span.end || is_known_to_hold_no_code(pid, span.start, span.end) == 1 {
        return 0;
    }
    match vmas::search(span, Contents::FileCode) {
        Search::Absent => 0,
        Search::Present => Call::REMOVES,
        Search::Inconclusive => Call::REMOVES | Call::GUESSED,
    }
}

/// Returns 1 or 0. Unlike a search, this needs no lock, for which a busy process's threads compete.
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

#[inline(always)]
pub fn is_executable(protection: u64) -> bool {
    protection & PROT_EXEC != 0
        || protection & PROT_READ != 0 && Task::current().read_implies_exec()
}

/// The pages that a call's arguments name: none if the kernel will refuse them outright.
#[inline(always)]
pub fn pages(start: u64, length: u64) -> Span {
    const LIMIT: u64 = 1 << 56;
    let (start, within_page) = (start & UNTAGGED, setup!(page_bytes).wrapping_sub(1));
    if start & within_page != 0 || start >= LIMIT || length >= LIMIT {
        return Span::EMPTY;
    }
    Span { start, end: (start + length).wrapping_add(within_page) & !within_page }
}

/// An argument at a system call's entry. At its exit, the first is the result.
#[inline(always)]
pub fn argument(ctx: &TracePointContext, index: usize) -> u64 {
    // SAFETY: these tracepoints' records are two words and then the arguments, and the kernel
    // refuses to attach a program that reads past them.
    unsafe { ctx.as_ptr().cast::<u64>().add(2 + index).read_volatile() }
}
