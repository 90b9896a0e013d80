//! What `/proc` says about processes. Any of them may end while it is being read.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairn_profile::units::{Pid, Tid, Timestamp};
use cairn_worker::procfs::read_maps;

use super::maps;
use crate::profiler::kernel::{Followed, StartError};
use crate::profiler::model::{MappedFile, Mapping};

pub fn processes() -> Vec<Pid> {
    numbered_entries(Path::new("/proc")).map(Pid).collect()
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    numbered_entries(Path::new(&format!("/proc/{pid}/task"))).map(Tid).collect()
}

/// Those in and below a cgroup.
pub fn processes_in_cgroup(cgroup: &Path) -> Vec<Pid> {
    let (mut pids, mut directories) = (Vec::new(), vec![cgroup.to_owned()]);
    while let Some(directory) = directories.pop() {
        let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        pids.extend(
            list.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).map(Pid),
        );
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        directories.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    pids
}

/// Follows `root` and all below it, and returns them, parents first.
pub fn follow_descendants(root: Pid, followed: &Followed) -> Result<Vec<Pid>, StartError> {
    // The second pass finds the children that were forked during the first.
    descendants(root).into_iter().for_each(|pid| followed.add(pid));
    let pids = descendants(root);
    pids.iter().for_each(|&pid| followed.add(pid));
    Some(pids).filter(|pids| !pids.is_empty()).ok_or(StartError::NoProcess(root))
}

/// Empty if there is no such process.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    let mut found = Vec::new();
    for pid in processes() {
        found.extend((pid == root).then_some(root));
        if let Some(parent) = parent(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn has_ended(pid: Pid) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.0 as i32);
    rustix::process::getpriority_process(pid) == Err(rustix::io::Errno::SRCH)
}

pub(super) fn parent(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the state and the parent may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let parent = str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(1)?.parse().ok()?;
    (parent != 0).then_some(Pid(parent))
}

pub struct Code {
    pub mappings: Vec<Mapping>,
    pub executable: Option<Arc<MappedFile>>,
}

/// `None` for a process with no address space: a kernel thread, or one that is ending.
pub fn code(pid: Pid, seen_at: Timestamp, max_bytes: usize) -> io::Result<Option<Code>> {
    let code_of = |directory: &Path| code_of_thread(directory, seen_at, max_bytes);
    let process = PathBuf::from(format!("/proc/{pid}"));
    if let Some(code) = code_of(&process)? {
        return Ok(Some(code));
    }
    // Once the main thread has left, only the others' directories show the address space.
    let mut others = numbered_entries(&process.join("task")).filter(|&tid| tid != pid.0);
    Ok(others.find_map(|tid| code_of(Path::new(&format!("/proc/{tid}"))).ok()?))
}

fn code_of_thread(
    directory: &Path,
    seen_at: Timestamp,
    max_bytes: usize,
) -> io::Result<Option<Code>> {
    let (mut mappings, mut bytes) = (Vec::new(), 0);
    read_maps(directory, |line| {
        if let Some(mapping) = maps::code(line, seen_at) {
            bytes += mapping.bytes();
            mappings.extend((bytes <= max_bytes).then_some(mapping));
        }
        if bytes > max_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    // Asked last: if the thread has left meanwhile, the maps may have ended early.
    let executable = match fs::read_link(directory.join("exe")) {
        Ok(path) => path,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(_) => PathBuf::new(),
    };
    let executable = maps::without_deleted(executable.as_os_str().as_bytes());
    let mut files = mappings.iter().map(|mapping| &mapping.file);
    let executable = files.find(|file| file.path.as_os_str().as_bytes() == executable).cloned();
    Ok(Some(Code { mappings, executable }))
}

fn numbered_entries(directory: &Path) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
