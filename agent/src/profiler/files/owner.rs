//! A process that describes its own code in files.

use std::collections::HashSet;
use std::fs;
use std::os::fd::OwnedFd;

use cairn_profile::units::{Address, Pid, Tid, Timestamp};
use rustix::process::Signal;

use super::ProcessHandle;
use super::roots::pin;

/// This holds its root, and so its mounts.
pub struct Owner {
    pub pid: Pid,
    /// Its number in its own PID namespace.
    pub own_pid: u32,
    pub(super) born: Timestamp,
    pub(super) users: Vec<u32>,
    pub(super) root: OwnedFd,
    handle: ProcessHandle,
}

impl Owner {
    /// `None` if it has gone, or another process has its PID by now.
    pub fn open(pid: Pid, tid: Tid, born: Timestamp) -> Option<Self> {
        let handle = ProcessHandle::open(pid, born)?;
        // The main thread may have left, and so may the sampled one.
        let root = [pid.0, tid.0]
            .iter()
            .find_map(|task| pin(&format!("/proc/{pid}/task/{task}/root")).ok())?;
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>()
        };
        let (own_pid, users) = (*numbers("NSpid:")?.last()?, numbers("Uid:")?);
        (!handle.has_ended()).then_some(Self { pid, own_pid, born, users, root, handle })
    }

    pub fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        self.handle.signal(signal)
    }

    /// Some bytes of its memory. It is neither stopped nor signalled.
    pub fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.handle.read(address, &mut bytes).is_ok() && !self.has_ended()).then_some(bytes)
    }

    /// The root of one process in each PID namespace but the agent's and this process's. None if it
    /// is in the agent's, since whoever lets a container into the host's directories trusts it.
    pub(super) fn other_containers(&self) -> impl Iterator<Item = OwnedFd> {
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        let mut seen = HashSet::from([namespace("self"), namespace(&self.pid.to_string())]);
        let is_contained = seen.len() == 2 && seen.insert(None);
        let entries =
            is_contained.then(|| fs::read_dir("/proc")).into_iter().flatten().flatten().flatten();
        let processes = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let firsts = processes.filter(move |process| seen.insert(namespace(process)));
        firsts.filter_map(|process| pin(&format!("/proc/{process}/root")).ok())
    }

    pub fn has_ended(&self) -> bool {
        self.handle.has_ended()
    }
}
