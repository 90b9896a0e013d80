//! Writes a pprof. Samples go out one at a time, so their frames are never all in memory.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use super::labels;
use super::messages::{self, Label, ValueType};
use super::tables::Tables;
use crate::columns;
use crate::event::Event;
use crate::frame::{FrameKind, Module};
use crate::id::Id;
use crate::merge::Profile;
use crate::sample::Sample;
use crate::stack::Stack;

/// What a pprof says besides its samples, and how much it says of each.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    pub start: SystemTime,
    pub duration: Duration,
    /// Whether samples carry `process` and `pid` labels. Without, processes are summed.
    pub process_labels: bool,
    /// Whether a sample with a span has `trace_id` beside `span_id`.
    pub trace_ids: bool,
    pub max_string_bytes: usize,
    /// For people. Empty for none.
    pub comment: &'a str,
}

impl Options<'_> {
    pub fn of(profile: &Profile) -> Self {
        Self {
            start: profile.start,
            duration: profile.duration,
            process_labels: true,
            trace_ids: true,
            max_string_bytes: usize::MAX,
            comment: "",
        }
    }
}

/// A whole profile, as it is stored in a `.pb.gz` file.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_with(profile, Options::of(profile), out)
}

pub fn write_with(profile: &Profile, options: Options<'_>, out: &mut dyn Write) -> io::Result<()> {
    write_compressed(&[(&profile.event, &profile.samples)], options, out)
}

/// The profiles of one recording. Each has sample types of its own, and the first is the default.
pub fn write_several(profiles: &[Profile], out: &mut dyn Write) -> io::Result<()> {
    let parts = Vec::from_iter(profiles.iter().map(|it| (&it.event, &it.samples[..])));
    profiles.first().map_or(Ok(()), |first| write_compressed(&parts, Options::of(first), out))
}

fn write_compressed(
    parts: &[Part<'_>],
    options: Options<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut gzip = BufWriter::new(GzEncoder::new(out, Compression::new(2)));
    write_uncompressed(parts, options, &mut gzip)?;
    gzip.into_inner()?.try_finish()
}

type Part<'a> = (&'a Event, &'a [Sample]);

pub fn write_uncompressed<'a>(
    parts: &[Part<'a>],
    options: Options<'a>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(&(first, samples)) = parts.first() else { return Ok(()) };
    let mut tables = Tables::new(options.max_string_bytes);
    if let Some(module) = main_executable(samples) {
        tables.mapping(module);
    }
    let types = parts.iter().zip(0..).map(|((event, _), number)| sample_types(event, number == 0));
    let types = Vec::from_iter(types);
    let (mut column, columns) = (0, types.iter().map(Vec::len).sum());
    for (&(event, samples), types) in parts.iter().zip(&types) {
        // A message may come in pieces, each with some of its fields.
        let (mut piece, mut bytes) = (messages::Profile::default(), Vec::new());
        for (stack, label, total) in add_up(samples, options, &mut tables) {
            let mut location_id = Vec::with_capacity(128);
            stack.leaf_first().for_each(|location| location_id.push(tables.location(location)));
            let mut value = vec![0; column];
            value.extend(values(event, &total).map(signed));
            value.resize(columns, 0);
            piece.sample = vec![messages::Sample { location_id, value, label }];
            bytes.clear();
            piece.encode(&mut bytes)?;
            out.write_all(&bytes)?;
        }
        column += types.len();
    }

    let sample_type = Vec::from_iter(types.iter().flatten().map(|(name, unit)| ValueType {
        r#type: tables.string(name.clone()),
        unit: tables.string(*unit),
    }));
    let weight_type = sample_type[types[0].len() - 1];
    let since_epoch = options.start.duration_since(SystemTime::UNIX_EPOCH);
    let comment = Some(options.comment).filter(|text| !text.is_empty());
    let rest = messages::Profile {
        sample_type,
        default_sample_type: if parts.len() > 1 { weight_type.r#type } else { 0 },
        time_nanos: signed(since_epoch.unwrap_or_default().as_nanos()),
        duration_nanos: signed(options.duration.as_nanos()),
        // It is a part of a profile type's ID in Pyroscope, and Alloy's off-CPU profiles have none.
        // It is empty and not absent, or Pyroscope before 2.2 loses profiles with Go's generics.
        period_type: Some(match first {
            Event::OffCpu { .. } => ValueType::default(),
            Event::Heap { .. } => ValueType { r#type: tables.string("space"), ..weight_type },
            _ => weight_type,
        }),
        period: signed(first.period()),
        comment: Vec::from_iter(comment.map(|text| tables.string(text))),
        ..tables.finish()
    };
    out.write_all(&rest.encode_to_vec())
}

/// Names and units. No two of a file's types may have one name.
fn sample_types(event: &Event, is_first: bool) -> Vec<(String, &'static str)> {
    if let Some(columns) = columns::of(event) {
        return columns.iter().map(|column| (column.name.to_owned(), column.unit.name())).collect();
    }
    let weight = event.weight_name();
    let mut types = match event {
        Event::Other { .. } => Vec::new(),
        _ if is_first => vec![("samples".to_owned(), "count")],
        _ => vec![(format!("{weight}_samples"), "count")],
    };
    types.push((weight, event.unit().name()));
    types
}

fn values(event: &Event, sample: &Sample) -> impl Iterator<Item = u64> {
    let own = columns::of(event);
    let count = (own.is_none() && !matches!(event, Event::Other { .. })).then_some(sample.count);
    let own_values = own.into_iter().flatten().map(|column| (column.value)(sample));
    own_values.chain(count).chain(own.is_none().then_some(sample.weight))
}

/// One total for each stack and set of labels.
fn add_up<'a>(
    samples: &'a [Sample],
    options: Options<'_>,
    tables: &mut Tables<'a>,
) -> Vec<(&'a Id<Stack>, Vec<Label>, Sample)> {
    let (mut positions, mut totals) = (HashMap::default(), Vec::new());
    for sample in samples {
        let labels = labels::of(sample, options.process_labels, options.trace_ids).into_iter();
        let labels = Vec::from_iter(labels.map(|(key, text, number)| Label {
            key: tables.string(key),
            str: tables.string(text),
            num: signed(number),
        }));
        let position = *positions.entry((&sample.stack, labels.clone())).or_insert(totals.len());
        match totals.get_mut(position) {
            Some((_, _, total)) => Sample::add(total, sample),
            None => totals.push((&sample.stack, labels, sample.clone())),
        }
    }
    // Neighbours that share their callers compress well.
    totals.sort_by_key(|(stack, ..)| stack.callers().map(Id::number));
    totals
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
