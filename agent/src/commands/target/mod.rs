//! What a command in a terminal watches, from its start to the exit status that follows from it.

mod find;
mod hold;
mod signals;
mod watched;

use std::cell::Cell;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, PipeWriter};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Context;
use cairn_profile::units::{Pid, Tid};
use rustix::process::Signal;

use crate::console::{has_room, say};
use crate::profiler::Profiler;
use crate::profiler::kernel::Scope;
use hold::Extent;
use signals::Signals;
pub use watched::Wake;
use watched::Watched;

/// After a signal, an output that takes nothing for this long is given up.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    All,
    Processes(Vec<Pid>),
    /// The processes that have this name when Cairn starts.
    Named(String),
    Threads(Vec<Tid>),
    Cgroup(PathBuf),
    /// A program and its arguments.
    Command(OsString, Vec<OsString>),
}

/// Ends with its target, or on a signal.
pub struct Watch {
    pub scope: Scope,
    signals: Signals,
    watched: Watched,
    /// Until it is launched.
    command: Option<Command>,
    is_apart: bool,
    was_signalled: Cell<bool>,
}

impl Watch {
    /// Must run on the main thread, before any other thread exists.
    pub fn prepare(target: &Target) -> anyhow::Result<Self> {
        Self::new(target, &[])
    }

    /// Like [`Self::prepare`], for when Cairn has the terminal to itself. A command cannot reach
    /// it, and writes to the pipe that `output` makes. SIGQUIT ends the watch too.
    pub fn prepare_apart(
        target: &Target,
        output: impl FnOnce() -> io::Result<PipeWriter>,
    ) -> anyhow::Result<Self> {
        let mut watch = Self { is_apart: true, ..Self::new(target, &[Signal::QUIT])? };
        if let Some(command) = &mut watch.command {
            let apart = output().and_then(|pipe| watched::set_apart(command, pipe));
            apart.context("cannot make a pipe for the command's output")?;
        }
        Ok(watch)
    }

    fn new(target: &Target, more_signals: &[Signal]) -> anyhow::Result<Self> {
        let signals = Signals::block(more_signals).context("cannot listen for signals")?;
        let mut command = None;
        let scope = match target {
            Target::All => Scope::All,
            Target::Cgroup(path) => Scope::Cgroup(path.clone()),
            Target::Processes(pids) => Scope::Processes(pids.clone()),
            Target::Named(name) => Scope::Processes(find::named(name)?),
            Target::Threads(tids) => Scope::Threads(find::owners(tids)?, tids.clone()),
            Target::Command(program, arguments) => {
                command = Some(watched::prepare(program, arguments, &signals));
                Scope::Launched
            }
        };
        let watched = Watched::processes(scope.roots())?;
        Ok(Self { scope, signals, watched, command, is_apart: false, was_signalled: false.into() })
    }

    /// Has the command write to Cairn's standard error, since the standard output is taken.
    pub fn divert_output(&mut self) {
        self.command.iter_mut().for_each(|command| _ = command.stdout(io::stderr()));
    }

    /// Has the command wait, as it starts, until the profiler is ready for its probes and its crash.
    pub fn hold_for(&mut self, profiler: &Profiler, children_too: bool) -> io::Result<()> {
        let Some((command, probes)) = self.command.as_mut().zip(profiler.probes.clone()) else {
            return Ok(());
        };
        let extent = if children_too { Extent::Tree } else { Extent::FirstProgram };
        hold::hold(command, extent, move |pid| probes.examine(pid))
    }

    /// Starts the command, if there is one. If it does not start, gives the status with which a
    /// shell would say so.
    pub fn launch(&mut self) -> io::Result<Option<ExitCode>> {
        let Some(mut command) = self.command.take() else {
            return Ok(None);
        };
        if let Some(received) = self.signals.next()? {
            return Ok(Some(watched::killed_by(received.signal.as_raw())));
        }
        let error = match command.spawn() {
            Ok(child) => {
                self.watched = Watched::child(child, self.is_apart)?;
                return Ok(None);
            }
            Err(error) => error,
        };
        let (status, advice) = match error.kind() {
            io::ErrorKind::NotFound => (127, "check its name and PATH"),
            _ => (126, "check that it is an executable program"),
        };
        let program = command.get_program().display();
        say(format!("cairn: cannot run {program}: {error}; {advice}"));
        Ok(Some(ExitCode::from(status)))
    }

    pub fn wait(&self, timeout: Duration) -> io::Result<Wake> {
        let wake = self.watched.wait(&self.signals, None, Some(timeout))?;
        self.was_signalled.set(self.was_signalled.get() || wake == Wake::Signalled);
        Ok(wake)
    }

    /// Pauses for an output that has accepted nothing since `since`. Fails if that has lasted too
    /// long and a signal has told Cairn to stop.
    pub fn await_output(&self, since: Instant) -> io::Result<()> {
        while let Some(received) = self.signals.next()? {
            self.was_signalled.set(true);
            self.watched.pass_on(received)?;
        }
        if self.was_signalled.get() && since.elapsed() > OUTPUT_PATIENCE {
            return Err(io::Error::other("nothing reads it"));
        }
        std::thread::sleep(Duration::from_millis(5));
        Ok(())
    }

    /// Like [`say`], but gives up as [`Self::await_output`] does.
    pub fn say(&self, text: impl Display) {
        let since = Instant::now();
        while !has_room(io::stderr()) {
            if self.await_output(since).is_err() {
                return;
            }
        }
        say(text);
    }

    /// Like [`Self::wait`], but times out early if there is something to read in `input`.
    pub fn wait_beside(&self, input: BorrowedFd<'_>, timeout: Duration) -> io::Result<Wake> {
        self.watched.wait(&self.signals, Some(input), Some(timeout))
    }

    /// Asks the command to end, if there is one.
    pub fn terminate(&self) -> io::Result<()> {
        self.watched.signal_command(Signal::TERM)
    }

    /// Ends the command, whose output nobody reads any more.
    pub fn abandon(self) -> io::Result<ExitCode> {
        self.terminate()?;
        self.watched.finish(&self.signals).map(|_| ExitCode::SUCCESS)
    }

    /// The command's exit status, once it has one. Without a command, success.
    pub fn finish(mut self) -> io::Result<ExitCode> {
        if self.watched.has_running_command()? {
            self.say("cairn: waiting for the command to end");
        }
        self.watched.finish(&self.signals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_the_original_signal_mask_and_gives_its_status() {
        let status = |words: &[&str]| {
            let target =
                Target::Command(words[0].into(), words[1..].iter().map(Into::into).collect());
            let mut watch = Watch::prepare(&target).unwrap();
            watch.launch().unwrap().unwrap_or_else(|| watch.finish().unwrap())
        };
        let unblocked = ["grep", "-Eq", r"^SigBlk:\s0+$", "/proc/self/status"];
        assert_eq!(status(&unblocked), ExitCode::SUCCESS);
        assert_eq!(status(&["sh", "-c", "exit 3"]), ExitCode::from(3));
        assert_eq!(status(&["/no/such/program"]), ExitCode::from(127));
        assert_eq!(status(&["/"]), ExitCode::from(126));
        assert_eq!(status(&["sh", "-c", "kill -KILL $$"]), ExitCode::from(137));
    }
}
