//! One stack as lines of text, as a debugger prints it.

use crate::Id;
use crate::stack::{Location, SourceLine};
use crate::text::{printable, shortened};

const MAX_NAME_BYTES: usize = 200;

/// With inlined calls. A frame that repeats is one line, and of more than `most` lines those in the
/// middle are left out.
pub fn lines<'a>(leaf_first: impl Iterator<Item = &'a Id<Location>>, most: usize) -> Vec<String> {
    let frames = leaf_first.flat_map(|at| at.lines.iter().map(move |line| frame(at, line)));
    let frames = Vec::from_iter(frames);
    let mut lines = Vec::from_iter(frames.chunk_by(PartialEq::eq).map(|run| match run {
        [one] => one.clone(),
        _ => format!("{}, {} times", run[0], run.len()),
    }));
    if lines.len() > most {
        let middle = most * 3 / 4..lines.len() - most / 4;
        lines.splice(middle.clone(), [format!("[{} more lines]", middle.len())]);
    }
    lines
}

fn frame(location: &Location, SourceLine { function, number }: &SourceLine) -> String {
    let name = shortened(&function.name, MAX_NAME_BYTES);
    let text = match (&function.source, &location.module) {
        (Some(file), _) if *number == 0 => format!("{name} ({})", last_part(file)),
        (Some(file), _) => format!("{name} ({}:{number})", last_part(file)),
        (None, Some(module)) if function.named => format!("{name} ({})", last_part(&module.path)),
        _ => name.into_owned(),
    };
    printable(&text).into_owned()
}

fn last_part(path: &str) -> std::borrow::Cow<'_, str> {
    shortened(path.rsplit('/').next().unwrap_or_default(), MAX_NAME_BYTES)
}
