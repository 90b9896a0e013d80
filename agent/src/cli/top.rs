//! The flags of `cairn top`.

use clap::Args;

use super::common::Common;
use super::sampling::Sampling;
use super::targets::{Targets, TimeLimit};
use crate::commands::top::{Grouping, Order, Query, Request};
use crate::config::{Config, Interval};

#[derive(Debug, Args)]
pub struct Top {
    #[command(flatten)]
    target: Targets,
    #[command(flatten)]
    sampling: Sampling,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long)]
    duration: Option<TimeLimit>,
    /// The time between two updates
    #[arg(short, long, value_name = "DURATION", default_value = "1s")]
    interval: Interval,
    /// The time that the figures cover; at least one interval
    #[arg(short, long, value_name = "DURATION", default_value = "10s")]
    window: Interval,
    /// Whose samples share a row
    #[arg(long, value_name = "GROUP", default_value = "node")]
    by: Grouping,
    /// The figure to rank by
    #[arg(long, value_name = "FIGURE", default_value = "self")]
    sort: Order,
    /// Show only the rows with this text in their function, file or group
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The rows of each table in plain text
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    lines: usize,
    /// Print plain text, even on a terminal
    #[arg(long)]
    plain: bool,
    /// This node's name in Kubernetes, to name containers by their pods
    #[arg(long, value_name = "NAME", env = "CAIRN_NODE_NAME")]
    node_name: Option<String>,
    #[command(flatten)]
    pub common: Common,
}

impl Top {
    pub fn resolve(self) -> anyhow::Result<(Config, Request)> {
        let mut config = self.common.resolve()?;
        let node = self.node_name.or(config.kubernetes.node);
        config.kubernetes.node = node.filter(|name| !name.is_empty());
        let search = self.search.unwrap_or_default();
        let (target, holds_children) = (self.target.resolve(), self.sampling.hold_children);
        let Ok([event]) = <[_; 1]>::try_from(self.sampling.events(&config, &target)?) else {
            anyhow::bail!("top shows one event; give one, or use `cairn record`");
        };
        let request = Request {
            target,
            holds_children,
            event,
            duration: self.duration.map(|span| span.0),
            interval: self.interval.0,
            window: self.window.0.max(self.interval.0),
            query: Query { grouping: self.by, order: self.sort, search },
            lines: self.lines,
            plain: self.plain,
        };
        Ok((config, request))
    }
}
