//! Symbolizes the stacks of a round. A stack that an earlier round had costs a look-up.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use cairn_ebpf::runtimes::{CodeId, InterpretedFrame};
use cairn_ebpf::sampling::{StackId, mix};
use cairn_profile::units::{FileOffset, Timestamp};
use cairn_profile::{Attributes, Dictionary, Event, Frame, FrameKind, Id, Location, Sample, Stack};
use foldhash::{HashMap, HashSet};

use super::kernel::KernelSymbols;
use super::kernel_frames::{KernelCodeChanges, KernelFrames};
use super::late::LateNames;
use crate::profiler::files::{Files, Revision};
use crate::profiler::join::{RawFrame, RoundStacks, Source, Trace};
use crate::profiler::runtimes::{
    self, Context, GeneratedCode, GeneratedFrame, Symbolized, VmNames,
};
use crate::profiler::stats::{Stats, Unnamed};

/// One event's part of a round.
#[derive(Default)]
pub struct EventSamples {
    pub samples: Vec<Sample>,
    /// Each is a position in `samples`.
    pub stack_ids: HashMap<StackId, usize>,
}

pub struct Symbolizer {
    pub generated: Vec<Arc<dyn GeneratedCode>>,
    pub vm_names: VmNames,
    late: LateNames,
    files: Files,
    kernel: KernelSymbols,
    kernel_frames: KernelFrames,
    dictionary: Dictionary,
    stats: Arc<Stats>,
}

/// One file's part of a round.
#[derive(Default)]
struct FileFrames {
    /// `None` if the names may be better, or different, in the next round.
    revision: Option<Revision>,
    /// Each is `None` until it has been looked up.
    locations: HashMap<FileOffset, Option<Id<Location>>>,
}

/// The locations of all frames of the stacks that are new in a round.
#[derive(Default)]
struct Locations<'a> {
    files: HashMap<&'a Source, FileFrames>,
    generated: HashMap<GeneratedFrame, Id<Location>>,
    /// A frame that its runtime hides has no location.
    interpreted: HashMap<InterpretedFrame, (Option<Id<Location>>, Option<Unnamed>)>,
    vm: HashMap<CodeId, Result<Id<Location>, Unnamed>>,
}

impl Symbolizer {
    pub fn start(context: &Context, dictionary: Dictionary) -> io::Result<Self> {
        let enabled = runtimes::enabled(context.settings);
        let generated: Vec<_> = Result::from_iter(
            enabled.filter_map(|runtime| runtime.follow_generated_code(context)),
        )?;
        // Half is for the frames of VMs, and as much again for what it takes to read them.
        let vm_names = VmNames::new(dictionary.clone(), context.max_bytes / 2);
        Ok(Self {
            late: LateNames::new(
                generated.clone(),
                vm_names.clone(),
                dictionary.clone(),
                context.is_recording,
            ),
            generated,
            vm_names,
            files: context.files.clone(),
            kernel: KernelSymbols::new(),
            kernel_frames: KernelFrames::default(),
            dictionary,
            stats: Arc::clone(context.stats),
        })
    }

    pub fn late_names(&self) -> LateNames {
        self.late.clone()
    }

    /// Returns each event's samples. Blocks while files are parsed. `span` is when they were taken.
    pub fn symbolize(
        &mut self,
        events: &[Event],
        round: &RoundStacks,
        span: Range<Timestamp>,
        changes: KernelCodeChanges,
    ) -> Vec<EventSamples> {
        changes.apply(&mut self.kernel);
        let mut locations = Locations::default();
        let mut new = Vec::new();
        for trace in round.totals.keys() {
            for source in &trace.frames.sources {
                locations.files.entry(source).or_insert_with(|| FileFrames {
                    revision: source.file.as_ref().and_then(|file| self.files.revision(file)),
                    ..FileFrames::default()
                });
            }
            let mut symbolized = trace.symbolized.lock();
            symbolized.take_if(|(stamp, _)| Some(*stamp) != locations.stamp(trace));
            new.extend(symbolized.is_none().then_some(&**trace));
        }
        self.stats.reused_stacks.inc_by((round.totals.len() - new.len()) as u64);
        self.look_up(&new, round, &span, &mut locations);

        let mut by_event = Vec::from_iter(events.iter().map(|_| EventSamples::default()));
        let mut positions = HashMap::default();
        for (trace, totals) in &round.totals {
            let Some(EventSamples { samples, .. }) = by_event.get_mut(trace.event) else {
                continue;
            };
            let known = trace.symbolized.lock().as_ref().map(|(_, stack)| stack.clone());
            let stack = known.unwrap_or_else(|| {
                self.stack(trace, &events[trace.event], totals.samples, &locations)
            });
            positions.extend(
                (!round.stack_ids.is_empty()).then_some((Arc::as_ptr(trace), samples.len())),
            );
            let attributes = match round.refused.get(&trace.attributes.process.pid).cloned() {
                None => trace.attributes.clone(),
                unread_runtime => self
                    .dictionary
                    .intern(Attributes { unread_runtime, ..Attributes::clone(&trace.attributes) }),
            };
            samples.push(Sample::new(stack, attributes, totals.samples, totals.weight));
        }
        for (&id, trace) in &round.stack_ids {
            if let Some(&position) = positions.get(&Arc::as_ptr(trace)) {
                by_event[trace.event].stack_ids.insert(id, position);
            }
        }
        by_event
    }

