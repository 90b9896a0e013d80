//! Tells the sampler which processes run an interpreter, and where.

use std::collections::HashSet;
use std::sync::Arc;

use cairn_profile::units::Pid;

use crate::profiler::kernel::Pythons;
use crate::profiler::model::Mapping;
use crate::profiler::runtimes::Runtime;
use crate::profiler::stats::{Fallback, Stats};

const MAX_WARNINGS: usize = 16;

pub struct Interpreters {
    /// `None` if they are not wanted.
    pythons: Option<Pythons>,
    /// The living processes that have been seen to run one.
    seen: HashSet<Pid>,
    warned: HashSet<String>,
    stats: Arc<Stats>,
}

impl Interpreters {
    pub fn new(pythons: Option<Pythons>, stats: Arc<Stats>) -> Self {
        Self { pythons, seen: HashSet::new(), warned: HashSet::new(), stats }
    }

    /// The hooks copy this to each child, and remove it at an exec.
    pub fn announce(&mut self, pid: Pid, runtime: &Runtime, mapping: &Mapping) {
        let Some(pythons) = &mut self.pythons else { return };
        let fallback = match runtime {
            Runtime::Python(build) => {
                let Some(interpreter) = build.interpreter(mapping) else { return };
                pythons.publish(pid, &interpreter).err().map(|_| Fallback::NoRoom)
            }
            Runtime::Unsupported(name) => {
                if self.warned.len() < MAX_WARNINGS && self.warned.insert(name.clone()) {
                    tracing::warn!("process {pid} runs {name}, which has native frames only");
                }
                Some(Fallback::Unsupported)
            }
        };
        if self.seen.insert(pid)
            && let Some(reason) = fallback
        {
            self.stats.count_fallback(reason);
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        // The process may have ended just before it was announced.
        if let Some(pythons) = self.pythons.as_mut().filter(|_| self.seen.remove(&pid)) {
            pythons.withdraw(pid);
        }
    }
}
