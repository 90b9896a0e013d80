//! Which of a command's profiles go where, and in which format.

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cairn_profile::{Dictionary, Event, Profile};

use super::format::Format;
use super::output::{Output, Patience};

pub struct Destinations(Vec<Destination>);

struct Destination {
    output: Output,
    format: Format,
    /// Positions among the events.
    events: Range<usize>,
}

impl Destinations {
    /// `format` is for `-`, and for any path whose name does not say. In a format that holds one
    /// event, several get a file each, with the event's name before the ending.
    pub fn check(
        paths: &[PathBuf],
        format: Option<Format>,
        events: &[Event],
    ) -> anyhow::Result<Self> {
        let mut all = Vec::<Destination>::new();
        let mut is_format_used = false;
        for path in paths {
            let name = path.display();
            is_format_used |= Format::of(path).is_none() || Format::of(path) == format;
            let format = Format::of(path).or(format).with_context(|| {
                format!(
                    "cannot tell the format of {name}; end its name in .pb.gz, .folded, .svg, .json \
                     or .speedscope.json, or give --format"
                )
            })?;
            let is_one_file = format == Format::Pprof || events.len() == 1;
            if Output::is_stdout(path) {
                ensure!(
                    is_one_file,
                    "only pprof holds several events; write to a file in place of -"
                );
                ensure!(
                    format != Format::Pprof || !io::stdout().is_terminal(),
                    "a pprof is not text; send the output to a file or a pipe"
                );
            }
            let of_each = events.iter().zip(0..).map(|(it, at)| (named_for(it, path), at..at + 1));
            let files =
                if is_one_file { vec![(path.clone(), 0..events.len())] } else { of_each.collect() };
            for (path, events) in files {
                ensure!(all.iter().all(|it| it.output.path() != path), "{name} is given twice");
                all.push(Destination { output: Output::check(&path)?, format, events });
            }
        }
        ensure!(
            is_format_used || format.is_none(),
            "--format differs from the ending of every output; give -o - or another name"
        );
        Ok(Self(all))
    }

    pub fn has(&self, is_wanted: impl Fn(Format) -> bool) -> bool {
        self.0.iter().any(|destination| is_wanted(destination.format))
    }

    pub fn has_path(&self, is_wanted: impl Fn(&Path) -> bool) -> bool {
        self.0.iter().any(|destination| is_wanted(destination.output.path()))
    }

    /// Writes each file as the result is asked for, which is its name and its size. With
    /// `thread_frames`, threads go into the stacks of formats that have no other place for them.
    pub fn write<'a>(
        &'a self,
        profiles: &'a [Profile],
        thread_frames: Option<&'a Dictionary>,
        patience: Patience<'a>,
    ) -> impl Iterator<Item = anyhow::Result<(&'a Output, u64)>> {
        self.0.iter().map(move |Destination { output, format, events }| {
            let own = &profiles[events.clone()];
            let dictionary =
                thread_frames.filter(|_| matches!(format, Format::Folded | Format::Svg));
            let changed = dictionary.map(|dictionary| [own[0].with_thread_frames(dictionary)]);
            let own = changed.as_ref().map_or(own, |changed| changed);
            Ok((output, output.write(&|out| format.write(own, out), patience)?))
        })
    }
}

/// `a.svg` becomes `a.off-cpu.svg`.
fn named_for(event: &Event, path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let dot = name.find(".speedscope").or_else(|| name.rfind('.')).unwrap_or(name.len());
    let event = event.short_name().replace(':', "-");
    path.with_file_name(format!("{}.{event}{}", &name[..dot], &name[dot..]))
}
