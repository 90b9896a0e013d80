use std::path::PathBuf;

use cairn_profile::units::Pid;
use clap::ValueEnum;

/// Which tasks are profiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process in the agent's PID namespace.
    All,
    /// A process and its descendants, present and future.
    Process(Pid),
    /// The tasks in and below a cgroup, given as a directory of the v2 hierarchy.
    Cgroup(PathBuf),
    /// The processes that the agent's main thread starts from now on, and their descendants.
    Launched,
}

/// Where to watch the calls that change code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum HookChoice {
    #[default]
    Auto,
    MmapLock,
    Syscalls,
}
