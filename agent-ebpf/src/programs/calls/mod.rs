//! Watches `mmap`, `munmap`, `mprotect` and `mremap`, and ignores those that concern no code.
//!
//! A call that may remove code is announced before it runs, and its process is changing until it
//! ends. One that only adds code just advances the generation: perf reports the mapping, and no
//! thread can use it earlier.
//!
//! The agent attaches one of two sets of programs that see a call begin and end: `syscalls` or
//! `mmap_lock`.

mod mmap_lock;
mod syscalls;

pub use mmap_lock::Unmapped;

use cairn_ebpf::mapping::{
    MAP_ANONYMOUS, MAP_FIXED, MREMAP_DONTUNMAP, MREMAP_FIXED, PROT_EXEC, PROT_READ,
};
use cairn_ebpf::tracking::{ChangeKind, Generation, Span};

use crate::arch::UNTAGGED;
use crate::changes::Thread;
use crate::helpers::{cpu, shared, thread_key};
use crate::maps::{CALLS, CONTROL, COUNTERS, setup};
use crate::process::{State, tracked_pid};
use crate::task::Task;
use crate::vmas::{Contents, Search};

/// How a hook sees the current task's mappings.
trait MappingReader: Copy {
    fn search(self, span: &Span, wanted: Contents) -> Search;

    /// Sends a record for each piece of code in `span`. Returns whether it saw the whole span.
    fn report_code(self, thread: &Thread, kind: ChangeKind, span: &Span) -> bool;
}

/// What a hook knows of a call that has ended.
#[derive(Clone, Copy)]
enum Outcome {
    /// With its result.
    Succeeded(u64),
    /// It may have done all of its work, a part or none: `mprotect` stops at a gap, and `MAP_FIXED`
    /// and `MREMAP_FIXED` unmap before they map. The mappings show which.
    Open,
    /// Code has gone to a place that cannot be found out.
    Untraceable,
}

