//! Names the stacks of a round.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use cairn_ebpf::interpreted::InterpretedFrame;
use cairn_ebpf::sampling::StackId;
use cairn_profile::units::{FileOffset, KernelAddress, Timestamp};
use cairn_profile::{Event, Frame, FrameKind, Line, Module, Sample, Stack, Traffic, Truncation};
use foldhash::HashMap;

use super::kernel::KernelSymbols;
use crate::profiler::files::{Files, Names, Symbol};
use crate::profiler::join::{Ledger, Location, Source, Trace};
use crate::profiler::runtimes::jit::{Jit, Spot};
use crate::profiler::runtimes::python::Code;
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
}

const ENTRY_STUBS: [&str; 4] =
    ["asm_sysvec_", "asm_exc_", "asm_common_interrupt", "asm_spurious_interrupt"];

/// The functions through which a tracepoint calls a BPF program.
const TRACING: [&str; 5] =
    ["bpf_trace_run", "__bpf_trace_", "__traceiter_", "perf_trace_", "perf_syscall_"];

/// One event's part of a round.
#[derive(Default)]
pub struct Named {
    pub samples: Vec<Sample>,
    /// Each is an index into `samples`.
    pub stack_ids: HashMap<StackId, usize>,
}

type Frames = HashMap<Location, Arc<Frame>>;

pub struct Symbolizer {
    files: Files,
    jit: Option<Jit>,
    kernel: KernelSymbols,
}

impl Symbolizer {
    pub fn new(files: Files, jit: Option<Jit>) -> Self {
        Self { files, jit, kernel: KernelSymbols::new() }
    }

    /// Returns each event's samples. Blocks while files are parsed. `span` is when they were taken.
    pub fn name(
        &mut self,
        events: &[Event],
        ledger: &Ledger,
        span: Range<Timestamp>,
        news: KernelCodeChanges,
    ) -> Vec<Named> {
        news.changes.into_iter().for_each(|change| self.kernel.observe(change));
        if let Some(time) = news.lost_before {
            self.kernel.observe_loss(time);
        }
        let frames = self.frames(ledger, span);
        let unknown = Arc::new(Frame::unknown(FrameKind::Native));
        let mut marks: HashMap<Truncation, Arc<Frame>> = HashMap::default();
        let mut fault_mappings: HashMap<&str, Arc<Frame>> = HashMap::default();
        let mut by_event = Vec::from_iter(events.iter().map(|_| Named::default()));
        let mut places: HashMap<&Trace, usize> = HashMap::default();

        for (trace, totals) in &ledger.totals {
            let (event, fault_mapping) =
                (trace.circumstances.event, &trace.circumstances.fault_mapping);
            let Some(Named { samples, .. }) = by_event.get_mut(event) else { continue };
            let fault_mapping = fault_mapping.as_deref().map(|name| {
                &*fault_mappings.entry(name).or_insert_with(|| Frame::fault_mapping(name).into())
            });
            let mark = trace.truncation.map(|reason| {
                &*marks.entry(reason).or_insert_with(|| Frame::truncated(reason).into())
            });
            let hook =
                if events[event].ends_alike() { hook_frames(&trace.frames, &frames) } else { 0 };
            let locations = exact_locations(&trace.frames, &frames).skip(hook);
            let locations = locations.filter(|location| !is_trampoline(location, ledger));
            let named = locations.map(|location| frames.get(&location).unwrap_or(&unknown));
            let lone = (trace.frames.len() == hook && mark.is_none()).then_some(&unknown);
            if !ledger.stack_ids.is_empty() {
                places.insert(trace, samples.len());
            }
            samples.push(Sample {
                process: Arc::clone(&trace.process),
                stack: Stack {
                    frames: fault_mapping
                        .into_iter()
                        .chain(named)
                        .chain(mark)
                        .chain(lone)
                        .cloned()
                        .collect(),
                    truncation: trace.truncation,
                },
                tag: trace.circumstances.tag,
                count: totals.samples,
                weight: totals.weight,
                traffic: Traffic::default(),
            });
        }
        for (&stack_id, trace) in &ledger.stack_ids {
            if let Some(&place) = places.get(&**trace) {
                by_event[trace.circumstances.event].stack_ids.insert(stack_id, place);
            }
        }
        by_event
    }

    /// Looks each distinct location up once, and each file's locations together.
    fn frames(&mut self, ledger: &Ledger, span: Range<Timestamp>) -> Frames {
        let stacks = || ledger.totals.keys().map(|trace| &trace.frames);
        let mut frames = HashMap::default();
        self.name_kernel(stacks().flatten().copied(), &span, &mut frames);
        let interrupted: Vec<_> = stacks()
            .flat_map(|stack| exact_locations(stack, &frames).zip(stack))
            .filter_map(|(exact, reported)| (exact != *reported).then_some(exact))
            .collect();
        self.name_kernel(interrupted, &span, &mut frames);

        self.name_generated(ledger, &mut frames);

        let mut in_files = vec![BTreeSet::new(); ledger.sources.len()];
        for location in stacks().flatten() {
            match *location {
                Location::File { source, offset } => drop(in_files[source as usize].insert(offset)),
                Location::Interpreted(frame) => {
                    frames.entry(*location).or_insert_with(|| interpreted(frame, ledger).into());
                }
                _ => {}
            }
        }
        // Later rounds wait for this one. What it has no time for, they will get to.
        let deadline = Instant::now() + self.files.patience();
        for ((source, offsets), index) in ledger.sources.iter().zip(in_files).zip(0..) {
            let offsets = Vec::from_iter(offsets);
            let locations = offsets.iter().map(|&offset| Location::File { source: index, offset });
            frames.extend(locations.zip(self.frames_in(source, &offsets, deadline)));
        }
        frames
    }

