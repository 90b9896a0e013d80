//! `cairn report`: looks into a profile that has been saved, or converts it.

mod functions;
mod groups;
#[cfg(test)]
mod tests;
mod time;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use cairn_profile::pprof::Reader;
use cairn_profile::text::printable;
use cairn_profile::{Dictionary, Filter, Frames, Profile};

use crate::commands::files::{Destinations, Format, Input, endless_patience};
use crate::commands::top::Order;
use crate::console::{self, say};
pub use groups::Grouping;
pub use time::Moment;

#[derive(Debug)]
pub struct Request {
    pub file: PathBuf,
    pub sample_type: Option<String>,
    /// Its time is yet to be set.
    pub filter: Filter,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// Empty for a table.
    pub outputs: Vec<PathBuf>,
    pub format: Option<Format>,
    pub thread_frames: bool,
    pub grouping: Grouping,
    pub order: Order,
    pub lines: usize,
}

pub fn report(request: &Request) -> anyhow::Result<()> {
    let (input, dictionary) = (Input::read(&request.file)?, Dictionary::default());
    let (profile, heading) = choose(&input, request, &dictionary)?;
    if request.outputs.is_empty() {
        return console::print(table(&profile, &heading, request))
            .map(drop)
            .context("cannot write the table");
    }
    let events = std::slice::from_ref(&profile.event);
    let destinations = Destinations::check(&request.outputs, request.format, events)?;
    ensure!(
        !destinations.has_path(|path| path
            .canonicalize()
            .ok()
            .is_some_and(|it| Some(it) == request.file.canonicalize().ok())),
        "writing {} would lose what is filtered out of it; choose another output",
        input.name
    );
    if destinations.has(|format| format == Format::Firefox) && !profile.samples.is_empty() {
        require_times(&profile, &input)?;
    }
    let thread_frames = request.thread_frames.then_some(&dictionary);
    for written in
        destinations.write(std::slice::from_ref(&profile), thread_frames, &endless_patience)
    {
        let (output, bytes) = written?;
        say(format!("cairn: wrote {output} ({})", ByteSize(bytes)));
    }
    say(heading);
    Ok(())
}

/// The samples that pass the filters, and a line that says how much of the file they are.
fn choose(
    input: &Input,
    request: &Request,
    dictionary: &Dictionary,
) -> anyhow::Result<(Profile, String)> {
    let reader = Reader::parse(&input.pprof, dictionary).map_err(input.blame())?;
    let names = Vec::from_iter(reader.sample_types.iter().map(|it| &*it.name)).join(", ");
    let sample_type = match request.sample_type.as_deref() {
        None => reader.default_type,
        Some(name) => match reader.position(name) {
            Some(position) => position,
            None => bail!(
                "{} has no sample type {}; choose one of {names}",
                input.name,
                printable(name)
            ),
        },
    };
    let mut profile =
        reader.profile(sample_type, dictionary, 2 * Input::MAX_MEMORY).map_err(input.blame())?;
    ensure!(
        !(input.was_folded && request.filter.frames == Frames::Interpreter),
        "a folded file does not say which frames are an interpreter's; give a pprof"
    );
    let is_by_time = request.grouping == Grouping::Time && request.outputs.is_empty();
    if request.from.is_some() || request.to.is_some() || is_by_time {
        require_times(&profile, input)?;
    }
    let time = time::range(request.from, request.to, &profile)?;
    let whole = weight(&profile);
    Filter { time, ..request.filter.clone() }.apply(&mut profile.samples, dictionary);

    let (unit, chosen) = (profile.event.unit(), weight(&profile));
    let mut heading = format!("{}: {}", profile.event.title(), unit.show(chosen));
    if chosen != whole {
        heading += &format!(", {} of {}", share(chosen, whole), unit.show(whole));
    }
    heading += &format!(" in {}", input.name);
    if !profile.duration.is_zero() {
        heading += &format!(", which covers {:.1} s", profile.duration.as_secs_f64());
    }
    if reader.sample_types.len() > 2 {
        heading += &format!("\nIts sample types, for -t, are {names}.");
    }
    Ok((profile, heading))
}

fn require_times(profile: &Profile, input: &Input) -> anyhow::Result<()> {
    ensure!(
        profile.is_timed(),
        "the samples in {} have no times; record with --timeline",
        input.name
    );
    Ok(())
}

fn table(profile: &Profile, heading: &str, request: &Request) -> String {
    let (figures, mut rows) = match request.grouping {
        _ if weight(profile) == 0 => return format!("{heading}\nNo sample matches.\n"),
        Grouping::Function => (4, functions::rows(profile, request.order)),
        grouping => (2, groups::rows(profile, grouping, request.lines)),
    };
    let more = (rows.len() - 1).saturating_sub(request.lines);
    rows.truncate(rows.len() - more);
    let table = cairn_profile::text::columns(figures, rows);
    match more {
        0 => format!("{heading}\n{table}"),
        more => format!("{heading}\n{table}and {more} more; -n shows them\n"),
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let Ok(input) = Input::new(String::new(), bytes.into()) else { return };
    for grouping in [Grouping::Function, Grouping::Time] {
        let request = Request { grouping, ..Request::of_table() };
        if let Ok((profile, heading)) = choose(&input, &request, &Dictionary::default()) {
            table(&profile, &heading, &request);
            for format in [Format::Pprof, Format::Firefox, Format::Speedscope] {
                let _ = format.write(std::slice::from_ref(&profile), &mut std::io::sink());
            }
        }
    }
}

#[cfg(any(test, fuzzing))]
impl Request {
    fn of_table() -> Self {
        let (file, sample_type, filter, from, to, outputs, format, thread_frames) =
            Default::default();
        let (grouping, order, lines) = (Grouping::Function, Order::Own, 10);
        Self {
            file,
            sample_type,
            filter,
            from,
            to,
            outputs,
            format,
            thread_frames,
            grouping,
            order,
            lines,
        }
    }
}

fn weight(profile: &Profile) -> u64 {
    profile.samples.iter().map(|sample| sample.weight).fold(0, u64::saturating_add)
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
