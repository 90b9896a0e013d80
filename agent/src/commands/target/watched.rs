//! The processes whose end ends the watch: a command that Cairn runs, or those that were given.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{anyhow, bail};
use cairn_profile::units::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, PidfdFlags, Resource, Signal};

use super::signals::{Received, Signals};

#[derive(Default)]
pub struct Watched {
    pidfds: Vec<OwnedFd>,
    child: Option<Child>,
    /// Whether the child has a session of its own, which the terminal's signals do not reach.
    is_apart: bool,
    /// Its PID may then be another process's.
    is_reaped: bool,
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

/// Keeps a command from the terminal. Streams that lead elsewhere stay as they are.
pub fn set_apart(command: &mut Command, output: PipeWriter) -> io::Result<()> {
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    if io::stderr().is_terminal() {
        command.stderr(output.try_clone()?);
    }
    command.stdout(output);
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| Ok(process::setsid().map(drop)?));
    }
    Ok(())
}

/// The status by which a shell says that a signal ended a command.
pub fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128u8.wrapping_add(signal as u8))
}

impl Watched {
    pub fn processes(pids: &[Pid]) -> anyhow::Result<Self> {
        let open = |pid: &Pid| {
            let raw = process::Pid::from_raw(pid.0 as i32).ok_or(Errno::SRCH);
            match raw.and_then(|raw| process::pidfd_open(raw, PidfdFlags::empty())) {
                Ok(pidfd) => Ok(pidfd),
                Err(Errno::SRCH) => bail!("there is no process {pid}; check the ID with `ps`"),
                Err(Errno::INVAL | Errno::NOENT) => bail!(
                    "{pid} is a thread; give it with -t, or give its process's ID, the Tgid in \
                     /proc/{pid}/status"
                ),
                Err(error) => Err(anyhow!(error).context(format!("cannot watch process {pid}"))),
            }
        };
        Ok(Self { pidfds: pids.iter().map(open).collect::<Result<_, _>>()?, ..Self::default() })
    }

    pub fn child(child: Child, is_apart: bool) -> io::Result<Self> {
        let pidfd = process::pidfd_open(process::Pid::from_child(&child), PidfdFlags::empty())?;
        Ok(Self { pidfds: vec![pidfd], child: Some(child), is_apart, is_reaped: false })
    }

    /// Waits for the last process's end or a signal, which is passed on to a command that missed it.
    /// Something to read in `input` cuts the time short.
    pub fn wait(
        &self,
        signals: &Signals,
        input: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<Wake> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut ready = vec![PollFd::new(signals, PollFlags::IN)];
        // Whichever lives longest is waited for in the end.
        let awaited = self.first_living().or(self.pidfds.first());
        ready.extend(awaited.map(|fd| PollFd::new(fd, PollFlags::IN)));
        ready.extend(input.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut ready, timeout.as_ref()))?;
        if awaited.is_some() && self.first_living().is_none() {
            return Ok(Wake::Exited);
        }
        signals
            .next()?
            .map_or(Ok(Wake::TimedOut), |received| self.pass_on(received).map(|()| Wake::Signalled))
    }

    fn first_living(&self) -> Option<&OwnedFd> {
        let ended = |fd| poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&Timespec::default()));
        self.pidfds.iter().find(|fd| ended(*fd) != Ok(1))
    }

    /// Gives the command a signal, unless the terminal has done so.
    pub fn pass_on(&self, Received { signal, typed }: Received) -> io::Result<()> {
        if self.is_apart || !typed { self.signal_command(signal) } else { Ok(()) }
    }

    pub fn signal_command(&self, signal: Signal) -> io::Result<()> {
        if self.is_reaped {
            return Ok(());
        }
        let kill = if self.is_apart { process::kill_process_group } else { process::kill_process };
        Ok(self.child.iter().try_for_each(|child| kill(process::Pid::from_child(child), signal))?)
    }

    pub fn has_running_command(&mut self) -> io::Result<bool> {
        // Waiting for a command that is traced would take one of its stops for its end.
        if self.child.is_some() && self.first_living().is_some() {
            return Ok(true);
        }
        let status = self.child.as_mut().map(Child::try_wait).transpose()?;
        self.is_reaped = matches!(status, Some(Some(_)));
        Ok(matches!(status, Some(None)))
    }

    /// The command's exit status, once it has one. Without a command, success.
    pub fn finish(mut self, signals: &Signals) -> io::Result<ExitCode> {
        while self.has_running_command()? {
            self.wait(signals, None, None)?;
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
