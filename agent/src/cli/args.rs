//! The flags, and how they override the environment and the file.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::builder::BoolishValueParser;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, value_parser};

use crate::config::{
    self, Config, Endpoint, EventChoice, Frequency, Interval, Listen, LogFormat, LogLevel, Mode,
    Period, Span,
};
use crate::daemon::Source;
use crate::profile::Pace;
use crate::record;
use crate::subject::Subject;
use crate::units::Pid;

/// A continuous profiler for Linux nodes
#[derive(Debug, Parser)]
#[command(name = "cairn", version)]
pub enum Command {
    /// Profile this node until stopped: serve a flame graph, and push to Pyroscope
    Run(Run),
    /// Record one profile of a command, a process, a cgroup or the whole node
    #[command(
        override_usage = "cairn record [OPTIONS] (-a | -p PID | --cgroup PATH | -- COMMAND...)"
    )]
    Record(Record),
}

impl Command {
    /// Exits with a usage message if the arguments are wrong.
    pub fn from_process() -> Self {
        let command = Self::command().mut_subcommands(|command| command.mut_args(with_environment));
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}

/// Templates leave variables empty to mean that they are not set, and a URL may hold a password.
fn with_environment(flag: Arg) -> Arg {
    match flag.get_env().and_then(env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag.hide_env_values(true),
    }
}

#[derive(Debug, Args)]
#[command(next_display_order = 100)]
struct Common {
    /// The YAML configuration file
    #[arg(long, value_name = "FILE", env = "CAIRN_CONFIG")]
    config: Option<PathBuf>,
    /// Samples a second on each CPU [default: 19 in run, 99 in record]
    #[arg(short = 'F', long, value_name = "HZ", env = "CAIRN_FREQUENCY")]
    frequency: Option<Frequency>,
    /// The least severe messages to log [default: info]
    #[arg(long, value_name = "LEVEL", env = "CAIRN_LOG_LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,
    /// The form of log lines [default: text]
    #[arg(long, value_name = "FORMAT", env = "CAIRN_LOG_FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    /// Run even on a kernel that can freeze when BPF reads user memory
    #[arg(long, value_name = "BOOL", env = "CAIRN_ALLOW_UNSAFE_KERNEL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_unsafe_kernel: Option<bool>,
}

impl Common {
    fn file(&self) -> anyhow::Result<Config> {
        let file = self.config.as_deref().map(config::load).transpose()?;
        Ok(file.unwrap_or_default())
    }

    fn apply(&self, mut config: Config) -> Config {
        config.frequency = self.frequency.or(config.frequency);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        if let Some(allow) = self.allow_unsafe_kernel {
            config.allow_unsafe_kernel = allow;
        }
        config
    }
}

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
    /// Write each interval's profiles to this directory
    #[arg(long, value_name = "DIR", env = "CAIRN_OUTPUT_DIR")]
    output_dir: Option<PathBuf>,
    /// What to sample, in place of the events in the file; repeat for several [default: cpu]
    #[arg(short, long, env = "CAIRN_EVENTS", value_delimiter = ',')]
    event: Vec<EventChoice>,
    /// The time that each profile covers [default: 15s]
    #[arg(long, value_name = "DURATION", env = "CAIRN_INTERVAL")]
    interval: Option<Interval>,
    /// Profile only the tasks in and below this cgroup v2 directory
    #[arg(long, value_name = "PATH", env = "CAIRN_CGROUP")]
    cgroup: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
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
            config::check_events(&self.event).map_err(|error| anyhow!("--event: {error}"))?;
            config.events.clone_from(&self.event);
        }
        if !self.pyroscope_url.is_empty() {
            let urls = self.pyroscope_url.iter();
            config.pyroscope = urls
                .map(|url| url.parse().map(Endpoint::at))
                .collect::<Result<Vec<_>, _>>()
                .and_then(|endpoints| config::check_names(&endpoints).map(|()| endpoints))
                .map_err(|error| anyhow!("--pyroscope-url: {error}"))?;
        }
        Ok(config)
    }
}

const YEAR_MS: u64 = 31_557_600_000;

#[derive(Debug, Args)]
pub struct Record {
    #[command(flatten)]
    target: Targets,
    /// What to sample: cpu, off-cpu, mmap, a counter such as page-faults, or a tracepoint
    #[arg(short, long, default_value = "cpu")]
    event: EventChoice,
    /// Sample a counter or tracepoint once in this many occurrences, in place of a frequency
    #[arg(short = 'c', long, visible_alias = "count", value_name = "N")]
    period: Option<Period>,
    /// Stop recording after this long, such as 30s or 5m
    #[arg(short, long)]
    duration: Option<Span<1, YEAR_MS>>,
    /// The file to write: .pb.gz (pprof), .folded or .svg
    #[arg(short, long, value_name = "FILE", default_value = "cairn.pb.gz")]
    output: PathBuf,
    /// Write the profiler's own metrics here at the end, in the Prometheus text format
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
struct Targets {
    /// Profile every process
    #[arg(short, long)]
    all: bool,
    /// Profile this process and its descendants, until it ends
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// Profile the tasks in and below this cgroup v2 directory
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Run this command, and profile it and its descendants
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Targets {
    fn subject(self) -> Subject {
        let mut words = self.command.into_iter();
        match (self.pid, self.cgroup, words.next()) {
            (Some(pid), _, _) => Subject::Process(Pid(pid)),
            (_, Some(path), _) => Subject::Cgroup(path),
            (_, _, Some(program)) => Subject::Command(program, words.collect()),
            (None, None, None) => Subject::All,
        }
    }
}

impl Record {
    pub fn resolve(self) -> anyhow::Result<(Config, record::Request)> {
        let config = self.common.apply(self.common.file()?);
        let event = match self.period {
            Some(period) => self.event.paced(Pace::Period(period.0)).map_err(anyhow::Error::msg)?,
            None => self.event,
        };
        let request = record::Request {
            subject: self.target.subject(),
            event: event.resolve(config.frequency(Mode::Record)),
            duration: self.duration.map(|span| span.0),
            output: self.output,
            metrics_file: self.metrics_file,
        };
        Ok((config, request))
    }
}
