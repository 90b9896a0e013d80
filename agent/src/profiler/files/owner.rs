//! A process that describes its own code in files.

use std::collections::HashSet;
use std::fs;
use std::os::fd::OwnedFd;

use cairn_profile::units::{Address, Pid, Tid, Timestamp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use super::roots::pin;

/// This holds its root, and so its mounts.
pub struct Owner {
    pub pid: Pid,
    /// Its number in its own PID namespace.
    pub own_pid: u32,
    pub(super) born: Timestamp,
    pub(super) users: Vec<u32>,
    pub(super) root: OwnedFd,
    pidfd: OwnedFd,
}

impl Owner {
    /// `None` if it has gone, or another process has its PID by now.
    pub fn open(pid: Pid, tid: Tid, born: Timestamp) -> Option<Self> {
        let raw = rustix::process::Pid::from_raw(pid.0 as i32)?;
        let pidfd = pidfd_open(raw, PidfdFlags::empty()).ok()?;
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
        was_born_at(pid, born)?.then_some(Self { pid, own_pid, born, users, root, pidfd })
    }

    pub fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        pidfd_send_signal(&self.pidfd, signal)
    }

    /// Some bytes of its memory. It is neither stopped nor signalled.
    pub fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: N };
        let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: N };
        // SAFETY: the local buffer has `N` bytes. The remote address is only the kernel's to follow.
        let read = unsafe { libc::process_vm_readv(self.pid.0 as i32, &local, 1, &remote, 1, 0) };
        // After its end, the PID may be another process's.
        (read == N as isize && !self.has_ended()).then_some(bytes)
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
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

/// `/proc` dates a process in ticks, on a clock that also counts the time spent suspended.
fn was_born_at(pid: Pid, born: Timestamp) -> Option<bool> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_ascii_whitespace().nth(19)?.parse().ok()?;
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let since_boot = clock_gettime(ClockId::Boottime);
    let since_boot = since_boot.tv_sec as u64 * 1_000_000_000 + since_boot.tv_nsec as u64;
    let suspended = since_boot.saturating_sub(Timestamp::now().0);
    Some(ticks.saturating_mul(tick) <= born.0 + suspended + tick)
}
