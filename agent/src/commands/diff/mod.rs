//! `cairn diff`: what changed between two pprof files.

mod comparison;
mod file;
mod graph;
mod kind;

mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use cairn_profile::Dictionary;
use cairn_profile::pprof::{Corrupt, Reader};
use cairn_profile::text::printable;

use crate::commands::record::{Output, endless_patience};
use crate::commands::top::Order;
use crate::console::{self, say};
use comparison::{Comparison, Stacks};

#[derive(Debug)]
pub struct Request {
    pub before: PathBuf,
    pub after: PathBuf,
    /// A flame graph, in place of the table.
    pub output: Option<PathBuf>,
    pub sample_type: Option<String>,
    /// Whether `before` is scaled to the total of `after`.
    pub normalize: bool,
    pub order: Order,
    pub lines: usize,
}

pub fn diff(request: &Request) -> anyhow::Result<()> {
    let output = request.output.as_deref().map(|path| {
        ensure!(
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg")),
            "cannot write {}: the only format is a flame graph; end its name in .svg, or \
             leave -o out for a table",
            path.display()
        );
        Ok((Output::check(path)?, path))
    });
    let output = output.transpose()?;
    let (before, after) = (file::read(&request.before)?, file::read(&request.after)?);
    let comparison = compare(request, [&before, &after])?;
    match output {
        Some((output, path)) => {
            let graph = graph::Graph::of(&comparison)?;
            output.write(&|out| graph.write(out), &endless_patience)?;
            say(format!("cairn: wrote {}\n{}", path.display(), comparison.summary()));
        }
        None => {
            let table = table::render(&comparison, request.order, request.lines);
            _ = console::print(table).context("cannot write the table")?;
        }
    }
    Ok(())
}

fn compare(request: &Request, [before, after]: [&[u8]; 2]) -> anyhow::Result<Comparison> {
    let paths = [&request.before, &request.after];
    let names = paths.map(|path| printable(&path.to_string_lossy()).into_owned());
    let dictionary = Dictionary::default();
    let before = Reader::parse(before, &dictionary).map_err(blame(&request.before))?;
    let after = Reader::parse(after, &dictionary).map_err(blame(&request.after))?;
    let choice = kind::choose([&before, &after], &names, request.sample_type.as_deref())?;
    let read = |side: usize| {
        let files = [&before, &after];
        comparison::read(files, side, &choice, &dictionary).map_err(blame(paths[side]))
    };
    let stacks: [Stacks; 2] = [read(0)?, read(1)?];
    let mut comparison = Comparison::new(choice.kind, names, stacks);
    if request.normalize {
        comparison.normalize()?;
    }
    Ok(comparison)
}

fn blame(path: &Path) -> impl Fn(Corrupt) -> anyhow::Error {
    move |Corrupt(why)| {
        anyhow!(
            "cannot read {} as a pprof: {why}; give a whole .pb.gz or .pprof file",
            path.display()
        )
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let (before, after, output, sample_type) = Default::default();
    let request = Request {
        before,
        after,
        output,
        sample_type,
        normalize: true,
        order: Order::Total,
        lines: 9,
    };
    let _ = compare(&request, [bytes, bytes]);
}
