//! Which processes are tracked, and their generations.

use aya_ebpf::bindings::BPF_NOEXIST;
use cairn_ebpf::setup::SCOPE_FOLLOWED;
use cairn_ebpf::tracking::{Generation, ProcessState};

use crate::helpers::{Shared, now, shared};
use crate::maps::{FOLLOWED, PROCESSES, setup};
use crate::task::Task;

/// The PID of a task's process, if its address space is tracked.
///
/// With a cgroup as the target every process is, since any may be moved into it.
#[inline(always)]
pub fn tracked_pid(task: Task) -> Option<u32> {
    let pid = task.leader().tid();
    let tracked = pid != 0 && (setup!(scope) != SCOPE_FOLLOWED || is_followed(pid));
    tracked.then_some(pid)
}

#[inline(always)]
fn followed_word(pid: u32) -> Option<Shared> {
    FOLLOWED.get_ptr_mut(pid / 64).map(|word| shared!(word))
}

#[inline(always)]
fn is_followed(pid: u32) -> bool {
    followed_word(pid).is_some_and(|word| word.get() >> (pid % 64) & 1 == 1)
}

#[inline(always)]
pub fn set_followed(pid: u32, followed: bool) {
    if let Some(word) = followed_word(pid) {
        word.set_bits(1 << (pid % 64), followed);
    }
}

/// A process's entry in `PROCESSES`. Without one, all its samples count as taken during a change.
#[derive(Clone, Copy)]
pub struct State(*mut ProcessState);

impl State {
    /// A process that has no entry gets one which says that it may have changed until now.
    #[inline(always)]
    pub fn of(pid: u32) -> Option<Self> {
        if let Some(state) = PROCESSES.get_ptr_mut(pid) {
            return Some(Self(state));
        }
        // If this fails because another CPU was quicker, the lookup finds that entry.
        let _ = PROCESSES.insert(pid, ProcessState::settled(now()), BPF_NOEXIST.into());
        PROCESSES.get_ptr_mut(pid).map(Self)
    }

    /// The process whose generation stands for this one's address space.
    #[inline(always)]
    pub fn owner_of(pid: u32) -> u32 {
        match PROCESSES.get_ptr_mut(pid).map_or(0, |state| shared!(state.owner).get()) {
            0 => pid,
            owner => owner as u32,
        }
    }

    /// The generation since the last change that is over, even while a call is under way.
    #[inline(always)]
    pub fn last_generation(pid: u32) -> Option<Generation> {
        PROCESSES.get_ptr_mut(pid).map(|state| Generation(shared!(state.generation.0).get()))
    }

    /// `None` while the code may be changing.
    #[inline(always)]
    pub fn generation(self) -> Option<Generation> {
        let state = self.0;
        // A call stores the new generation before it stops counting itself, so read in reverse.
        let calls = shared!(state.calls).get();
        ProcessState {
            calls,
            generation: Generation(shared!(state.generation.0).get()),
            owner: shared!(state.owner).get(),
        }
        .settled_generation()
    }

    #[inline(always)]
    pub fn advance(self) {
        let state = self.0;
        shared!(state.generation.0).set(Generation::settled(now()).0);
    }

    /// Whether the generation is `generation`, and at most one call is under way.
    #[inline(always)]
    pub fn is_alone_since(self, generation: Generation) -> bool {
        let state = self.0;
        shared!(state.calls).get() <= 1 && shared!(state.generation.0).get() == generation.0
    }

    /// Returns the generation before the call.
    #[inline(always)]
    pub fn begin_call(self) -> Generation {
        let state = self.0;
        shared!(state.calls).add(1);
        Generation(shared!(state.generation.0).get())
    }

    #[inline(always)]
    pub fn end_call(self) {
        let state = self.0;
        // The entry may have been made or reset since the call began.
        if shared!(state.calls).get() != 0 {
            shared!(state.calls).add(u64::MAX);
        }
    }
}
