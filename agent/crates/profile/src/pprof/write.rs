//! Writes a pprof. Samples go out one at a time, so their frames are never all in memory.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use super::messages::{self, Label, ValueType};
use super::tables::Tables;
use crate::event::Event;
use crate::frame::{FrameKind, Module};
use crate::id::Id;
use crate::merge::Profile;
use crate::sample::Sample;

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
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = BufWriter::new(GzEncoder::new(out, Compression::new(2)));
    write_uncompressed(&profile.samples, Options::of(profile), &mut gzip)?;
    gzip.into_inner()?.try_finish()
}

pub fn write_uncompressed(
    samples: &[Sample],
    options: Options<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut tables = Tables::new(options.max_string_bytes);
    if let Some(module) = main_executable(samples) {
        tables.mapping(module);
    }
    let (mut positions, mut totals) = (HashMap::default(), Vec::new());
    for sample in samples {
        let labels = labels(sample, options, &mut tables);
        let position = *positions.entry((&sample.stack, labels.clone())).or_insert(totals.len());
        match totals.get_mut(position) {
            Some((_, _, total)) => Sample::add(total, sample),
            None => totals.push((&sample.stack, labels, sample.clone())),
        }
    }
    drop(positions);
    // Neighbours that share their callers compress well.
    totals.sort_by_key(|(stack, ..)| stack.callers().map(Id::number));

    // A message may come in pieces, each with some of its fields.
    let (mut piece, mut bytes) = (messages::Profile::default(), Vec::new());
    for (stack, label, total) in totals {
        let (count, weight, traffic) = (total.count, total.weight, total.traffic());
        let mut location_id = Vec::with_capacity(128);
        stack.leaf_first().for_each(|location| location_id.push(tables.location(location)));
        piece.sample = vec![messages::Sample {
            location_id,
            value: match options.event {
                Event::Mmap => [count, traffic.mapped, traffic.unmapped, weight].map(signed).into(),
                _ => [count, weight].map(signed).into(),
            },
            label,
        }];
        bytes.clear();
        piece.encode(&mut bytes)?;
        out.write_all(&bytes)?;
    }

    let mut value_type = |name: &str, unit| ValueType {
        r#type: tables.string(name.to_owned()),
        unit: tables.string(unit),
    };
    let weight_type = value_type(&options.event.weight_name(), options.event.unit().name());
    let others: &[_] = match options.event {
        Event::Mmap => &[("calls", "count"), ("mapped", "bytes"), ("unmapped", "bytes")],
        _ => &[("samples", "count")],
    };
    let others = others.iter().map(|&(name, unit)| value_type(name, unit));
    let sample_type = others.chain([weight_type]).collect();
    let since_epoch = options.start.duration_since(SystemTime::UNIX_EPOCH);
    let rest = messages::Profile {
        sample_type,
        time_nanos: signed(since_epoch.unwrap_or_default().as_nanos()),
        duration_nanos: signed(options.duration.as_nanos()),
        // Alloy's off-CPU profiles have none, and it is a part of a profile type's ID in Pyroscope.
        period_type: (!matches!(options.event, Event::OffCpu { .. })).then_some(weight_type),
        period: signed(options.event.period()),
        ..tables.finish()
    };
    out.write_all(&rest.encode_to_vec())
}

fn labels<'a>(sample: &'a Sample, options: Options<'_>, tables: &mut Tables<'a>) -> Vec<Label> {
    let mut labels = Vec::new();
    let mut add = |key: &'static str, text: std::borrow::Cow<'a, str>, num: u64| {
        labels.push(Label { key: tables.string(key), str: tables.string(text), num: signed(num) });
    };
    if options.process_labels {
        add("process", sample.process().name.as_str().into(), 0);
        add("pid", "".into(), sample.process().pid.0.into());
    }
    if let Some((name, value)) = sample.attributes.tag.map(|tag| tag.label()) {
        add(name, value.into(), 0);
    }
    if let Some(thread) = &sample.attributes.thread {
        add("thread", (*thread.name).into(), 0);
        add("tid", "".into(), thread.tid.0.into());
    }
    if let Some(time) = sample.time() {
        add("timestamp", "".into(), time);
    }
    if let Some(span) = sample.span() {
        add("trace_id", format!("{:032x}", span.trace_id).into(), 0);
        add("span_id", format!("{:016x}", span.span_id).into(), 0);
    }
    labels
}

/// The executable with the most weight or, if none is in any stack, the user code with the most.
fn main_executable(samples: &[Sample]) -> Option<&Id<Module>> {
    let mut weights = HashMap::<_, u64>::default();
    for sample in samples {
        // Of neighbouring frames in one file, the first stands for all.
        let mut last = None;
        let firsts =
            sample.stack.leaf_first().filter(|&it| last.replace(&it.module) != Some(&it.module));
        let user = firsts.filter(|it| it.function().kind != FrameKind::Kernel);
        let executable = sample.process().executable.as_ref();
        let modules = user.filter_map(|location| location.module.as_ref());
        let modules = modules.map(|module| (Some(&module.path) == executable, module));
        // Of equals, this takes the one nearest to the root.
        if let Some(candidate) = modules.max_by_key(|&(is_executable, _)| is_executable) {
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
