//! Folded stacks: `process;root;…;leaf count`, one stack a line.

use std::io::{self, Write};

use crate::event::Event;
use crate::frame::FrameKind;
use crate::names::Names;
use crate::sample::Sample;
use crate::text::printable;
use crate::tree::{self, Label, Path, Weights};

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
        match node.label {
            Label::Root(process) => line += &field(process),
            Label::Function(position) => line.extend([";", &functions[position]]),
            Label::Tag(tag) => line.extend([";[", tag.label().1, "]"]),
        }
        if node.own.range > 0 { writeln!(out, "{line} {}", node.own.range) } else { Ok(()) }
    })
}

pub(crate) fn paths<'a>(event: &Event, samples: &'a [Sample]) -> impl Iterator<Item = Path<'a>> {
    let is_cpu = matches!(event, Event::Cpu { .. });
    samples.iter().map(move |sample| Path {
        root: Some(&sample.process().name),
        stack: &sample.stack,
        tag: sample.attributes.tag,
        weights: Weights { range: if is_cpu { sample.count } else { sample.weight }, baseline: 0 },
    })
}

/// The format has no escapes. Readers split at `;`, skip a line that starts with `# `, and take a
/// number after a space for a count.
fn field(name: &str) -> String {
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
