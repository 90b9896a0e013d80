//! A handle on a process, which stays that process's whatever becomes of its PID.

use std::fs;
use std::os::fd::OwnedFd;

use cairn_profile::units::{Address, Pid, Timestamp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

pub struct ProcessHandle {
    pid: Pid,
    pidfd: OwnedFd,
}

impl ProcessHandle {
    /// `None` if it has gone, or another process has its PID by now.
    pub fn open(pid: Pid, born: Timestamp) -> Option<Self> {
        let raw = rustix::process::Pid::from_raw(pid.0 as i32)?;
        let pidfd = pidfd_open(raw, PidfdFlags::empty()).ok()?;
        was_born_at(pid, born)?.then_some(Self { pid, pidfd })
    }

    pub fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        pidfd_send_signal(&self.pidfd, signal)
    }

    /// Fills `bytes` from its memory. It is neither stopped nor signalled. What has been read is
    /// this process's only if it has not ended by then.
    pub fn read(&self, address: Address, bytes: &mut [u8]) -> std::io::Result<()> {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: bytes.len() };
        // SAFETY: the local buffer has that length. The remote address is only the kernel's to follow.
        match unsafe { libc::process_vm_readv(self.pid.0 as i32, &local, 1, &remote, 1, 0) } {
            -1 => Err(std::io::Error::last_os_error()),
            read if read as usize == bytes.len() => Ok(()),
            _ => Err(std::io::ErrorKind::UnexpectedEof.into()),
        }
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
