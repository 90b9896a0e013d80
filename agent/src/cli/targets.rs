//! The flags that say whom a command in a terminal watches, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;

use cairn_profile::units::Pid;
use clap::{Args, value_parser};

use crate::commands::target::Target;
use crate::config::Span;

const YEAR_MS: u64 = 31_557_600_000;

pub type TimeLimit = Span<1, YEAR_MS>;

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Targets {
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
    pub fn resolve(self) -> Target {
        let mut words = self.command.into_iter();
        match (self.pid, self.cgroup, words.next()) {
            (Some(pid), _, _) => Target::Process(Pid(pid)),
            (_, Some(path), _) => Target::Cgroup(path),
            (_, _, Some(program)) => Target::Command(program, words.collect()),
            (None, None, None) => Target::All,
        }
    }
}
