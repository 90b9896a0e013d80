//! The history of code that the kernel generates, such as BPF programs and their trampolines.

use std::collections::BTreeMap;
use std::ops::Range;

use cairn_profile::units::{KernelAddress, Timestamp};

use super::kallsyms::{LoadedSymbol, PAGE_BYTES};
use super::source::BpfFunction;
use super::{Holder, KernelCodeChange};

const MAX_FUNCTIONS: usize = 1 << 15;

#[derive(Default)]
pub struct GeneratedCode {
    /// By start and by time of arrival.
    functions: BTreeMap<(KernelAddress, Timestamp), Function>,
    longest: u64,
    /// Every change from this time on has been observed.
    complete_since: Timestamp,
    /// Whether the code that was there at `complete_since` is known.
    listed: bool,
    forgotten_before: Timestamp,
}

struct Function {
    name: String,
    end: KernelAddress,
    removed: Option<Timestamp>,
}

impl GeneratedCode {
    pub fn observe(&mut self, change: KernelCodeChange) {
        if self.functions.len() >= MAX_FUNCTIONS {
            self.observe_loss(change.time);
        }
        let KernelCodeChange { time, range, name, removed } = change;
        match (self.present(range.start, &name, time), removed) {
            (Some(function), true) => function.removed = Some(time),
            (Some(function), false) => function.end = range.end,
            (None, true) => self.insert(range, name, self.complete_since, Some(time)),
            (None, false) => self.insert(range, name, time, None),
        }
    }

    pub fn observe_loss(&mut self, time: Timestamp) {
        *self = Self { complete_since: time.max(self.complete_since), ..Self::default() };
    }

    pub fn forget_before(&mut self, time: Timestamp) {
        if time > self.forgotten_before {
            self.forgotten_before = time;
            self.functions
                .retain(|_, function| function.removed.is_none_or(|removed| removed >= time));
        }
    }

    pub fn is_listed(&self) -> bool {
        self.listed
    }

    /// Takes in the code that the kernel lists, as far as its size is known.
    ///
    /// The next symbol does not bound a program: seccomp and socket filters lie between them
    /// unlisted. Code that starts a page and is not a program has that page to itself.
    pub fn adopt(&mut self, symbols: &[LoadedSymbol], programs: &[BpfFunction]) {
        self.listed = true;
        let programs: BTreeMap<_, _> = programs.iter().map(|it| (it.range.start, it)).collect();
        let generated = (symbols.iter())
            .filter(|symbol| symbol.owner == "bpf" || symbol.owner.starts_with("__builtin__"));
        for LoadedSymbol { start, name, .. } in generated.take(MAX_FUNCTIONS / 2) {
            let (range, added) = match programs.get(start) {
                Some(program) => (program.range.clone(), program.loaded),
                None if start.0 % PAGE_BYTES == 0 && !name.starts_with("bpf_prog_") => {
                    let end = KernelAddress(start.0.saturating_add(PAGE_BYTES));
                    (*start..end, self.complete_since)
                }
                None => continue,
            };
            if self.present(*start, name, Timestamp(u64::MAX)).is_none() {
                self.insert(range, name.clone(), added, None);
            }
        }
    }

    pub fn holders(
        &self,
        address: KernelAddress,
        span: &Range<Timestamp>,
    ) -> impl Iterator<Item = Holder<'_>> {
        let lowest = KernelAddress(address.0.saturating_sub(self.longest));
        let Range { start, end } = *span;
        self.functions
            .range((lowest, Timestamp(0))..=(address, Timestamp(u64::MAX)))
            .filter(move |((_, added), function)| {
                address < function.end
                    && *added <= end
                    && function.removed.is_none_or(|removed| removed >= start)
            })
            .map(move |((_, added), function)| {
                // Unobserved code may have been there before it.
                let certain = self.complete_since <= start || *added <= start;
                Holder { function: certain.then(|| function.name.clone()), module: None }
            })
    }

    /// The function that came by `time` and has not been seen to go.
    fn present(
        &mut self,
        start: KernelAddress,
        name: &str,
        time: Timestamp,
    ) -> Option<&mut Function> {
        self.functions
            .range_mut((start, Timestamp(0))..=(start, time))
            .map(|(_, function)| function)
            .rfind(|function| function.removed.is_none() && function.name == name)
    }

    fn insert(
        &mut self,
        range: Range<KernelAddress>,
        name: String,
        mut added: Timestamp,
        removed: Option<Timestamp>,
    ) {
        self.longest = self.longest.max(range.end.0.saturating_sub(range.start.0));
        while self.functions.contains_key(&(range.start, added)) {
            added.0 = added.0.wrapping_add(1);
        }
        let end = range.end;
        self.functions.insert((range.start, added), Function { name, end, removed });
    }
}
