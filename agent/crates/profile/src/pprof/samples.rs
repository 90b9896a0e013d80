//! One of a pprof's sample types as a profile, with all that its labels say.

use std::time::SystemTime;

use cairn_ebpf::sampling::Tag;
use cairn_ebpf::unwind::Truncation;

use super::labels;
use super::read::{Corrupt, Reader};
use crate::dictionary::Dictionary;
use crate::event::{Counter, Event, Rate, Unit};
use crate::frame::Frame;
use crate::merge::{Merger, Profile};
use crate::sample::{self, Sample, Traffic};

impl Reader<'_> {
    /// The event that a sample type is of. Its rate is known only from `samples`.
    pub fn event(&self, sample_type: usize, samples: &[Sample]) -> Event {
        let kind = &self.sample_types[sample_type];
        let unit = Unit::base_of(&kind.unit).map_or(Unit::Count, |(unit, _)| unit);
        let own = self.count_type(sample_type).and_then(|_| own_event(&kind.name, unit, samples));
        own.unwrap_or_else(|| Event::Other { name: kind.name.as_str().into(), unit })
    }

    /// Fails if the samples would take more than `max_bytes`.
    pub fn profile(
        &self,
        sample_type: usize,
        dictionary: &Dictionary,
        max_bytes: u64,
    ) -> Result<Profile, Corrupt> {
        let kind = &self.sample_types[sample_type];
        let (unit, factor) = Unit::base_of(&kind.unit).unwrap_or((Unit::Count, 1));
        let other = Event::Other { name: kind.name.as_str().into(), unit };
        let (counts, start) = (self.count_type(sample_type), SystemTime::UNIX_EPOCH + self.start);
        let traffic = ["mapped", "unmapped"].map(|name| self.position(name));
        let traffic = traffic.map(|position| position.filter(|_| kind.name == "still_mapped"));
        let no_stack = dictionary.location(&Frame::marker("[no stack]"));
        let mut merger = Merger::new(other, max_bytes);
        merger.keeps_times = true;
        self.each_sample(|stored| {
            let value = |position: Option<usize>| {
                let value = position.map_or(0, |position| stored.values[position]);
                u64::try_from(value).map_err(|_| Corrupt("it has negative values"))
            };
            let (weight, count) = (value(Some(sample_type))?, value(counts)?.min(u32::MAX.into()));
            let (added, removed) = (value(traffic[0])?, value(traffic[1])?);
            let (mut attributes, context) = labels::interpret(stored.labels(), dictionary);
            attributes.truncation = stored.frames.last().and_then(|root| {
                let reason =
                    root.function().name.strip_prefix("[truncated: ")?.strip_suffix(']')?;
                Truncation::ALL.into_iter().find(|it| it.name() == reason)
            });
            let frames = if stored.frames.is_empty() { &[&no_stack] } else { &stored.frames[..] };
            let (stack, attributes) = (dictionary.stack(frames), dictionary.intern(attributes));
            let mut sample =
                Sample::new(stack, attributes, count, weight.saturating_mul(factor as u64));
            sample.add_traffic(Traffic { added, removed, ..Traffic::default() });
            _ = merger.add_samples(start, Default::default(), [&sample.within(context)]);
            let has_room = merger.bytes().max(dictionary.bytes()) < max_bytes / 2;
            has_room.then_some(()).ok_or(Corrupt("it has too many samples"))
        })?;
        let samples = merger.finish().samples;
        let event = self.event(sample_type, &samples);
        Ok(Profile { event, start, duration: self.duration, samples })
    }
}

/// The event whose weight Cairn calls by this name.
fn own_event(name: &str, unit: Unit, samples: &[Sample]) -> Option<Event> {
    let frequency = |samples: &[Sample]| {
        let time: f64 = samples.iter().map(|sample| sample.weight as f64).sum();
        (1e9 * sample::count(samples) as f64 / time.max(1.0)).round() as u32
    };
    let event = match name {
        "cpu" => Event::Cpu { frequency: frequency(samples) },
        "offcpu" => Event::OffCpu { frequency: 0 },
        "wall" => {
            let running = samples.iter().find(|it| it.attributes.tag == Some(Tag::Running));
            Event::Wall {
                frequency: running.map_or(1000, |it| frequency(std::slice::from_ref(it))),
            }
        }
        "still_mapped" => Event::Mmap,
        "crash" => Event::Crash,
        "oom" => Event::Oom,
        name => Event::Counter {
            counter: Counter::named(&name.replace('_', "-"))?,
            rate: Rate::Frequency(0),
        },
    };
    (event.unit() == unit).then_some(event)
}
