//! The pprof format.

pub mod messages;
mod tables;

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use crate::{Event, FrameKind, Module, Profile, Sample, Tag, Traffic};
use messages::{Label, ValueType};
use tables::Tables;

/// What a pprof says besides its samples, and how much it says of each.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    pub event: &'a Event,
    pub start: SystemTime,
    pub duration: Duration,
    /// Whether samples carry `process` and `pid` labels. Without, processes are summed.
    pub process_labels: bool,
    pub max_string_bytes: usize,
}

impl<'a> Options<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        Self {
            event: &profile.event,
            start: profile.start,
            duration: profile.duration,
            process_labels: true,
            max_string_bytes: usize::MAX,
        }
    }
}

/// A whole profile, as it is stored in a `.pb.gz` file.
pub fn encode(profile: &Profile) -> io::Result<Vec<u8>> {
    gzip(&uncompressed(&profile.samples, Options::of(profile)))
}

pub fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    encoder.finish()
}

pub fn uncompressed(samples: &[Sample], options: Options<'_>) -> Vec<u8> {
    let weight_name = options.event.weight_name();
    let mut tables = Tables::new(options.max_string_bytes);
    if let Some(module) = main_executable(samples) {
        tables.mapping(module);
    }
    let mut totals = HashMap::<_, (u64, u64, Traffic)>::default();
    for sample in samples {
        let frames = sample.stack.frames.iter();
        let locations: Vec<_> = frames.map(|frame| tables.location(frame)).collect();
        let mut labels = match options.process_labels {
            true => process_labels(sample, &mut tables),
            false => Vec::new(),
        };
        labels.extend(sample.tag.map(Tag::label).map(|(name, value)| Label {
            key: tables.string(name),
            str: tables.string(value),
            num: 0,
        }));
        let (count, weight, traffic) = totals.entry((locations, labels)).or_default();
        *count += sample.count;
        *weight = weight.saturating_add(sample.weight);
        *traffic += sample.traffic;
    }
    let mut sample: Vec<_> = totals
        .into_iter()
        .map(|((location_id, label), (count, weight, traffic))| messages::Sample {
            location_id,
            value: match options.event {
                Event::Mmap => [count, traffic.mapped, traffic.unmapped, weight].map(signed).into(),
                _ => [count, weight].map(signed).into(),
            },
            label,
        })
        .collect();
    // Neighbours that share their callers compress well.
    sample.sort_unstable_by(|a, b| {
        let from_root = a.location_id.iter().rev().cmp(b.location_id.iter().rev());
        from_root.then_with(|| a.label.cmp(&b.label))
    });

    let mut value_type =
        |name, unit| ValueType { r#type: tables.string(name), unit: tables.string(unit) };
    let weight_type = value_type(&weight_name, options.event.unit().name());
    let others: &[_] = match options.event {
        Event::Mmap => &[("calls", "count"), ("mapped", "bytes"), ("unmapped", "bytes")],
        _ => &[("samples", "count")],
    };
    let others = others.iter().map(|&(name, unit)| value_type(name, unit));
    let sample_type = others.chain([weight_type]).collect();
    let since_epoch = options.start.duration_since(SystemTime::UNIX_EPOCH);
    messages::Profile {
        sample_type,
        sample,
        time_nanos: signed(since_epoch.unwrap_or_default().as_nanos()),
        duration_nanos: signed(options.duration.as_nanos()),
        // Alloy's off-CPU profiles have none, and it is a part of a profile type's ID in Pyroscope.
        period_type: (!matches!(options.event, Event::OffCpu { .. })).then_some(weight_type),
        period: signed(options.event.period()),
        ..tables.finish()
    }
    .encode_to_vec()
}

fn process_labels<'a>(sample: &'a Sample, tables: &mut Tables<'a>) -> Vec<Label> {
    vec![
        Label { key: tables.string("process"), str: tables.string(&sample.process.name), num: 0 },
        Label { key: tables.string("pid"), str: 0, num: sample.process.pid.0.into() },
    ]
}

/// The executable with the most weight or, if none is in any stack, the user code with the most.
fn main_executable(samples: &[Sample]) -> Option<&Module> {
    let mut weights = HashMap::<_, u64>::default();
    for sample in samples {
        let from_root = sample.stack.frames.iter().rev();
        let mut modules = from_root
            .filter(|frame| frame.kind != FrameKind::Kernel)
            .filter_map(|frame| frame.module.as_deref());
        let executable = sample.process.executable.as_ref();
        let candidate = match modules.clone().find(|m| Some(&m.path) == executable) {
            Some(module) => Some((true, module)),
            None => modules.next().map(|module| (false, module)),
        };
        if let Some(candidate) = candidate {
            let weight = weights.entry(candidate).or_default();
            *weight = weight.saturating_add(sample.weight);
        }
    }
    let best = weights
        .into_iter()
        .max_by_key(|&((is_executable, m), weight)| (is_executable, weight, &m.path, &m.build_id));
    best.map(|((_, module), _)| module)
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
