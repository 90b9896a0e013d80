//! The flags that say whom a command in a terminal watches, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;

use cairn_profile::units::{Pid, Tid};
use clap::builder::{NonEmptyStringValueParser, RangedI64ValueParser};
use clap::{Args, value_parser};

use crate::commands::target::Target;
use crate::config::Span;

const YEAR_MS: u64 = 31_557_600_000;

pub type TimeLimit = Span<1, YEAR_MS>;

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Targets {
    /// Watch every process
    #[arg(short, long)]
    all: bool,
    /// Watch these processes and their descendants, until they end
    #[arg(short, long, value_delimiter = ',', value_parser = id())]
    pid: Vec<u32>,
    /// Watch the processes that have this name now, and their descendants
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Watch only these threads, until their processes end
    #[arg(short, long, value_delimiter = ',', value_parser = id())]
    tid: Vec<u32>,
    /// Watch the tasks in and below this cgroup v2 directory
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Run this command, and watch it and its descendants
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Targets {
    pub fn resolve(self) -> Target {
        let mut words = self.command.into_iter();
        match (self.name, self.cgroup, words.next()) {
            _ if !self.pid.is_empty() => Target::Processes(self.pid.into_iter().map(Pid).collect()),
            _ if !self.tid.is_empty() => Target::Threads(self.tid.into_iter().map(Tid).collect()),
            (Some(name), _, _) => Target::Named(name),
            (_, Some(path), _) => Target::Cgroup(path),
            (_, _, Some(program)) => Target::Command(program, words.collect()),
            (None, None, None) => Target::All,
        }
    }
}

fn id() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i32::MAX.into())
}
