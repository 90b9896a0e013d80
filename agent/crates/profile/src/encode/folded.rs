//! Folded stacks: `process;root;…;leaf count`, one stack a line.

use std::collections::BTreeMap;

use crate::text::printable;
use crate::{Event, FrameKind, Sample};

/// The lines in order, without their line ends. Stacks that read the same are summed.
///
/// A line ends in its samples for CPU time, and in its weight for any other event.
pub fn lines<'a>(event: &Event, samples: impl IntoIterator<Item = &'a Sample>) -> Vec<String> {
    let mut counts = BTreeMap::<String, u64>::new();
    for sample in samples {
        let value = if matches!(event, Event::Cpu { .. }) { sample.count } else { sample.weight };
        if value > 0 {
            let total = counts.entry(stack(sample)).or_default();
            *total = total.saturating_add(value);
        }
    }
    counts.into_iter().map(|(stack, count)| format!("{stack} {count}")).collect()
}

pub fn encode(event: &Event, samples: &[Sample]) -> Vec<u8> {
    let lines = lines(event, samples).into_iter();
    lines.map(|line| line + "\n").collect::<String>().into()
}

fn stack(sample: &Sample) -> String {
    let mut stack = field(&sample.process.name);
    for frame in sample.stack.frames.iter().rev() {
        for line in frame.lines.iter().rev() {
            stack.push(';');
            stack.push_str(&field(&line.function));
            if frame.kind == FrameKind::Kernel {
                stack.push_str("_[k]");
            }
        }
    }
    if let Some(tag) = sample.tag {
        stack.push_str(&format!(";[{}]", tag.label().1));
    }
    stack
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
