use std::path::PathBuf;

use bytemuck::Zeroable;
use cairn_ebpf::context::ContextSetup;
use cairn_profile::units::{Pid, Tid};
use clap::ValueEnum;

/// Which tasks are profiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process in the agent's PID namespace.
    All,
    /// Processes and their descendants, present and future.
    Processes(Vec<Pid>),
    /// Of these processes, at most `MAX_CHOSEN_THREADS` threads.
    Threads(Vec<Pid>, Vec<Tid>),
    /// The tasks in and below a cgroup, given as a directory of the v2 hierarchy.
    Cgroup(PathBuf),
    /// The processes that the agent's main thread starts from now on, and their descendants.
    Launched,
}

impl Scope {
    /// The processes that it names.
    pub fn roots(&self) -> &[Pid] {
        match self {
            Self::Processes(pids) | Self::Threads(pids, _) => pids,
            _ => &[],
        }
    }
}

/// What the sampler does beyond native stacks. The verifier drops the code for the rest.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// A bit for the ID of each runtime.
    pub runtimes: u64,
    pub context: ContextSetup,
}

impl Features {
    pub fn without_context(runtimes: u64) -> Self {
        Self { runtimes, context: ContextSetup { waker_event: u32::MAX, ..Zeroable::zeroed() } }
    }

    /// The same, for only the threads that the scope has chosen.
    #[must_use]
    pub fn within(mut self, scope: &Scope) -> Self {
        if let Scope::Threads(_, threads) = scope {
            self.context.chosen_threads.iter_mut().zip(threads).for_each(|(to, tid)| *to = tid.0);
        }
        self
    }

    pub fn has_wakers(&self) -> bool {
        self.context.waker_event != u32::MAX
    }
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
