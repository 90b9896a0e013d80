//! Symbolizes the kernel's part of each stack in a round.

use std::collections::BTreeSet;
use std::ops::Range;

use cairn_profile::units::{KernelAddress, Timestamp};
use cairn_profile::{Dictionary, Id, Location};
use foldhash::HashMap;

use super::kernel::KernelSymbols;
use crate::profiler::join::RawFrame;
use crate::profiler::track::KernelCodeChange;

/// What has happened to the kernel's code since the last round.
#[derive(Default)]
pub struct KernelCodeChanges {
    changes: Vec<KernelCodeChange>,
    lost_before: Option<Timestamp>,
}

impl KernelCodeChanges {
    const MAX_CHANGES: usize = 4096;

    pub fn add(&mut self, change: KernelCodeChange) {
        if self.changes.len() < Self::MAX_CHANGES {
            self.changes.push(change);
        } else {
            self.lose(change.time);
        }
    }

    pub fn lose(&mut self, before: Timestamp) {
        self.lost_before = self.lost_before.max(Some(before));
    }

    pub fn apply(self, symbols: &mut KernelSymbols) {
        self.changes.into_iter().for_each(|change| symbols.observe(change));
        self.lost_before.into_iter().for_each(|time| symbols.observe_loss(time));
    }
}

/// The stubs through which an interrupt or a fault enters the kernel, and retpolines.
const STUBS: [&str; 5] = [
    "asm_sysvec_",
    "asm_exc_",
    "asm_common_interrupt",
    "asm_spurious_interrupt",
    "__x86_indirect_",
];

/// The functions through which a tracepoint calls a BPF program.
const TRACING: [&str; 5] =
    ["bpf_trace_run", "__bpf_trace_", "__traceiter_", "perf_trace_", "perf_syscall_"];

/// Beyond this many, all are looked up anew.
const MAX_KEPT: usize = 16_384;

#[derive(Default)]
pub struct KernelFrames(HashMap<KernelAddress, Id<Location>>);

impl KernelFrames {
    /// `span` is when the `stacks` were sampled.
    pub fn look_up<'a>(
        &mut self,
        stacks: impl Iterator<Item = &'a [RawFrame]> + Clone,
        symbols: &mut KernelSymbols,
        span: &Range<Timestamp>,
        dictionary: &Dictionary,
    ) {
        let has_room = self.0.len() < MAX_KEPT;
        self.0.retain(|&address, _| has_room && symbols.is_permanent(address));
        // The first pass finds the stubs, and the second the frames above them.
        for _ in 0..2 {
            let addresses = stacks.clone().flat_map(|stack| self.addresses(stack));
            let addresses = addresses.filter(|address| !self.0.contains_key(address));
            let addresses = Vec::from_iter(BTreeSet::from_iter(addresses));
            let named = symbols.name(&addresses, span.clone());
            self.0
                .extend(addresses.into_iter().zip(named.iter().map(|it| dictionary.location(it))));
        }
    }

    /// With `skips_hook`, the frames of the sampler and of the tracepoint's dispatch are left out.
    pub fn locations(&self, stack: &[RawFrame], skips_hook: bool) -> Vec<Id<Location>> {
        const DEEPEST_HOOK: usize = 5;
        let addresses = Vec::from_iter(self.addresses(stack));
        let mut leaf_end = addresses.iter().take(if skips_hook { DEEPEST_HOOK } else { 0 });
        let hook = leaf_end.rposition(|address| self.is_one_of(address, &TRACING));
        let addresses = &addresses[hook.map_or(0, |last| last + 1)..];
        addresses.iter().filter_map(|address| self.0.get(address).cloned()).collect()
    }

    /// A caller's address is taken to be one byte before its return address. But the frame that an
    /// interrupt or a fault broke into made no call, and may be at its function's very first byte.
    /// So is a retpoline's target, which the kernel's unwinder takes for a return address. Only the
    /// name of the stub below it tells such a frame from a caller.
    fn addresses(&self, stack: &[RawFrame]) -> impl Iterator<Item = KernelAddress> {
        let mut is_exact = false;
        stack.iter().map_while(move |frame| {
            let RawFrame::Kernel(address) = frame else { return None };
            let exact = KernelAddress(address.0.wrapping_add(is_exact.into()));
            is_exact = self.is_one_of(address, &STUBS);
            Some(exact)
        })
    }

    fn is_one_of(&self, address: &KernelAddress, prefixes: &[&str]) -> bool {
        let name = self.0.get(address).map_or("", |location| &location.function().name);
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use cairn_profile::fixtures::{DICTIONARY, frame};

    use super::*;

    #[test]
    fn a_frame_that_made_no_call_is_not_dated_back_into_the_function_before() {
        let named = |at, name| (KernelAddress(at), DICTIONARY.location(&frame("", at, name)));
        let stack = [0x10, 0x20, 0x2f, 0x4f].map(|at| RawFrame::Kernel(KernelAddress(at)));
        let stack = [&stack[..], &[RawFrame::Unknown]].concat();
        for stub in ["asm_sysvec_call_function", "__x86_indirect_thunk_r11"] {
            let known = [named(0x10, "handle_softirqs"), named(0x20, stub)];
            let frames = KernelFrames(known.into_iter().collect());
            let exact = Vec::from_iter(frames.addresses(&stack));
            assert_eq!(exact, [0x10, 0x20, 0x30, 0x4f].map(KernelAddress));
        }
    }
}
