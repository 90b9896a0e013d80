//! `cairn diff`: what changed between two profiles.

mod by_name;
mod changes;
mod comparison;
mod graph;
mod json;
mod kind;
mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use cairn_profile::Dictionary;
use cairn_profile::pprof::Reader;
use clap::ValueEnum;

use crate::commands::files::{Input, Output, endless_patience};
use crate::commands::top::Order;
use crate::console::say;
use changes::Changes;
use comparison::{Comparison, Rewrite, Stacks};

/// Errors have 1, and mistakes in the flags 2.
const REGRESSION_STATUS: u8 = 3;

#[derive(Debug)]
pub struct Request {
    pub before: PathBuf,
    pub after: PathBuf,
    /// In place of the standard output.
    pub output: Option<PathBuf>,
    pub format: Option<Format>,
    pub sample_type: Option<String>,
    /// Whether `before` is scaled to the total of `after`.
    pub normalize: bool,
    pub order: Order,
    pub lines: usize,
    /// The growth of a function, in percent of the total before, beyond which the command fails.
    pub fail_above: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Json,
    Svg,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_string_lossy().to_lowercase() {
            "md" | "markdown" => Some(Self::Markdown),
            "json" => Some(Self::Json),
            "svg" => Some(Self::Svg),
            _ => None,
        }
    }
}

pub fn diff(request: &Request) -> anyhow::Result<ExitCode> {
    let path = request.output.as_deref().unwrap_or("-".as_ref());
    let format =
        request.format.or(Format::of(path)).or(Output::is_stdout(path).then_some(Format::Table));
    let format = format.with_context(|| {
        format!(
            "cannot write {}: end its name in .svg, .json or .md, give --format, or leave -o out \
             for a table",
            path.display()
        )
    })?;
    let output = Output::check(path)?;
    let comparison =
        compare(request, [&Input::read(&request.before)?, &Input::read(&request.after)?])?;
    ensure!(
        request.fail_above.is_none() || comparison.totals().iter().all(|&total| total > 0),
        "cannot judge a profile that has no samples; record for longer"
    );
    let changes = Changes::of(&comparison, request.order, request.fail_above);
    let write =
        |text: String| output.write(&|out| out.write_all(text.as_bytes()), &endless_patience);
    match format {
        Format::Table => write(table::plain(&comparison, &changes, request.lines))?,
        Format::Markdown => write(table::markdown(&comparison, &changes, request.lines))?,
        Format::Json => write(json::render(&comparison, &changes))?,
        Format::Svg => {
            let graph = graph::Graph::of(&comparison)?;
            output.write(&|out| graph.write(out), &endless_patience)?
        }
    };
    if !Output::is_stdout(path) {
        say(format!("cairn: wrote {output}\n{}", comparison.summary()));
    }
    if changes.regressions().next().is_none() {
        return Ok(ExitCode::SUCCESS);
    }
    say(format!("cairn: {}", changes.verdict(&comparison).unwrap_or_default()));
    Ok(REGRESSION_STATUS.into())
}

fn compare(request: &Request, inputs: [&Input; 2]) -> anyhow::Result<Comparison> {
    let names = inputs.map(|input| input.name.clone());
    let dictionary = Dictionary::default();
    let [before, after] =
        inputs.map(|it| Reader::parse(&it.pprof, &dictionary).map_err(it.blame()));
    let files = [&before?, &after?];
    let has_folded = inputs.iter().any(|input| input.was_folded);
    let wanted = request.sample_type.as_deref().or(has_folded.then_some("samples"));
    let choice = kind::choose(files, &names, wanted)?;
    let rewrite = has_folded.then_some::<Rewrite>(by_name::location);
    let read = |side: usize| {
        comparison::read(files, side, &choice, rewrite, &dictionary).map_err(inputs[side].blame())
    };
    let mut stacks: [Stacks; 2] = [read(0)?, read(1)?];
    if has_folded {
        by_name::match_roots(&mut stacks, &dictionary);
    }
    let mut comparison = Comparison::new(choice.kind, names, stacks);
    if request.normalize {
        comparison.normalize()?;
    }
    Ok(comparison)
}

#[cfg(any(test, fuzzing))]
impl Request {
    fn of_table() -> Self {
        let (before, after, output, format, sample_type, normalize, fail_above) =
            Default::default();
        Self {
            before,
            after,
            output,
            format,
            sample_type,
            normalize,
            order: Order::Own,
            lines: 9,
            fail_above,
        }
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    if let Ok(input) = Input::new(String::new(), bytes.into()) {
        let _ = compare(&Request { normalize: true, ..Request::of_table() }, [&input, &input]);
    }
}
