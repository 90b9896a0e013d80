//! Works out which of a process's files an event probes, and at which instructions.

use std::num::NonZeroUsize;
use std::path::Path;

use cairn_profile::units::Pid;
use cairn_profile::{Event, Probe};
use cairn_worker::protocol::{Sites, Wanted};
use lru::LruCache;

use crate::profiler::files::{File, FileFollower, FileId, Files, NamedFile};
use crate::profiler::model::{Inode, Mapping};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// A file with less code holds no interpreter.
const MIN_INTERPRETER_BYTES: u64 = 1 << 20;

pub struct Places {
    pub files: Files,
    opener: FileFollower,
    sites: LruCache<(FileId, Wanted), Sites>,
    /// Large files that hold no interpreter. Should such an inode be reused for one, a sample will
    /// still find that.
    plain: LruCache<Inode, ()>,
}

impl Places {
    pub fn new(files: Files) -> Self {
        let (sites, plain) = (LruCache::sparse(REMEMBERED), LruCache::sparse(REMEMBERED));
        Self { opener: files.tail(), files, sites, plain }
    }

    /// Those of a process's mappings that the event concerns.
    pub fn select<'a>(&mut self, event: &Event, pid: Pid, all: &'a [Mapping]) -> Vec<&'a Mapping> {
        let is_file = |it: &&Mapping| it.file.path.is_absolute();
        let Some(path) = path_of(event) else { return all.iter().filter(is_file).collect() };
        if !path.is_absolute() {
            return all.iter().filter(|it| is_called(&it.file.path, path)).collect();
        }
        // A path that the process's own root lacks may be the host's way to a container's file.
        let inside = self.open(Some(pid), path);
        let outside = inside.is_none().then(|| self.open(None, path)).flatten();
        let is_it = |mapping: &&Mapping| match (&inside, &outside) {
            (Some(file), _) => mapping.file.path == file.path,
            (_, Some(file)) => {
                mapping.file.inode.number == file.inode
                    && mapping.file.path.file_name() == file.path.file_name()
            }
            // It has been deleted.
            _ => mapping.file.path == path,
        };
        all.iter().filter(is_it).collect()
    }

    /// Under the root of a process, or else under the agent's own.
    pub fn open(&mut self, under: Option<Pid>, path: &Path) -> Option<NamedFile> {
        self.files.open(&mut self.opener, under, path)
    }

    pub fn sites(&mut self, event: &Event, file: &File) -> Sites {
        let wanted = match event {
            Event::Probe { probe, .. } => Wanted::Probe(Probe::clone(probe)),
            _ => Wanted::Allocators,
        };
        let ask = || self.files.sites(file, wanted.clone()).ok_or("it cannot be read");
        self.sites.try_get_or_insert((file.id(), wanted.clone()), ask)?.clone()
    }

    /// The file of a mapping, if it holds an interpreter or a VM.
    pub fn interpreter(&mut self, pid: Pid, mapping: &Mapping) -> Option<File> {
        let Mapping { range, file: mapped, .. } = mapping;
        if range.end.0 - range.start.0 < MIN_INTERPRETER_BYTES || self.plain.contains(&mapped.inode)
        {
            return None;
        }
        let file = self.files.find_mapped(pid, mapping)?;
        if file.interpreter().is_none() {
            self.files.sites(&file, Wanted::Nothing)?.ok();
        }
        if file.interpreter().is_none() {
            self.plain.put(mapped.inode, ());
            return None;
        }
        Some(file)
    }

    /// Lets the opener's process end, if it has been idle.
    pub fn tidy(&mut self) {
        self.opener.tidy();
    }
}

pub fn path_of(event: &Event) -> Option<&Path> {
    let Event::Probe { probe, .. } = event else { return None };
    probe.path().map(Path::new)
}

/// `libc` stands for `libc.so.6` and `libc-2.31.so`, and `lua5` for `lua5.4`.
fn is_called(path: &Path, name: &Path) -> bool {
    let file = path.file_name().unwrap_or_default().as_encoded_bytes();
    let rest = file.strip_prefix(name.as_os_str().as_encoded_bytes());
    matches!(rest, Some([] | [b'.', ..] | [b'-', b'0'..=b'9', ..]))
}
