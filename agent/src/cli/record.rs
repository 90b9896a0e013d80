//! The flags of `cairn record`.

use std::path::PathBuf;

use clap::Args;

use super::common::Common;
use super::sampling::Sampling;
use super::targets::{Targets, TimeLimit};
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
    /// The file to write: .pb.gz or .pgo (pprof), .folded or .svg
    #[arg(short, long, value_name = "FILE", default_value = "cairn.pb.gz")]
    output: PathBuf,
    /// Write the profiler's own metrics here at the end, in the Prometheus text format
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

impl Record {
    pub fn resolve(self) -> anyhow::Result<(Config, Request)> {
        let config = self.common.resolve()?;
        let request = Request {
            target: self.target.resolve(),
            event: self.sampling.event(&config)?,
            duration: self.duration.map(|span| span.0),
            output: self.output,
            metrics_file: self.metrics_file,
        };
        Ok((config, request))
    }
}
