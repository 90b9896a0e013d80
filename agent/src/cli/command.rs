//! The commands. The help, the completions and the man page all come from this definition.

use std::env;

use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use super::maps::Maps;
use super::record::Record;
use super::run::Run;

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
    /// Show each change to the address space of a command, a process, a cgroup or the whole node
    #[command(
        override_usage = "cairn maps [OPTIONS] (-a | -p PID | --cgroup PATH | -- COMMAND...)"
    )]
    Maps(Maps),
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
