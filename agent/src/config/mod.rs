//! The configuration: its keys, their ranges and their defaults.

mod context;
mod endpoint;
mod events;
mod file;
mod kubernetes;
mod limits;
mod otel;
mod pattern;
mod relabel;
mod servers;
mod symbols;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::Event;
use clap::ValueEnum;
use serde::Deserialize;

pub use crate::budget::Mode;
use crate::budget::{Budget, Host, MemoryMonitor, Part};
use crate::profiler::{self, HookChoice, Scope};
use crate::profiler::{probes, runtimes};
pub use context::Context;
pub use endpoint::{Compression, Endpoint, HttpUrl, RetryPolicy, Secret, TENANT_HEADER};
pub use events::{EventChoice, EventList, Period, check_events};
pub use file::{interpret, load, log_section, read};
pub use kubernetes::{Enabled, Kubernetes};
use limits::Limits;
pub use otel::OtelVariables;
pub use relabel::{Action, LabelName, Rule};
pub use servers::{DIRECTORY_DESTINATION, check_names};
use symbols::Symbols;
use values::{Count, GIB, HOUR_MS, KIB, MIB, SECOND_MS, Size, TIB};
pub use values::{Listen, Percent, Span};

const MAX_OVERHEAD: f64 = 0.25;

pub type Frequency = Count<1, 100_000>;
pub type MemoryBudget = Size<{ 48 * MIB }, TIB>;
pub type Interval = Span<{ SECOND_MS / 10 }, { HOUR_MS / 2 }>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Config {
    pub listen: Listen,
    pub metrics_listen: Option<Listen>,
    pub token_file: Option<PathBuf>,
    pub interval: Interval,
    pub frequency: Option<Frequency>,
    #[serde(deserialize_with = "events::list")]
    pub events: Vec<EventChoice>,
    pub context: Context,
    pub cgroup: Option<PathBuf>,
    pub memory_budget: Option<MemoryBudget>,
    pub max_overhead: Option<Percent>,
    pub hooks: HookChoice,
    pub allow_unsafe_kernel: bool,
    pub shutdown_timeout: Span<0, HOUR_MS>,
    pub log: Log,
    pub http: Http,
    pub limits: Limits,
    pub symbols: Symbols,
    pub runtimes: runtimes::Settings,
    pub cgroup_root: PathBuf,
    pub kubernetes: Kubernetes,
    pub labels: BTreeMap<LabelName, String>,
    #[serde(deserialize_with = "values::consistent")]
    pub relabel_configs: Vec<Rule>,
    #[serde(deserialize_with = "servers::pyroscope")]
    pub pyroscope: Vec<Endpoint>,
    #[serde(deserialize_with = "servers::otlp")]
    pub otlp: Vec<Endpoint>,
    pub output_dir: Option<PathBuf>,
    pub output_dir_size: Size<{ 4 * KIB }, TIB>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Listen((Ipv4Addr::LOCALHOST, 7420).into()),
            metrics_listen: None,
            token_file: None,
            interval: Span(Duration::from_secs(15)),
            frequency: None,
            events: vec![EventChoice::CPU],
            context: Context::default(),
            cgroup: None,
            memory_budget: None,
            max_overhead: None,
            hooks: HookChoice::Auto,
            allow_unsafe_kernel: false,
            shutdown_timeout: Span(Duration::from_secs(5)),
            log: Log::default(),
            http: Http::default(),
            limits: Limits::default(),
            symbols: Symbols::default(),
            runtimes: runtimes::Settings::default(),
            cgroup_root: "/sys/fs/cgroup".into(),
            kubernetes: Kubernetes::default(),
            labels: BTreeMap::new(),
            relabel_configs: Vec::new(),
            pyroscope: Vec::new(),
            otlp: Vec::new(),
            output_dir: None,
            output_dir_size: Size(GIB),
        }
    }
}

impl Config {
    pub fn frequency(&self, mode: Mode) -> u32 {
        let default = match mode {
            Mode::Daemon => 19,
            Mode::Record => 99,
        };
        self.frequency.map_or(default, |count| count.0)
    }

    pub fn servers(&self) -> impl Iterator<Item = &Endpoint> {
        self.pyroscope.iter().chain(&self.otlp)
    }

    /// The daemon's events.
    pub fn events(&self) -> Vec<Event> {
        self.events.iter().map(|choice| choice.resolve(self.frequency(Mode::Daemon))).collect()
    }

    /// The longest that a round lasts.
    pub fn interval(&self, mode: Mode) -> Duration {
        match mode {
            Mode::Daemon => self.interval.0,
            Mode::Record => Duration::from_secs(1),
        }
    }

    pub fn budget(&self, mode: Mode) -> Budget {
        // `record` and `top` take their event from a flag, so the configuration does not know it.
        // They set aside room for `mmap`, which needs the most.
        let events = if mode == Mode::Daemon { self.events() } else { vec![Event::Mmap] };
        Budget::new(self.memory_budget.map(|size| size.0), mode, Host::get()).reserving(&events)
    }

    /// The memory for one profile while its batches are merged.
    pub fn profile_bytes(&self, mode: Mode) -> u64 {
        let events = if mode == Mode::Daemon { self.events.len().max(1) } else { 1 };
        let share = self.budget(mode).share(Part::Profile) / events as u64;
        self.limits.profile_memory.map_or(share, |size| size.0)
    }

    /// The memory for the page's history.
    pub fn history_bytes(&self) -> u64 {
        let share = self.budget(Mode::Daemon).share(Part::History);
        self.limits.history_memory.map_or(share, |size| size.0)
    }

    pub fn profiler(&self, mode: Mode, scope: Scope, events: Vec<Event>) -> profiler::Settings {
        let budget = self.budget(mode);
        let monitor = Arc::new(MemoryMonitor::new(budget.bytes()));
        // A command that Cairn starts serves nobody else.
        let usual_overhead = (scope != Scope::Launched).then_some(MAX_OVERHEAD);
        profiler::Settings {
            probes: probes::Settings {
                max_overhead: self.max_overhead.map(|share| share.0).or(usual_overhead),
                heap_is_chosen: mode == Mode::Daemon,
            },
            scope,
            limits: self.limits.over(budget.limits(&events)),
            context: Default::default(),
            events,
            hooks: self.hooks,
            keeps_exits: mode == Mode::Record,
            names_late: false,
            dictionary: Default::default(),
            files: self.symbols.files(mode, self.interval(mode), budget, Arc::clone(&monitor)),
            monitor,
            runtimes: self.runtimes.clone(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            new_cgroups: None,
            new_processes: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

impl FromStr for HookChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

values::deserialize_parsed!(HookChoice);
values::deserialize_parsed!(LogLevel);
values::deserialize_parsed!(LogFormat);

/// What clients may ask of the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Http {
    pub max_profile_duration: Span<SECOND_MS, HOUR_MS>,
    pub max_concurrent_profiles: Count<1, 1024>,
    pub max_connections: Count<1, 65_536>,
    pub client_timeout: Span<10, HOUR_MS>,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            max_profile_duration: Span(Duration::from_secs(300)),
            max_concurrent_profiles: Count(8),
            max_connections: Count(128),
            client_timeout: Span(Duration::from_secs(10)),
        }
    }
}
