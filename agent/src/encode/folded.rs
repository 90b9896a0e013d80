//! Folded stacks: `process;root;…;leaf count`, one stack a line.

use std::collections::BTreeMap;

use crate::profile::{FrameKind, Sample};
use crate::text::printable;

/// The lines in order, without their line ends. Stacks that read the same are summed.
pub fn lines<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<String> {
    let mut counts = BTreeMap::<String, u64>::new();
    for sample in samples {
        *counts.entry(stack(sample)).or_default() += sample.count;
    }
    counts.into_iter().map(|(stack, count)| format!("{stack} {count}")).collect()
}

pub fn encode(samples: &[Sample]) -> Vec<u8> {
    let lines = lines(samples).into_iter();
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
    stack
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