    fn name_generated(&self, ledger: &Ledger, frames: &mut Frames) {
        let Some(jit) = &self.jit else { return };
        let locations = ledger.totals.keys().flat_map(|trace| &trace.frames);
        let spots = locations.filter_map(|&location| match location {
            Location::Generated { scene, address } => {
                Some((location, Spot { scene: *ledger.scenes.get(scene as usize)?, address }))
            }
            _ => None,
        });
        let (locations, spots): (Vec<_>, Vec<_>) =
            HashMap::<_, _>::from_iter(spots).into_iter().unzip();
        frames.extend(locations.into_iter().zip(jit.name(&spots).into_iter().map(Arc::new)));
    }

    fn name_kernel(
        &mut self,
        locations: impl IntoIterator<Item = Location>,
        span: &Range<Timestamp>,
        frames: &mut Frames,
    ) {
        let addresses = locations.into_iter().filter_map(|location| match location {
            Location::Kernel(address) => Some(address),
            _ => None,
        });
        let addresses = Vec::from_iter(BTreeSet::from_iter(addresses));
        let named = self.kernel.name(&addresses, span.clone()).into_iter().map(Arc::new);
        frames.extend(addresses.iter().copied().map(Location::Kernel).zip(named));
    }

    fn frames_in(
        &self,
        source: &Source,
        offsets: &[FileOffset],
        deadline: Instant,
    ) -> Vec<Arc<Frame>> {
        let Names { build_id, symbols } = match &source.file {
            Some(file) if Instant::now() > deadline => self.files.name_from_cache(file, offsets),
            Some(file) if !offsets.is_empty() => self.files.name(file, offsets),
            _ => Names {
                build_id: None,
                symbols: vec![Symbol::Unnamed { function: None }; offsets.len()],
            },
        };
        let module =
            Arc::new(Module { path: source.path.to_string_lossy().into_owned(), build_id });
        let file_name = source.path.file_name().unwrap_or_default().to_string_lossy();
        let frames = offsets.iter().zip(symbols).map(|(&offset, symbol)| {
            let (lines, named) = match symbol {
                Symbol::Named(lines) => (lines, true),
                Symbol::Unnamed { function } => (
                    vec![Line::function(format!(
                        "{file_name}+{:#x}",
                        function.unwrap_or(offset).0
                    ))],
                    false,
                ),
            };
            Arc::new(Frame {
                kind: FrameKind::Native,
                module: Some(Arc::clone(&module)),
                address: offset.0,
                lines,
                named,
            })
        });
        frames.collect()
    }
}

fn interpreted(frame: InterpretedFrame, ledger: &Ledger) -> Frame {
    let unknown = Frame::unknown(FrameKind::Interpreted);
    match ledger.codes.get(&frame.code()).and_then(|code| code.line(frame.position())) {
        Some(line) => Frame { lines: vec![line], named: true, ..unknown },
        None => unknown,
    }
}

fn is_trampoline(location: &Location, ledger: &Ledger) -> bool {
    let Location::Interpreted(frame) = location else { return false };
    ledger.codes.get(&frame.code()).is_some_and(Code::is_trampoline)
}

/// How many frames at the leaf are those of the sampler and of the tracepoint's dispatch to it.
fn hook_frames(stack: &[Location], frames: &Frames) -> usize {
    const DEEPEST: usize = 5;
    let is_tracing = |location: &Location| {
        let function = frames.get(location).filter(|frame| frame.kind == FrameKind::Kernel);
        let function = function.and_then(|frame| frame.lines.last());
        function.is_some_and(|line| TRACING.iter().any(|prefix| line.function.starts_with(prefix)))
    };
    stack.iter().take(DEEPEST).rposition(is_tracing).map_or(0, |last| last + 1)
}

/// A kernel caller's address is taken to be one byte before its return address. But the frame that
/// an interrupt or a fault broke into made no call, and may be at its function's very first byte.
/// Only the name of the entry stub below it tells such a frame from a caller.
fn exact_locations(stack: &[Location], frames: &Frames) -> impl Iterator<Item = Location> {
    let is_entry_stub = |callee: &Location| {
        let function = frames.get(callee).and_then(|frame| frame.lines.last());
        function
            .is_some_and(|line| ENTRY_STUBS.iter().any(|prefix| line.function.starts_with(prefix)))
    };
    let callees = std::iter::once(None).chain(stack.iter().map(Some));
    stack.iter().zip(callees).map(move |(&location, callee)| match location {
        Location::Kernel(address) if callee.is_some_and(is_entry_stub) => {
            Location::Kernel(KernelAddress(address.0.wrapping_add(1)))
        }
        location => location,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_frame_is_not_dated_back_into_the_function_before() {
        let at = |address| Location::Kernel(KernelAddress(address));
        let named = |name| {
            Arc::new(Frame {
                lines: vec![Line::function(name)],
                ..Frame::unknown(FrameKind::Kernel)
            })
        };
        let frames = Frames::from_iter([
            (at(0x10), named("handle_softirqs")),
            (at(0x20), named("asm_sysvec_call_function")),
        ]);
        let stack = [at(0x10), at(0x20), at(0x2f), at(0x4f), Location::Unknown];
        let exact: Vec<_> = exact_locations(&stack, &frames).collect();
        assert_eq!(exact, [at(0x10), at(0x20), at(0x30), at(0x4f), Location::Unknown]);
    }
}
