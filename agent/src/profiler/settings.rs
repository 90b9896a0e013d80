//! What the profiler is told at its start.

use std::sync::Arc;

use cairn_profile::units::Pid;
use cairn_profile::{Cgroups, Event, Rate};
use tokio::sync::mpsc::Sender;

use super::kernel::{HookChoice, Limits, Scope};
use super::{context, files, probes, runtimes};
use crate::budget::MemoryMonitor;

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// From one to eight, all different.
    pub events: Vec<Event>,
    /// Whether what a process had mapped when it exited counts as still mapped.
    pub keeps_exits: bool,
    /// Whether [`Profiler::name_late`] is going to be called.
    pub names_late: bool,
    pub context: context::Settings,
    pub probes: probes::Settings,
    pub limits: Limits,
    pub hooks: HookChoice,
    pub dictionary: cairn_profile::Dictionary,
    pub monitor: Arc<MemoryMonitor>,
    pub files: files::Settings,
    pub runtimes: runtimes::Settings,
    /// Runs even on a kernel that is known to freeze when BPF reads user memory.
    pub allow_unsafe_kernel: bool,
    /// Is told of each cgroup as soon as it is first sampled, since it may be gone by the next cut.
    pub new_cgroups: Option<Sender<Cgroups>>,
    /// Likewise of each process, with its identity.
    pub new_processes: Option<Sender<(Pid, u64)>>,
}

impl Settings {
    /// The events, and then that of wakers, whose samples are not delivered.
    pub(super) fn sampled_events(&self) -> Vec<Event> {
        let waking = || Event::Tracepoint {
            name: "sched:sched_waking".into(),
            rate: Rate::Period(1),
            filter: None,
        };
        self.events.iter().cloned().chain(self.context.wakers.then(waking)).collect()
    }
}
