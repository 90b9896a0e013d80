//! The stacks that outlive their round. The sampler counts these without sending their frames.
//!
//! The sampler may rely on a stack until the end of the round in which it is withdrawn. So a stack
//! is kept until that round has been closed.

use std::sync::Arc;

use cairn_ebpf::sampling::{CountKey, StackId};
use cairn_profile::Round;
use cairn_profile::units::Pid;
use foldhash::HashMap;

use super::trace::Trace;

/// A stack that was seen in a second round is kept for this many rounds after its last sample. Most
/// stacks are seen in only one round, and are kept for just one more.
const IDLE_ROUNDS: u64 = 8;

struct Known {
    trace: Arc<Trace>,
    /// It is withdrawn once this round is closed, unless it has been counted again.
    wanted_until: Round,
    withdrawn_in: Option<Round>,
}

#[derive(Default)]
pub struct KnownStacks {
    by_process: HashMap<Pid, HashMap<CountKey, Known>>,
    frames: usize,
    max_frames: usize,
    /// What the sampler has yet to be told, in order: whether each stack is known.
    pub changes: Vec<(StackId, bool)>,
}

impl KnownStacks {
    pub fn new(max_frames: usize) -> Self {
        Self { max_frames, ..Self::default() }
    }

    pub fn add(&mut self, key: CountKey, trace: Arc<Trace>, round: Round) {
        if self.frames < self.max_frames {
            self.frames += cost(&trace);
            let known = Known { trace, wanted_until: Round(round.0 + 1), withdrawn_in: None };
            let replaced = self.by_process.entry(Pid(key.pid)).or_default().insert(key, known);
            self.frames -= replaced.map_or(0, |old| cost(&old.trace));
            self.changes.push((key.stack_id(), true));
        }
    }

    /// The stack of a key that was counted in `round`.
    pub fn take_count(&mut self, key: &CountKey, round: Round) -> Option<Arc<Trace>> {
        let known = self.by_process.get_mut(&Pid(key.pid))?.get_mut(key)?;
        known.wanted_until = Round(round.0 + IDLE_ROUNDS);
        Some(Arc::clone(&known.trace))
    }

    /// For a process that has ended or changed its code, whose files must not be held open.
    pub fn withdraw(&mut self, pid: Pid, current: Round) {
        for (key, known) in self.by_process.get_mut(&pid).into_iter().flatten() {
            known.withdraw(key, current, &mut self.changes);
        }
    }

    pub fn close_round(&mut self, closed: Round, current: Round) {
        self.by_process.retain(|_, stacks| {
            stacks.retain(|key, known| {
                if known.wanted_until <= closed {
                    known.withdraw(key, current, &mut self.changes);
                }
                let is_done = known.withdrawn_in.is_some_and(|round| round <= closed);
                self.frames -= if is_done { cost(&known.trace) } else { 0 };
                !is_done
            });
            !stacks.is_empty()
        });
    }
}

impl Known {
    fn withdraw(&mut self, key: &CountKey, current: Round, changes: &mut Vec<(StackId, bool)>) {
        if self.withdrawn_in.is_none() {
            self.withdrawn_in = Some(current);
            changes.push((key.stack_id(), false));
        }
    }
}

/// A stack's memory, in frames. Its fixed part takes about as much as 24 frames.
fn cost(trace: &Trace) -> usize {
    trace.frames.raw.len() + 24
}
