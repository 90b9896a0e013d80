//! Folded stacks: `process;root;…;leaf count`, one stack a line.

use std::io::{self, Write};

use cairn_ebpf::sampling::Tag;
use foldhash::HashMap;

use crate::dictionary::Dictionary;
use crate::event::Event;
use crate::frame::{Frame, FrameKind, Line};
use crate::names::Names;
use crate::sample::{Attributes, Process, Sample};
use crate::text::{printable, shortened};
use crate::tree::{self, Label, Path, Weights};
use crate::units::Pid;

const MAX_DEPTH: usize = 1 << 14;
const MAX_NAME_BYTES: usize = 4096;

/// Why text is no folded file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub why: &'static str,
}

/// A line ends in its samples for CPU time, and in its weight for any other event.
pub fn write(event: &Event, samples: &[Sample], out: &mut dyn Write) -> io::Result<()> {
    let names = Names::new(samples.iter().map(|sample| &sample.stack));
    let functions = Vec::from_iter(names.all.iter().map(|name| {
        field(&name.text) + if name.function.kind == FrameKind::Kernel { "_[k]" } else { "" }
    }));
    // The line so far, and where in it each depth begins.
    let (mut line, mut starts) = (String::new(), Vec::new());
    tree::walk(&names, paths(event, samples), |node| {
        line.truncate(starts.get(node.depth).copied().unwrap_or(line.len()));
        starts.truncate(node.depth);
        starts.push(line.len());
        line.extend((node.depth > 0).then_some(";"));
        match node.label {
            Label::Root(process) => line += &field(process),
            Label::Function(position) => line += &functions[position],
            Label::Tag(tag) => line.extend(["[", tag.label().1, "]"]),
        }
        if node.own.range > 0 { writeln!(out, "{line} {}", node.own.range) } else { Ok(()) }
    })
}

/// Each line's number becomes both a count and a weight. Nothing tells a process from a function, so
/// a line's first field is its stack's root. Gives up once the dictionary has `max_bytes`.
pub fn read(text: &str, dictionary: &Dictionary, max_bytes: u64) -> Result<Vec<Sample>, Mistake> {
    let attributes = Attributes::of(dictionary.intern(Process::named(Pid(0), "")));
    let (mut samples, mut locations) = (HashMap::default(), HashMap::default());
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    for (text, line) in lines.filter(|(text, _)| !text.is_empty() && !text.starts_with("# ")) {
        let mistake = |why| Mistake { line, why };
        let (stack, count) = text.rsplit_once([' ', '\t']).unwrap_or_default();
        let count: u64 = count.parse().map_err(|_| mistake("it does not end in a whole number"))?;
        let mut fields = stack.trim_end().rsplit(';');
        let is_last = |tag: &Tag| stack.strip_suffix(&format!(";[{}]", tag.label().1)).is_some();
        let tag = Tag::ALL.into_iter().find(is_last).inspect(|_| _ = fields.next());
        let frames = Vec::from_iter(fields.take(MAX_DEPTH + 1).map(|name| {
            locations.entry(name).or_insert_with(|| dictionary.location(&frame(name))).clone()
        }));
        if frames.len() > MAX_DEPTH {
            return Err(mistake("its stack has over 16,384 frames"));
        }
        if dictionary.bytes() > max_bytes {
            return Err(mistake("the file has too many stacks"));
        }
        let sum: &mut u64 = samples.entry((dictionary.stack(&frames), tag)).or_default();
        *sum = sum.saturating_add(count);
    }
    let samples = samples.into_iter().map(|((stack, tag), count)| {
        Sample::new(
            stack,
            dictionary.intern(Attributes { tag, ..attributes.clone() }),
            count,
            count,
        )
    });
    Ok(samples.collect())
}

fn frame(field: &str) -> Frame {
    let (kind, name) = match field.strip_suffix("_[k]") {
        Some(name) => (FrameKind::Kernel, name),
        None if field.starts_with("[truncated: ") => return Frame::marker(field),
        None => (FrameKind::Native, if field.is_empty() { "[unnamed]" } else { field }),
    };
    Frame::of_line(kind, Some(Line::function(shortened(name, MAX_NAME_BYTES))))
}

pub(crate) fn paths<'a>(event: &Event, samples: &'a [Sample]) -> impl Iterator<Item = Path<'a>> {
    let is_cpu = matches!(event, Event::Cpu { .. });
    let has_processes =
        samples.iter().any(|it| !it.process().name.is_empty() || it.process().pid.0 != 0);
    samples.iter().map(move |sample| Path {
        root: Some(&*sample.process().name).filter(|_| has_processes),
        stack: &sample.stack,
        tag: sample.attributes.tag,
        weights: Weights { range: if is_cpu { sample.count } else { sample.weight }, baseline: 0 },
    })
}

/// The format has no escapes. Readers split at `;`, skip a line that starts with `# `, and take a
/// number after a space for a count.
pub fn field(name: &str) -> String {
    let mut field = printable(name).trim().replace(';', ":");
    if field.is_empty() {
        return "[unnamed]".to_owned();
    }
    if field.starts_with("# ") {
        field.replace_range(1..2, "_");
    }
    let before_number = field.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if let Some(space) = before_number.strip_suffix(' ').map(str::len) {
        field.replace_range(space..=space, "_");
    }
    field
}