/// What a call's end needs to know of its beginning.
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
    /// Something was mapped at the start of what it moves.
    const HAD_SOURCE: u32 = 64;
    /// Not all the code that it moves could be reported.
    const SOURCE_UNSEEN: u32 = 128;
    /// It unmaps code, which may be a JIT's.
    const VACATES: u32 = 256;

    #[inline(always)]
    fn is(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// `None` for a call that concerns no code.
    #[inline(always)]
    fn new(flags: u32, target: Span) -> Option<Self> {
        if core::hint::black_box(flags) == 0 {
            return None;
        }
        Some(Self {
            thread: Thread { pid: 0, tid: 0 },
            owner: 0,
            flags,
            target,
            destination: Span::EMPTY,
            new_length: 0,
            generation: Generation(0),
            executable_pages: 0,
        })
    }

    #[inline(always)]
    fn mmap(
        from: impl MappingReader,
        [address, length, protection, flags]: [u64; 4],
    ) -> Option<Self> {
        let adds = flags & MAP_ANONYMOUS == 0 && is_executable(protection);
        let target = if flags & MAP_FIXED == 0 { Span::EMPTY } else { pages(address, length) };
        Self::new(unmapping(from, &target) | if adds { Self::ADDS } else { 0 }, target)
    }

    #[inline(always)]
    fn munmap(from: impl MappingReader, [address, length]: [u64; 2]) -> Option<Self> {
        let target = pages(address, length);
        Self::new(unmapping(from, &target), target)
    }

    #[inline(always)]
    fn mprotect(from: impl MappingReader, [address, length, protection]: [u64; 3]) -> Option<Self> {
        let target = pages(address, length);
        let flags = if !is_executable(protection) {
            removal(from, &target)
        } else if from.search(&target, Contents::FileData) == Search::Absent {
            0
        } else {
            Self::ADDS
        };
        Self::new(flags, target)
    }

    #[inline(always)]
    fn mremap(
        from: impl MappingReader,
        [address, old_length, new_length, flags, to]: [u64; 5],
    ) -> Option<Self> {
        // A length of zero asks for a second view of a shared mapping.
        let target = pages(address, old_length.max(1));
        let destination =
            if flags & MREMAP_FIXED == 0 { Span::EMPTY } else { pages(to, new_length) };
        let found = unmapping(from, &target) | unmapping(from, &destination);
        if found & Self::REMOVES == 0 {
            return Some(Self { destination, ..Self::new(found, target)? });
        }
        let keeps_source = old_length == 0 || flags & MREMAP_DONTUNMAP != 0;
        let copies_over = flags & MREMAP_DONTUNMAP != 0 && flags & MREMAP_FIXED != 0;
        let flags = (found & Self::VACATES)
            | Self::REMOVES
            | Self::MOVES
            | (u32::from(keeps_source) * Self::KEEPS_SOURCE)
            | (u32::from(copies_over) * Self::COPIES_OVER);
        Some(Self { destination, new_length, ..Self::new(flags, target)? })
    }

    #[inline(always)]
    fn begin(mut self, from: impl MappingReader) {
        let task = Task::current();
        let (Some(pid), Some(control)) = (tracked_pid(task), CONTROL.get_ptr_mut(0)) else {
            return;
        };
        (self.thread.pid, self.owner) = (pid, State::owner_of(pid));
        if self.is(Self::VACATES) {
            self.thread.report_spans(ChangeKind::Vacated, &self.target, &self.destination);
        }
        if self.is(Self::REMOVES) {
            self.thread.tid = task.tid();
            self.executable_pages = task.executable_pages();
            if let Some(state) = State::of(self.owner) {
                self.generation = state.begin_call();
            }
            self.thread.report_spans(ChangeKind::Began, &self.target, &self.destination);
            if self.destination.start != self.destination.end
                && !from.report_code(&self.thread, ChangeKind::Leaving, &self.target)
            {
                self.flags |= Self::SOURCE_UNSEEN;
            }
        }
        match CALLS.insert(thread_key(), &self, 0) {
            Ok(()) => _ = shared!(control.calls).add(1),
            // The record of the call's end is as good as lost.
            Err(_) => {
                if let Some(counters) = COUNTERS.get_ptr_mut(cpu()) {
                    shared!(counters.changes_lost).add(1);
                }
            }
        }
    }

    /// The current thread's, if it has begun one.
    #[inline(always)]
    fn under_way() -> Option<&'static Self> {
        let control = CONTROL.get_ptr_mut(0)?;
        if shared!(control.calls).get() == 0 {
            return None;
        }
        // SAFETY: only this thread changes its entry.
        unsafe { CALLS.get(thread_key()) }
    }

    #[inline(always)]
    fn end(&self, from: impl MappingReader, outcome: Outcome) {
        if self.is(Self::REMOVES) {
            let certain = self.report(from, outcome);
            self.thread.report(if certain {
                ChangeKind::Finished
            } else {
                ChangeKind::FinishedInDoubt
            });
        }
        if let Some(state) = State::of(self.owner) {
            let guessed_wrong = self.flags == Self::REMOVES | Self::GUESSED
                && self.executable_pages == Task::current().executable_pages()
                && state.is_alone_since(self.generation);
            if !guessed_wrong {
                state.advance();
            }
            if self.is(Self::REMOVES) {
                state.end_call();
            }
        }
        if let (Ok(()), Some(control)) = (CALLS.remove(thread_key()), CONTROL.get_ptr_mut(0)) {
            shared!(control.calls).add(u64::MAX);
        }
    }

    /// Returns whether that accounts for all the code.
    #[inline(always)]
    fn report(&self, from: impl MappingReader, outcome: Outcome) -> bool {
        let survivors = |span| from.report_code(&self.thread, ChangeKind::Survived, span);
        match outcome {
            Outcome::Untraceable => false,
            Outcome::Open => {
                survivors(&self.target)
                    && !self.is(Self::COPIES_OVER | Self::SOURCE_UNSEEN)
                    && survivors(&self.destination)
            }
            Outcome::Succeeded(address) if self.is(Self::MOVES) => {
                let place = pages(address, self.new_length);
                self.thread.report_spans(ChangeKind::Moved, &self.target, &place);
                if self.is(Self::KEEPS_SOURCE) {
                    self.thread.report_spans(ChangeKind::Survived, &self.target, &self.target);
                }
                // A move of several mappings leaves alone what lies opposite the gaps between them.
                !self.is(Self::SOURCE_UNSEEN) && survivors(&self.destination)
            }
            Outcome::Succeeded(_) => true,
        }
    }
}

/// The flags for a call that unmaps `span`.
#[inline(always)]
fn unmapping(from: impl MappingReader, span: &Span) -> u32 {
    if span.start == span.end {
        return 0;
    }
    match from.search(span, Contents::AnyCode) {
        Search::Absent => 0,
        Search::Present => Call::VACATES | removal(from, span),
        Search::Inconclusive => removal(from, span),
    }
}

/// The flags for a call after which a file's code in `span` is code no more.
#[inline(always)]
fn removal(from: impl MappingReader, span: &Span) -> u32 {
    if span.start == span.end {
        return 0;
    }
    match from.search(span, Contents::FileCode) {
        Search::Absent => 0,
        Search::Present => Call::REMOVES,
        Search::Inconclusive => Call::REMOVES | Call::GUESSED,
    }
}

#[inline(always)]
pub fn is_executable(protection: u64) -> bool {
    protection & PROT_EXEC != 0 || protection & PROT_READ != 0 && Task::read_implies_exec()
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
