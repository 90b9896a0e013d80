//! The process whose end ends the watch: a command that Cairn runs, or one given by its ID.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, PidfdFlags, Resource};

use super::signals::{Received, Signals};
use crate::units::Pid;

#[derive(Default)]
pub struct Watched {
    pidfd: Option<OwnedFd>,
    child: Option<Child>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Exited,
    Signalled,
    TimedOut,
}

/// A command that will start with the signals and resource limits that Cairn has at this moment.
pub fn prepare(program: &OsStr, arguments: &[OsString], signals: &Signals) -> Command {
    let inherited = signals.inherited();
    let limits = [Resource::Nofile, Resource::Memlock].map(|r| (r, process::getrlimit(r)));
    let mut command = Command::new(program);
    command.args(arguments);
    // SAFETY: the closure makes only system calls: it neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || {
            inherited.restore();
            for (resource, limit) in limits {
                process::setrlimit(resource, limit)?;
            }
            Ok(())
        });
    }
    command
}

/// The status by which a shell says that a signal ended a command.
pub fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128u8.wrapping_add(signal as u8))
}

impl Watched {
    pub fn process(pid: Pid) -> anyhow::Result<Self> {
        let raw = process::Pid::from_raw(pid.0 as i32).ok_or(Errno::SRCH);
        match raw.and_then(|raw| process::pidfd_open(raw, PidfdFlags::empty())) {
            Ok(pidfd) => Ok(Self { pidfd: Some(pidfd), child: None }),
            Err(Errno::SRCH) => bail!("there is no process {pid}; check the ID with `ps`"),
            Err(Errno::INVAL | Errno::NOENT) => {
                bail!("{pid} is a thread; give its process's ID, the Tgid in /proc/{pid}/status")
            }
            Err(error) => Err(anyhow!(error).context(format!("cannot watch process {pid}"))),
        }
    }

    pub fn child(child: Child) -> io::Result<Self> {
        let pidfd = process::pidfd_open(process::Pid::from_child(&child), PidfdFlags::empty())?;
        Ok(Self { pidfd: Some(pidfd), child: Some(child) })
    }

    /// Waits for the process's end or a signal, which is passed on to a command that missed it.
    pub fn wait(&self, signals: &Signals, timeout: Option<Duration>) -> io::Result<Wake> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut ready = vec![PollFd::new(signals, PollFlags::IN)];
        ready.extend(self.pidfd.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut ready, timeout.as_ref()))?;
        if ready.get(1).is_some_and(|fd| !fd.revents().is_empty()) {
            return Ok(Wake::Exited);
        }
        let Some(Received { signal, typed }) = signals.next()? else {
            return Ok(Wake::TimedOut);
        };
        if let Some(child) = self.child.as_ref().filter(|_| !typed) {
            process::kill_process(process::Pid::from_child(child), signal)?;
        }
        Ok(Wake::Signalled)
    }

    pub fn terminate(&mut self) -> io::Result<()> {
        if self.has_running_command()?
            && let Some(child) = &self.child
        {
            process::kill_process(process::Pid::from_child(child), process::Signal::TERM)?;
        }
        Ok(())
    }

    pub fn has_running_command(&mut self) -> io::Result<bool> {
        let status = self.child.as_mut().map(Child::try_wait).transpose()?;
        Ok(matches!(status, Some(None)))
    }

    /// The command's exit status, once it has one. Without a command, success.
    pub fn finish(mut self, signals: &Signals) -> io::Result<ExitCode> {
        while self.has_running_command()? {
            self.wait(signals, None)?;
        }
        let Some(mut child) = self.child else {
            return Ok(ExitCode::SUCCESS);
        };
        let status = child.wait()?;
        Ok(match status.code() {
            Some(code) => ExitCode::from(code as u8),
            None => killed_by(status.signal().unwrap_or(0)),
        })
    }
}
