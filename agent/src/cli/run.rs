//! The flags of `cairn run`.

use std::env;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;

use super::common::Common;
use crate::config::{self, Config, Endpoint, EventList, Interval, Listen, OtelVariables};
use crate::daemon::Source;

#[derive(Debug, Args)]
pub struct Run {
    /// Where to serve the page, metrics and profiles [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR", env = "CAIRN_LISTEN")]
    listen: Option<Listen>,
    /// A second address, with only /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", env = "CAIRN_METRICS_LISTEN")]
    metrics_listen: Option<Listen>,
    /// This node's name in Kubernetes, and its `node` label [default: the host name]
    #[arg(long, value_name = "NAME", env = "CAIRN_NODE_NAME")]
    node_name: Option<String>,
    /// The base URL of a Pyroscope server, in place of those in the file; repeat for several
    #[arg(long, value_name = "URL", env = "CAIRN_PYROSCOPE_URL")]
    // Parsed later, since a usage message would repeat a password.
    pyroscope_url: Vec<String>,
    /// The base URL of an OTLP receiver, in place of those in the file; repeat for several
    #[arg(long, value_name = "URL", env = "CAIRN_OTLP_URL")]
    otlp_url: Vec<String>,
    /// Write each interval's profiles to this directory
    #[arg(long, value_name = "DIR", env = "CAIRN_OUTPUT_DIR")]
    output_dir: Option<PathBuf>,
    /// What to sample, in place of the events in the file; repeat for several [default: cpu]
    #[arg(short, long, env = "CAIRN_EVENTS")]
    event: Vec<EventList>,
    /// The time that each profile covers [default: 15s]
    #[arg(long, value_name = "DURATION", env = "CAIRN_INTERVAL")]
    interval: Option<Interval>,
    /// Profile only the tasks in and below this cgroup v2 directory
    #[arg(long, value_name = "PATH", env = "CAIRN_CGROUP")]
    cgroup: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

impl Run {
    pub fn resolve(&self) -> anyhow::Result<Config> {
        self.apply(self.common.file()?)
    }

    pub fn into_source(self) -> Option<Source> {
        Some(Source {
            file: self.common.config.clone()?,
            overrides: Box::new(move |config| self.apply(config)),
        })
    }

    fn apply(&self, config: Config) -> anyhow::Result<Config> {
        let mut config = self.common.apply(config);
        config.listen = self.listen.unwrap_or(config.listen);
        config.metrics_listen = self.metrics_listen.or(config.metrics_listen);
        let node = self.node_name.clone().or(config.kubernetes.node);
        config.kubernetes.node = node.filter(|name| !name.is_empty());
        config.interval = self.interval.unwrap_or(config.interval);
        config.cgroup = self.cgroup.clone().or(config.cgroup);
        config.output_dir = self.output_dir.clone().or(config.output_dir);
        if !self.event.is_empty() {
            config.events = self.event.iter().flat_map(|list| list.0.clone()).collect();
            config::check_events(&config.events).map_err(|error| anyhow!("--event: {error}"))?;
        }
        if !self.pyroscope_url.is_empty() {
            let urls = self.pyroscope_url.iter();
            config.pyroscope = urls
                .map(|url| url.parse().map(Endpoint::at))
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| anyhow!("--pyroscope-url: {error}"))?;
        }
        let variables = OtelVariables(&|name| env::var(name).ok());
        if !self.otlp_url.is_empty() {
            let urls = self.otlp_url.iter();
            config.otlp =
                urls.map(|url| variables.around("--otlp-url", url)).collect::<Result<_, _>>()?;
        } else if config.otlp.is_empty() {
            config.otlp.extend(variables.endpoint()?);
        }
        config::check_names(config.servers()).map_err(anyhow::Error::msg)?;
        Ok(config)
    }
}
