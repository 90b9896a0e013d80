//! Connects the joiner to the kernel's maps, the workers and the runtimes.

use std::collections::HashSet;
use std::sync::Arc;

use cairn_ebpf::unwind::ChunkKey;
use cairn_profile::units::Pid;

use super::interpreters::Interpreters;
use crate::profiler::context::PublishingProcesses;
use crate::profiler::files::{Files, Reply};
use crate::profiler::join::{Actions, Description, Joiner};
use crate::profiler::kernel::KeySet;
use crate::profiler::model::{Change, Record, SpaceChange};
use crate::profiler::probes::Probes;
use crate::profiler::runtimes::{self, GeneratedCode};
use crate::profiler::stats::{Fill, Stats};
use crate::profiler::track;
use crate::profiler::unwind::UnwindTable;

pub struct Join {
    pub joiner: Joiner,
    pub files: Files,
    pub table: UnwindTable,
    pub known: KeySet,
    pub interpreters: Interpreters,
    pub generated: Vec<Arc<dyn GeneratedCode>>,
    /// `None` if applications' context is not wanted.
    pub publishing: Option<PublishingProcesses>,
    /// With the processes that it has yet to be told of. `None` if no event needs a prober.
    pub probes: Option<(Probes, HashSet<Pid>)>,
    pub stats: Arc<Stats>,
}

impl Join {
    pub fn receive(&mut self, reply: Reply) {
        match reply {
            Reply::Found { mapped, file } => self.joiner.file_found(&mapped, file),
            Reply::Rows { file, index, chunk } => {
                let key = ChunkKey { file: file.0, index: index.0 };
                self.table.load(key, chunk);
                self.joiner.rules_loaded(key);
            }
        }
        // At once, since the next chunk may take this one's place in the table.
        self.advance();
    }

    pub fn describe(&mut self, description: Description) {
        match runtimes::with_id(description.header.runtime).is_some_and(|it| it.is_vm()) {
            true => self.interpreters.vms.describe(&description.header, &description.body),
            false => self.joiner.describe(description),
        }
    }

    /// Has the joiner do all that it can, and does what it asks.
    pub fn advance(&mut self) {
        let Actions { find, load_rules, ranges, interpreters, generated_code, sampled, known } =
            self.joiner.advance(&|key, offset| self.table.rule(key, offset));
        find.into_iter().for_each(|(mapped, context)| self.files.find(mapped, context));
        load_rules.iter().for_each(|(file, index)| self.files.load_rows(file, *index));
        for (process, file, mapping) in interpreters {
            self.interpreters.announce(process, &file, &mapping, &self.stats);
        }
        for (pid, name) in self.interpreters.take_refusals(&self.stats) {
            self.joiner.runtime_refused(pid, &name, self.interpreters.has(pid));
        }
        ranges.iter().for_each(|(&pid, ranges)| self.table.publish(pid, ranges));
        for process in generated_code.values() {
            self.generated.iter().for_each(|runtime| runtime.follow(process));
        }
        if let Some(publishing) = &mut self.publishing {
            sampled
                .into_iter()
                .filter(|it| !track::has_ended(it.pid))
                .for_each(|it| publishing.sampled(it));
        }
        self.probes.iter_mut().for_each(|(probes, changed)| probes.report(changed));
        known.into_iter().for_each(|(id, is_known)| self.known.set(id.0, is_known));
        let backlog = &self.joiner.backlog;
        self.stats.fill(Fill::Backlog, backlog.bytes(), backlog.max_bytes());
    }

    pub fn note_for_probes(&mut self, Record { pid, change, .. }: &Record) {
        let Some((_, changed)) = &mut self.probes else { return };
        match change {
            Change::Forked { .. }
            | Change::Space(SpaceChange::Mapped(_) | SpaceChange::Loaded { .. }) => {
                changed.insert(*pid)
            }
            Change::Ended => changed.remove(pid),
            _ => false,
        };
    }

    pub fn code_changed(&mut self, pid: Pid) {
        self.joiner.code_changed(pid);
        self.publishing.iter_mut().for_each(|it| it.code_changed(pid));
    }

    pub fn process_ended(&mut self, pid: Pid) {
        self.publishing.iter_mut().for_each(|it| it.forget(pid));
        self.joiner.process_ended(pid);
        self.interpreters.forget(pid);
    }

    pub fn maintain(&mut self) {
        self.joiner.maintain(self.files.is_crowded());
        self.advance();
        self.table.maintain();
        self.stats.fill(Fill::HotRanges, self.joiner.hot.len(), self.table.max_processes());
        self.stats.interpreters.set(self.interpreters.len() as i64);
    }
}
