//! Watches processes begin, load programs and end.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use cairn_ebpf::mapping::Step;
use cairn_ebpf::probe::{HEAP_ENDED, HEAP_REPLACED};
use cairn_ebpf::setup::SCOPE_FOLLOWED;
use cairn_ebpf::tracking::{ChangeKind, Generation, ProcessState, Span};

use crate::changes::Thread;
use crate::helpers::{now, shared, thread_key};
use crate::maps::{CONTROL, FORKS, HOT_RANGES, PROCESSES, setup};
use crate::process::{State, set_followed, tracked_pid};
use crate::task::Task;
use crate::{heap, mappings, registers, runtimes, vmas};

/// The kernel copies the address space some time before it reports the fork, and another thread
/// may change the code in between. The generation from here shows whether one did.
#[inline(always)]
pub fn begin_fork() {
    let Some(pid) = tracked_pid(Task::current()) else {
        return;
    };
    let generation = State::of(pid).and_then(State::generation).unwrap_or(Generation::changing(0));
    // Without the entry, the child is in doubt.
    let _ = FORKS.insert(thread_key(), generation, 0);
}

#[raw_tracepoint]
fn forked(ctx: RawTracePointContext) {
    let (parent, child) = (Task::current(), Task(ctx.arg(1)));
    if child.leader() != child {
        return;
    }
    let pid = child.tid();
    let parent_pid = tracked_pid(parent);
    if setup!(scope) == SCOPE_FOLLOWED {
        let launched = setup!(launcher) != 0 && parent.tid() == setup!(launcher);
        if launched && let Some(control) = CONTROL.get_ptr_mut(0) {
            shared!(control.launching).set(pid.into());
        }
        set_followed(pid, launched || parent_pid.is_some());
    }
    if tracked_pid(child).is_none() {
        return;
    }
    let thread = Thread { pid, tid: pid };
    let mut state = ProcessState::settled(now());
    if let Some(parent_pid) = parent_pid
        && child.mm() != 0
    {
        runtimes::inherit(parent_pid, pid);
        if child.mm() == parent.mm() {
            state.owner = State::owner_of(parent_pid).into();
            thread.report(ChangeKind::Shared);
        } else if parent.live_threads() > 1 && changed_while_forking(parent_pid) {
            thread.report(ChangeKind::ForkedInDoubt);
        }
    }
    thread.nudge_agent();
    if PROCESSES.insert(pid, state, 0).is_err()
        && let Some(control) = CONTROL.get_ptr_mut(0)
        && shared!(control.refused_processes).add(1) == 0
    {
        warn!(
            &ctx,
            "no room for process {}, so its samples cost more; raise limits.processes", pid
        );
    }
}

#[inline(always)]
fn changed_while_forking(pid: u32) -> bool {
    // SAFETY: only this thread changes its entry.
    let before = unsafe { FORKS.get(thread_key()) }.copied();
    before.is_none() || before != State::of(pid).and_then(State::generation)
}

#[raw_tracepoint]
fn executed(_: RawTracePointContext) {
    let task = Task::current();
    let Some(pid) = tracked_pid(task) else { return };
    if let Some(control) = CONTROL.get_ptr_mut(0)
        && shared!(control.launching).get() == pid.into()
    {
        shared!(control.launching).set(0);
    }
    mappings::report_process(Step::Executed, pid);
    heap::end(HEAP_REPLACED, pid);
    runtimes::forget(pid);
    let code = Span { start: 0, end: task.end_of_code() };
    let end = vmas::find(registers::next_instruction()).map_or(0, |entry| entry.end);
    Thread { pid, tid: pid }.report_spans(ChangeKind::Executed, &code, &Span { start: 0, end });
    // Replacing an entry needs no room, and a process without one has no generation to go stale.
    let _ = PROCESSES.insert(pid, ProcessState::settled(now()), 0);
    Thread { pid, tid: pid }.nudge_agent();
}

#[raw_tracepoint]
fn exited(_: RawTracePointContext) {
    let task = Task::current();
    if task.live_threads() != 0 {
        return;
    }
    let Some(pid) = tracked_pid(task) else { return };
    mappings::report_process(Step::Ended, pid);
    heap::end(HEAP_ENDED, pid);
    Thread { pid, tid: pid }.report(ChangeKind::Ended);
    let _ = PROCESSES.remove(pid);
    let _ = HOT_RANGES.remove(pid);
    runtimes::forget(pid);
}
