//! The file behind each mapping that has been sampled.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::units::Pid;
use cairn_profile::{Dictionary, Text};
use foldhash::HashMap;

use crate::profiler::files::File;
use crate::profiler::model::MappedFile;
use crate::profiler::unwind::RETRY_AFTER;

const IDLE: Duration = Duration::from_secs(1);

/// Identifies the search for one mapping's file. Each mapping has a search of its own, because two
/// mappings can have the same path and inode number and still be of different files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingId(usize);

impl MappingId {
    pub fn of(mapped: &Arc<MappedFile>) -> Self {
        Self(Arc::as_ptr(mapped).addr())
    }
}

pub enum Lookup<'a> {
    Found(&'a File),
    Lost,
    /// A memfd that is being written to: code that a JIT generates.
    Generated,
    Searching,
    NotSought,
}

enum State {
    Searching(Pid),
    Found {
        file: File,
        /// Since the last pruning.
        is_used: Cell<bool>,
        idle_since: Instant,
    },
    /// The search through process `by` failed. A search through another process that has inherited
    /// the mapping may still succeed.
    Lost {
        by: Pid,
        at: Instant,
    },
}

/// The state of each search. A [`MappingId`] is the address of a `MappedFile`, so each entry keeps
/// its `MappedFile` alive, or a new one could get the same ID.
#[derive(Default)]
pub struct FoundFiles(HashMap<MappingId, (Arc<MappedFile>, State, Text)>);

impl FoundFiles {
    pub fn get(&self, mapped: &Arc<MappedFile>, pid: Pid) -> Lookup<'_> {
        match self.0.get(&MappingId::of(mapped)) {
            Some((_, State::Found { file, is_used, .. }, _)) => {
                is_used.set(true);
                Lookup::Found(file)
            }
            Some((_, State::Searching(_), _)) => Lookup::Searching,
            Some((_, State::Lost { by, at }, _)) if *by == pid && at.elapsed() < RETRY_AFTER => {
                if mapped.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
                    Lookup::Generated
                } else {
                    Lookup::Lost
                }
            }

            _ => Lookup::NotSought,
        }
    }

    pub fn path(&self, mapped: &Arc<MappedFile>, dictionary: &Dictionary) -> Text {
        let known = self.0.get(&MappingId::of(mapped)).map(|(.., path)| path.clone());
        known.unwrap_or_else(|| dictionary.text(&mapped.path.to_string_lossy()))
    }

    pub fn begin_search(&mut self, mapped: &Arc<MappedFile>, pid: Pid, dictionary: &Dictionary) {
        let path = self.path(mapped, dictionary);
        self.0.insert(MappingId::of(mapped), (Arc::clone(mapped), State::Searching(pid), path));
    }

    pub fn end_search(&mut self, mapped: &Arc<MappedFile>, file: Option<File>) {
        if let Some((_, state, _)) = self.0.get_mut(&MappingId::of(mapped))
            && let State::Searching(by) = *state
        {
            *state = file.map_or_else(
                || State::Lost { by, at: Instant::now() },
                |file| State::Found { file, is_used: Cell::new(true), idle_since: Instant::now() },
            );
        }
    }

    /// Closes the files that no address space or sample refers to any more. If `crowded`,
    /// descriptors are short, and it also closes files that are mapped but have had no recent
    /// sample. A later sample finds those again.
    pub fn prune(&mut self, crowded: bool) {
        let now = Instant::now();
        self.0.retain(|_, (mapped, state, _)| {
            let mut idle = false;
            if let State::Found { is_used, idle_since, .. } = state {
                if is_used.take() {
                    *idle_since = now;
                }
                idle = crowded && now - *idle_since > IDLE;
            }
            Arc::strong_count(mapped) > 1 && !idle
        });
    }
}
