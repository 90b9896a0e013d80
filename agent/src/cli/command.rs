//! The commands. The help, the completions and the man page all come from this definition.

use std::env;

use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use super::check::Check;
use super::common::Common;
use super::diff::Diff;
use super::manual::{Completions, Manual};
use super::maps::Maps;
use super::record::Record;
use super::report::Report;
use super::run::Run;
use super::top::Top;

/// A continuous profiler for Linux nodes
#[derive(Debug, Parser)]
#[command(name = "cairn", version)]
pub enum Command {
    /// Profile this node until stopped: serve a flame graph, and push to Pyroscope
    Run(Run),
    /// Record one profile of a command, a process, a cgroup or the whole node
    #[command(
        override_usage = "cairn record [OPTIONS] (-a | -p PID | -t TID | --name NAME | --cgroup PATH | -- COMMAND...)"
    )]
    Record(Record),
    /// Show each change to the address space of a command, a process, a cgroup or the whole node
    #[command(
        override_usage = "cairn maps [OPTIONS] (-a | -p PID | -t TID | --name NAME | --cgroup PATH | -- COMMAND...)"
    )]
    Maps(Maps),
    /// Show the hottest functions, live
    #[command(
        override_usage = "cairn top [OPTIONS] (-a | -p PID | -t TID | --name NAME | --cgroup PATH | -- COMMAND...)"
    )]
    Top(Top),
    /// Show the hottest functions of a pprof or folded file, or filter and convert it
    Report(Report),
    /// Compare two pprof or folded files, as a table, a flame graph or a gate for CI
    Diff(Diff),
    /// Say whether `cairn run` would work here with these settings, and how to fix what would not
    Check(Check),
    /// Print a shell's completion script
    Completions(Completions),
    /// Print a manual page, for `man -l -`
    Man(Manual),
}

impl Command {
    /// Exits with a usage message if the arguments are wrong.
    pub fn from_process() -> Self {
        let command = Self::command().mut_subcommands(|command| command.mut_args(with_environment));
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    /// The flags of a command that keeps a log.
    pub fn common(&self) -> Option<&Common> {
        match self {
            Self::Run(flags) => Some(&flags.common),
            Self::Record(flags) => Some(&flags.common),
            Self::Top(flags) => Some(&flags.common),
            _ => None,
        }
    }
}

/// An empty variable counts as unset, as deployment templates expect. The help shows no variable's
/// value, since a URL may hold a password.
fn with_environment(flag: Arg) -> Arg {
    match flag.get_env().and_then(env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag.hide_env_values(true),
    }
}
