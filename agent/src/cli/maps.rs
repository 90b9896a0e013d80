//! The flags of `cairn maps`.

use std::path::PathBuf;

use clap::Args;

use super::targets::{Targets, TimeLimit};
use crate::commands::maps::{Filter, Kind, Request};
use crate::config::{self, Config};

#[derive(Debug, Args)]
pub struct Maps {
    #[command(flatten)]
    target: Targets,
    /// Show only these kinds of change; repeat, or separate with commas
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Show only the calls that concern executable memory
    #[arg(long, conflicts_with = "data")]
    code: bool,
    /// Show only the calls that concern other memory
    #[arg(long)]
    data: bool,
    /// Write one JSON object on each line
    #[arg(long)]
    json: bool,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long)]
    duration: Option<TimeLimit>,
    /// Write to this file, and leave the standard output to the command
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The YAML configuration file
    #[arg(long, value_name = "FILE", env = "CAIRN_CONFIG")]
    config: Option<PathBuf>,
}

impl Maps {
    pub fn resolve(self) -> anyhow::Result<(Config, Request)> {
        let config = self.config.as_deref().map(config::load).transpose()?;
        let is_code = (self.code || self.data).then_some(self.code);
        let request = Request {
            target: self.target.resolve(),
            filter: Filter { kinds: self.kind, is_code },
            json: self.json,
            duration: self.duration.map(|span| span.0),
            output: self.output,
        };
        Ok((config.unwrap_or_default(), request))
    }
}
