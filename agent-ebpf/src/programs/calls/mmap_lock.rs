//! Sees calls as they take the lock on their address space, and give it back.
//!
//! This costs other system calls nothing. A call's number and arguments are in the saved registers.
//! Its result is not to be had, but its effect is: while it holds the lock, the tree of mappings
//! stands still and can be read.

use core::ops::ControlFlow;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cairn_ebpf::tracking::{ChangeKind, Span};

use super::{Call, MappingReader, Outcome, is_executable, pages};
use crate::arch::call;
use crate::changes::Thread;
use crate::helpers::shared;
use crate::lifecycle::begin_fork;
use crate::maps::{CONTROL, LAST_UNMAPPED, setup};
use crate::registers;
use crate::task::Task;
use crate::tree::{Slot, Tree};
use crate::vmas::{self, Contents, Search};

/// A call of `munmap` that concerned no code.
///
/// An allocator maps and unmaps the same range again and again, and searching the tree would be most
/// of what Cairn adds to that. The range still holds no code while the epoch is the same.
#[repr(C)]
#[derive(PartialEq)]
pub struct Unmapped {
    mm: u64,
    start: u64,
    length: u64,
    epoch: u64,
}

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
    let Some(control) = CONTROL.get_ptr_mut(0) else { return };
    let epoch = shared!(control.code_epoch);
    let call = match number {
        call::BRK => return,
        call::MMAP => Call::mmap(tree, [a, b, c, d]),
        call::MUNMAP => {
            let Some(last) = LAST_UNMAPPED.get_ptr_mut(0) else { return };
            let this = Unmapped { mm: ctx.arg(0), start: a, length: b, epoch: epoch.get() };
            // SAFETY: the entry is this CPU's, and the kernel never nests a program within itself.
            let last = unsafe { &mut *last };
            if *last == this {
                return;
            }
            let call = Call::munmap(tree, [a, b]);
            if call.is_none() {
                *last = this;
            }
            call
        }
        call::MPROTECT | call::PKEY_MPROTECT => Call::mprotect(tree, [a, b, c]),
        call::MREMAP => Call::mremap(tree, [a, b, c, d, e]),
        _ => {
            epoch.add(1);
            if call::FORKS.contains(&number) && is_own(tree) {
                begin_fork();
            }
            return;
        }
    };
    // Anonymous code is added with no `Call`, but unmapping it needs one.
    if number == call::MREMAP || number != call::MUNMAP && is_executable(c) {
        epoch.add(1);
    }
    let Some(mut call) = call.filter(|_| is_own(tree)) else { return };
    if call.is(Call::MOVES) && matches!(tree.at(call.target.start), Slot::Mapping(_)) {
        call.flags |= Call::HAD_SOURCE;
    }
    call.begin(tree);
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
