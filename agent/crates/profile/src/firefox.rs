//! The Firefox Profiler's format, with a track for each thread.

use std::io::{self, Write};

use cairn_ebpf::sampling::Tag;
use foldhash::HashMap;
use fxprof_processed_profile as fx;

use crate::event::{Event, Unit};
use crate::frame::FrameKind;
use crate::merge::Profile;
use crate::names::Names;
use crate::sample::Sample;
use crate::tracks::{self, Track};
use crate::tree::Label;

/// In nanoseconds, for an event that no clock samples.
const DEFAULT_INTERVAL: u64 = 1_000_000;

struct Writer<'a> {
    file: fx::Profile,
    event: &'a Event,
    names: Names,
    interval: u64,
    categories: [fx::CategoryHandle; 4],
}

/// One of the viewer's samples.
struct Mark<'a> {
    time: u64,
    weight: u64,
    sample: &'a Sample,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    use fx::CategoryColor::{Blue, Green, Orange, Yellow};
    let event = &profile.event;
    let period = Some(event.period()).filter(|&it| it > 0 && event.unit() == Unit::Nanoseconds);
    let interval = period.unwrap_or(DEFAULT_INTERVAL);
    let sampling = fx::SamplingInterval::from_nanos(interval);
    let start = fx::ReferenceTimestamp::from_system_time(profile.start.max(std::time::UNIX_EPOCH));
    let mut file = fx::Profile::new(&event.title(), start, sampling);
    file.set_symbolicated(true);
    let categories =
        [("Native", Yellow), ("Kernel", Orange), ("Interpreter", Green), ("Waiting", Blue)]
            .map(|(name, colour)| file.add_category(name, colour));
    let names = Names::new(profile.samples.iter().map(|sample| &sample.stack));
    let mut writer = Writer { file, event, names, interval, categories };
    for tracks in tracks::of(profile).chunk_by(|a, b| a.pid == b.pid) {
        let process = writer.file.add_process(&tracks[0].process, tracks[0].pid.0, at(0));
        tracks.iter().for_each(|track| writer.add_thread(process, track));
    }
    Ok(serde_json::to_writer(out, &writer.file)?)
}

impl Writer<'_> {
    #[expect(clippy::mutable_key_type, reason = "a memo is not a part of the hash")]
    fn add_thread(&mut self, process: fx::ProcessHandle, track: &Track) {
        let thread = self.file.add_thread(process, track.tid.0, at(0), track.tid.0 == track.pid.0);
        self.file.set_thread_name(thread, &track.thread);
        let mut stacks = HashMap::default();
        for Mark { time, weight, sample } in self.marks(track) {
            let tag = sample.attributes.tag;
            let stack =
                *stacks.entry((&sample.stack, tag)).or_insert_with(|| self.stack(thread, sample));
            let busy = if is_wait(tag) { 0 } else { self.interval };
            let weight = weight.try_into().unwrap_or(i32::MAX);
            self.file.add_sample(thread, at(time), stack, fx::CpuDelta::from_nanos(busy), weight);
        }
    }

    /// The viewer counts time in intervals. A wait gets a mark at each end, and what is left of an
    /// interval goes to the thread's next sample.
    fn marks<'a>(&self, track: &Track<'a>) -> Vec<Mark<'a>> {
        let unit = if self.event.unit() == Unit::Nanoseconds { self.interval } else { 1 };
        let (mut marks, mut rest) = (Vec::new(), 0_u64);
        for &(time, sample) in &track.samples {
            let total = rest.saturating_add(sample.weight);
            let weight = total / unit;
            rest = total % unit;
            let at_end = if is_wait(sample.attributes.tag) { weight.saturating_sub(1) } else { 0 };
            marks.push(Mark { time, weight: weight - at_end, sample });
            marks.push(Mark { time: time.saturating_add(at_end * unit), weight: at_end, sample });
        }
        marks.retain(|mark| mark.weight > 0);
        marks.sort_by_key(|mark| mark.time);
        marks
    }

    fn stack(&mut self, thread: fx::ThreadHandle, sample: &Sample) -> Option<fx::StackHandle> {
        let [native, kernel, interpreter, waiting] = self.categories;
        let functions = sample.stack.functions_root_first().map(|function| {
            let category = match function.kind {
                FrameKind::Kernel => kernel,
                FrameKind::Interpreted | FrameKind::Generated => interpreter,
                FrameKind::Native | FrameKind::Marker => native,
            };
            (Label::Function(self.names.position(function)), category)
        });
        let tag = sample.attributes.tag;
        let tag = tag.map(|it| (Label::Tag(it), if is_wait(tag) { waiting } else { native }));
        let frames = Vec::from_iter(functions.chain(tag).map(|(label, category)| fx::FrameInfo {
            frame: fx::Frame::Label(self.file.intern_string(&label.text(&self.names))),
            category_pair: category.into(),
            flags: if category == interpreter {
                fx::FrameFlags::IS_JS
            } else {
                fx::FrameFlags::empty()
            },
        }));
        self.file.intern_stack_frames(thread, frames.into_iter())
    }
}

fn is_wait(tag: Option<Tag>) -> bool {
    matches!(tag, Some(Tag::Waiting | Tag::Runnable))
}

fn at(nanoseconds: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(nanoseconds)
}
