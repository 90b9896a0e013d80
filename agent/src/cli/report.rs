//! The flags of `cairn report`.

use std::path::PathBuf;

use cairn_profile::{Filter, Frames};
use clap::{Args, ValueEnum};

use crate::commands::files::Format;
use crate::commands::report::{Grouping, Moment, Request};
use crate::commands::top::Order;

#[derive(Debug, Args)]
pub struct Report {
    /// A pprof or folded file, or - for the standard input
    file: PathBuf,
    /// Write a profile in place of the table: .pb.gz, .folded, .svg, .json (Firefox Profiler) or
    /// .speedscope.json; or - for the standard output. May be repeated
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format for the standard output, and for a file whose name does not say
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The sample type to show, such as offcpu or alloc_space [default: the file's own]
    #[arg(short = 't', long, value_name = "NAME")]
    sample_type: Option<String>,
    /// What the table has a row for
    #[arg(long, value_name = "GROUP", default_value = "function")]
    by: Grouping,
    /// The figure to rank functions by
    #[arg(long, value_name = "FIGURE", default_value = "self")]
    sort: Order,
    /// The rows of the table
    #[arg(short = 'n', long, value_name = "N", default_value = "30")]
    lines: usize,
    /// Put each sample's thread at the root of folded and SVG stacks
    #[arg(long)]
    threads: bool,
    /// Which frames to keep in each stack
    #[arg(long, value_name = "KIND", default_value = "all")]
    frames: FrameChoice,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Keep only the samples")]
struct Filters {
    /// Of this process, by name or PID. Each filter may be repeated
    #[arg(short, long, visible_alias = "pid", value_name = "NAME|PID")]
    process: Vec<String>,
    /// Of this thread, by name or ID
    #[arg(long, visible_alias = "tid", value_name = "NAME|TID")]
    thread: Vec<String>,
    /// With this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = Filter::parse_label)]
    label: Vec<(String, String)>,
    /// Within this span or trace, by its ID in hexadecimal
    #[arg(long, visible_alias = "trace", value_name = "ID", value_parser = Filter::parse_span)]
    span: Vec<u128>,
    /// With this text in the name of any of their functions
    #[arg(long, value_name = "TEXT")]
    function: Vec<String>,
    /// From this time on: 4.2s after the start, or 2026-03-01T12:00:04.2Z
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,
    /// That are not a pool's or an event loop's wait for work
    #[arg(long)]
    hide_idle: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum FrameChoice {
    All,
    /// All but the kernel's
    User,
    /// Those in the language of an interpreter or a VM
    Interpreter,
}

impl Report {
    pub fn request(mut self) -> Request {
        let Filters { process, thread, label, span, function, from, to, hide_idle } = self.filters;
        let filter = Filter {
            processes: process,
            threads: thread,
            labels: label,
            spans: span,
            functions: function,
            time: None,
            hides_idle: hide_idle,
            frames: match self.frames {
                FrameChoice::All => Frames::All,
                FrameChoice::User => Frames::User,
                FrameChoice::Interpreter => Frames::Interpreter,
            },
        };
        if self.output.is_empty() && self.format.is_some() {
            self.output.push("-".into());
        }
        Request {
            file: self.file,
            sample_type: self.sample_type,
            filter,
            from,
            to,
            outputs: self.output,
            format: self.format,
            thread_frames: self.threads,
            grouping: self.by,
            order: self.sort,
            lines: self.lines,
        }
    }
}
