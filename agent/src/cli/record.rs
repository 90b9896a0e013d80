//! The flags of `cairn record`.

use std::path::PathBuf;

use anyhow::ensure;
use cairn_ebpf::setup::MAX_EVENTS;
use clap::Args;

use super::common::Common;
use super::sampling::Sampling;
use super::targets::{Targets, TimeLimit};
use crate::commands::files::Format;
use crate::commands::record::Request;
use crate::config::Config;

#[derive(Debug, Args)]
pub struct Record {
    #[command(flatten)]
    target: Targets,
    #[command(flatten)]
    sampling: Sampling,
    /// Stop recording after this long, such as 30s or 5m
    #[arg(short, long)]
    duration: Option<TimeLimit>,
    /// A file to write: .pb.gz or .pgo (pprof), .folded, .svg, .json (Firefox Profiler) or
    /// .speedscope.json; or - for the standard output. May be repeated
    #[arg(short, long, value_name = "FILE", default_value = "cairn.pb.gz")]
    output: Vec<PathBuf>,
    /// The format for -, and for a file whose name does not say
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Keep each sample's time
    #[arg(long)]
    timeline: bool,
    /// Put each sample's thread at the root of folded and SVG stacks
    #[arg(long)]
    threads: bool,
    /// For off-cpu and wall: add the stack of the thread that ended each wait
    #[arg(long)]
    wakers: bool,
    /// For off-cpu and wall: leave out the time for which pools and event loops wait for work
    #[arg(long)]
    hide_idle: bool,
    /// Do not read the spans, labels and service names that programs publish
    #[arg(long)]
    no_labels: bool,
    /// Write the profiler's own metrics here at the end, in the Prometheus text format
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

impl Record {
    pub fn resolve(self) -> anyhow::Result<(Config, Request)> {
        let (config, target) = (self.common.resolve()?, self.target.resolve());
        let holds_children = self.sampling.hold_children;
        let events = self.sampling.events(&config, &target)?;
        ensure!(
            !(self.wakers || self.hide_idle)
                || events.iter().any(|it| it.wait_frequency().is_some()),
            "--wakers and --hide-idle are about waits; add -e off-cpu or -e wall"
        );
        ensure!(
            events.len() + usize::from(self.wakers) <= MAX_EVENTS,
            "--wakers counts as one of at most {MAX_EVENTS} events; leave one out"
        );
        let request = Request {
            target,
            holds_children,
            events,
            duration: self.duration.map(|span| span.0),
            outputs: self.output,
            format: self.format,
            timeline: self.timeline,
            thread_frames: self.threads,
            wakers: self.wakers,
            hides_idle: self.hide_idle,
            reads_labels: !self.no_labels,
            metrics_file: self.metrics_file,
        };
        Ok((config, request))
    }
}