    /// Looks each distinct frame up once, and each file's frames together.
    fn look_up<'a>(
        &mut self,
        traces: &[&'a Trace],
        round: &RoundStacks,
        span: &Range<Timestamp>,
        locations: &mut Locations<'a>,
    ) {
        let stacks = traces.iter().map(|trace| &trace.frames.raw[..]);
        self.kernel_frames.look_up(stacks, &mut self.kernel, span, &self.dictionary);
        let mut generated = HashSet::default();
        for frames in traces.iter().map(|trace| &trace.frames) {
            generated.extend(frames.generated.iter().copied());
            for &frame in &frames.raw {
                match frame {
                    RawFrame::File { source, offset } => {
                        let file = locations.files.entry(&frames.sources[source as usize]);
                        file.or_default().locations.entry(offset).or_default();
                    }
                    RawFrame::Interpreted(frame) => {
                        locations
                            .interpreted
                            .entry(frame)
                            .or_insert_with(|| self.interpreted(frame, round));
                    }

                    RawFrame::Vm(code) => {
                        locations.vm.entry(code).or_insert_with(|| self.vm_names.get(code));
                    }
                    _ => {}
                }
            }
        }
        let mut generated = Vec::from_iter(generated);
        generated.sort_unstable_by_key(|frame| frame.process.pid);
        locations.generated =
            generated.iter().copied().zip(self.late.locations(&generated)).collect();

        // Later rounds wait for this one. What it has no time for, they will get to.
        let deadline = Instant::now() + self.files.patience();
        for (source, frames) in locations.files.iter_mut().filter(|it| !it.1.locations.is_empty()) {
            let mut offsets = Vec::from_iter(frames.locations.keys().copied());
            offsets.sort_unstable();
            let found;
            (found, frames.revision) = self.files.locations(
                source.file.as_ref(),
                &source.path,
                &offsets,
                deadline,
                &self.dictionary,
            );
            frames.locations.extend(offsets.into_iter().zip(found.into_iter().map(Some)));
        }
    }

    fn interpreted(
        &self,
        frame: InterpretedFrame,
        round: &RoundStacks,
    ) -> (Option<Id<Location>>, Option<Unnamed>) {
        let description = round.descriptions.get(&frame.code());
        let symbolized = description.and_then(|description| {
            let runtime = runtimes::with_id(description.header.runtime)?;
            Some(runtime.symbolize(&description.body, frame.position()))
        });
        let (line, failure) = match symbolized {
            Some(Symbolized::Function(line)) => (Some(line), None),
            Some(Symbolized::Hidden) => return (None, None),
            Some(Symbolized::Unreadable) => (None, Some(Unnamed::Unreadable)),
            None => (None, Some(Unnamed::Undescribed)),
        };
        let runtime = description.filter(|_| line.is_some()).map(|it| it.header.runtime);
        let frame = Frame { runtime, ..Frame::of_line(FrameKind::Interpreted, line) };
        (Some(self.dictionary.location(&frame)), failure)
    }

    /// Puts a new stack together, and keeps it in its trace if later rounds would get the same.
    fn stack(
        &self,
        trace: &Trace,
        event: &Event,
        samples: u64,
        known: &Locations<'_>,
    ) -> Id<Stack> {
        let (frames, dictionary) = (&trace.frames, &self.dictionary);
        let unknown = || dictionary.location(&Frame::unknown(FrameKind::Native));
        let files = Vec::from_iter(frames.sources.iter().map(|source| known.files.get(source)));
        let fault = frames.fault_mapping.as_deref().map(Frame::marker);
        let mut stack = Vec::from_iter(fault.map(|frame| dictionary.location(&frame)));
        stack.extend(
            self.kernel_frames.locations(&frames.raw, event.ends_alike(trace.attributes.tag)),
        );

        let (mut is_final, mut failure) = (true, None);
        for &frame in &frames.raw {
            let location = match frame {
                RawFrame::Kernel(address) => {
                    is_final &= self.kernel.is_permanent(address);
                    continue;
                }
                RawFrame::File { source, offset } => {
                    files[source as usize].and_then(|file| file.locations.get(&offset)?.as_ref())
                }
                RawFrame::Interpreted(frame) => {
                    let Some((Some(location), unnamed)) = known.interpreted.get(&frame) else {
                        continue;
                    };
                    failure = failure.or(*unnamed);
                    Some(location)
                }
                RawFrame::Vm(code) => known.vm.get(&code).and_then(|found| {
                    found.as_ref().inspect_err(|&&reason| failure = failure.or(Some(reason))).ok()
                }),
                RawFrame::Generated(position) => {
                    known.generated.get(&frames.generated[position as usize])
                }
                RawFrame::LeftOut(count) => {
                    stack.push(
                        dictionary.location(&Frame::marker(&format!("[{count} frames left out]"))),
                    );
                    continue;
                }
                RawFrame::Unknown => None,
            };
            stack.push(location.cloned().unwrap_or_else(unknown));
        }
        let truncation = trace.attributes.truncation.map(Frame::truncated);
        stack.extend(truncation.map(|frame| dictionary.location(&frame)));
        stack.extend((stack.len() == usize::from(frames.fault_mapping.is_some())).then(unknown));

        failure.into_iter().for_each(|reason| self.stats.count_unnamed(reason, samples));
        let stack = dictionary.stack(&stack);
        let stamp = known.stamp(trace).filter(|_| is_final && failure.is_none());
        *trace.symbolized.lock() = stamp.map(|stamp| (stamp, stack.clone()));
        stack
    }
}

impl Locations<'_> {
    /// A hash of the revisions of a trace's files. `None` if any has none.
    fn stamp(&self, trace: &Trace) -> Option<u64> {
        let mut revisions = trace.frames.sources.iter().map(|it| self.files.get(it)?.revision);
        revisions.try_fold(0, |stamp, revision| Some(mix(stamp, revision?.0)))
    }
}
