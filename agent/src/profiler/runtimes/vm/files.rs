//! Has a worker name a VM's frames from a file that their process has mapped.

use std::fs;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use cairn_profile::Line;
use cairn_profile::units::{Address, FileOffset, Pid, Tid, Timestamp};
use cairn_worker::formats::assembly::place_in_bundle;
use cairn_worker::procfs::{MapsLine, read_maps};
use lru::LruCache;

use crate::profiler::files::{File, Files, SearchContext, Symbol};
use crate::profiler::model::{Inode, MappedFile};

/// How many files of one process stay open.
const MAX_FILES: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlaceInFile {
    /// Somewhere in the file's mapping.
    pub address: Address,
    /// Differs once another file may be mapped there.
    pub stamp: u64,
    pub offset: FileOffset,
}

pub struct MappedFiles {
    pid: Pid,
    /// Each with the offset that is mapped at its address.
    found: LruCache<(Address, u64), Option<(File, FileOffset)>>,
}

impl MappedFiles {
    pub fn new(pid: Pid) -> Self {
        Self { pid, found: LruCache::sparse(MAX_FILES) }
    }

    /// `is_current` says whether the place still holds, once its file has been found.
    pub fn name(
        &mut self,
        files: &Files,
        place: PlaceInFile,
        is_current: impl FnOnce() -> bool,
    ) -> Option<Vec<Line>> {
        let find = || find(files, self.pid, place.address).filter(|_| is_current());
        let (file, within) =
            self.found.get_or_insert((place.address, place.stamp), find).as_ref()?;
        // Whether the file is a bundle is known only once a parser has opened it.
        if file.bundle_start().is_none() {
            let symbol = files.name(file, &[place.offset]).symbols.pop()?;
            if file.bundle_start().is_none() {
                return lines(symbol);
            }
        }
        lines(files.name(file, &[place_in_bundle(place.offset, *within)?]).symbols.pop()?)
    }
}

fn lines(symbol: Symbol) -> Option<Vec<Line>> {
    match symbol {
        Symbol::Named(lines) => Some(lines),
        Symbol::Unnamed { .. } => None,
    }
}

/// The model has only code, and this file may be mapped as data.
fn find(files: &Files, pid: Pid, address: Address) -> Option<(File, FileOffset)> {
    let mut found = None;
    let search = read_maps(format!("/proc/{pid}"), |line| {
        if !line.range.contains(&address) {
            return ControlFlow::Continue(());
        }
        found = open(files, pid, address, line);
        ControlFlow::Break(())
    });
    search.ok().and(found)
}

fn open(files: &Files, pid: Pid, address: Address, line: MapsLine) -> Option<(File, FileOffset)> {
    let MapsLine {
        range, device: (device_major, device_minor), inode: number, name, offset, ..
    } = line;
    let within = FileOffset(offset.0.checked_add(address.0 - range.start.0)?);
    let (now, inode) =
        (Timestamp::now(), Inode { device_major, device_minor, number, generation: None });
    let path =
        str::from_utf8(name).ok().filter(|_| number != 0)?.trim_end_matches(" (deleted)").into();
    let mount_namespace = fs::metadata(format!("/proc/{pid}/ns/mnt")).ok()?.ino() as u32;
    let context = SearchContext {
        pid,
        tid: Tid(pid.0),
        sampled_at: now,
        parent: None,
        mount_namespace,
        range,
    };
    Some((files.find_now(Arc::new(MappedFile { path, inode, seen_at: now }), context)?, within))
}
