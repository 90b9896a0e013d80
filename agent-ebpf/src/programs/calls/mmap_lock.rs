//! Sees calls as they take the lock on their address space, and give it back.
//!
//! This costs other system calls nothing. A call's number and arguments are in the saved registers.
//! Its result is not to be had, but its effect is: while it holds the lock, the tree of mappings
//! stands still and can be read.

use core::ops::ControlFlow;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cairn_ebpf::tracking::{ChangeKind, Span};

use super::{Call, MappingReader, Outcome, pages};
use crate::arch::call;
use crate::changes::Thread;
use crate::lifecycle::begin_fork;
use crate::maps::setup;
use crate::registers;
use crate::task::Task;
use crate::tree::{Slot, Tree};
use crate::vmas::{self, Contents, Search};

#[raw_tracepoint]
fn locked(ctx: RawTracePointContext) {
    // The lock is for writing and was taken: the last two arguments. Left alone, the compiler would
    // choose between their addresses, which older verifiers refuse.
    let other = match setup!(lock.has_cgroup_path) {
        0 => core::hint::black_box(ctx.arg::<u64>(1)),
        _ => ctx.arg(3),
    };
    if other & ctx.arg::<u64>(2) & 1 == 0 {
        return;
    }
    let (tree, (number, [a, b, c, d, e, _])) = (Tree::of(ctx.arg(0)), registers::system_call());
    let call = match number {
        call::MMAP => Call::mmap(tree, [a, b, c, d]),
        call::MUNMAP => Call::munmap(tree, [a, b]),
        call::MPROTECT | call::PKEY_MPROTECT => Call::mprotect(tree, [a, b, c]),
        call::MREMAP => Call::mremap(tree, [a, b, c, d, e]),
        _ if call::FORKS.contains(&number) && is_own(tree) => return begin_fork(),
        _ => return,
    };
    let Some(mut call) = call.filter(|_| is_own(tree)) else { return };
    if call.is(Call::MOVES) && matches!(tree.at(call.target.start), Slot::Mapping(_)) {
        call.flags |= Call::HAD_SOURCE;
    }
    call.begin(tree, &ctx);
}

/// A call that unmaps ends by holding the lock for reading, so this is any release.
#[raw_tracepoint]
fn unlocking(ctx: RawTracePointContext) {
    let tree = Tree::of(ctx.arg(0));
    if let Some(call) = Call::under_way()
        && is_own(tree)
    {
        call.end(tree, if call.is(Call::MOVES) { infer_move(call, tree) } else { Outcome::Open });
    }
}

#[inline(always)]
fn is_own(tree: Tree) -> bool {
    tree == Tree::of(Task::current().mm())
}

/// What an `mremap` has done, from what is left where its source was.
#[inline(always)]
fn infer_move(call: &Call, tree: Tree) -> Outcome {
    let (source, destination) = (&call.target, &call.destination);
    let length = |span: &Span| span.end.wrapping_sub(span.start);
    let is_fixed = length(destination) != 0;
    if call.is(Call::KEEPS_SOURCE) {
        return Outcome::Untraceable;
    }
    // With equal lengths it may move several mappings, and stop midway.
    if !call.is(Call::HAD_SOURCE) || length(source) == length(destination) {
        return Outcome::Open;
    }
    let in_place = pages(source.start, call.new_length);
    match tree.at(source.start) {
        Slot::Mapping(vma)
            if !is_fixed && source.end < in_place.end && in_place.end <= vma.end() =>
        {
            Outcome::Succeeded(source.start)
        }
        Slot::Mapping(_) => Outcome::Open,
        Slot::Gap { .. } if is_fixed => Outcome::Succeeded(destination.start),
        Slot::Gap { .. } | Slot::Unreadable => Outcome::Untraceable,
    }
}

impl MappingReader for Tree {
    #[inline(always)]
    fn search(self, span: &Span, wanted: Contents) -> Search {
        Tree::search(self, span, wanted)
    }

    #[inline(always)]
    fn report_code(self, thread: &Thread, kind: ChangeKind, span: &Span) -> bool {
        report_code_in_tree(thread.pid, thread.tid, kind, span.start, span.end) == Search::Absent
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_code_in_tree(
    pid: u32,
    tid: u32,
    kind: ChangeKind,
    start: u64,
    end: u64,
) -> Search {
    let tree = Tree::of(Task::current().mm());
    let step = |address| tree.step(address, Contents::FileCode);
    vmas::visit(start, end, vmas::MANY_STEPS, step, |part| {
        Thread { pid, tid }.report_spans(kind, &part, &part);
        ControlFlow::Continue(())
    })
}
