//! A process in a sandbox.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use crate::elf::hex;
use crate::pace::{patience, within};
use crate::sandbox::Sandbox;

/// The addresses of a line of `/proc/PID/maps`.
pub fn mapped_range(line: &str) -> Result<Range<u64>> {
    let range = line.split(' ').next().and_then(|word| word.split_once('-'));
    let (start, end) = range.context("no range")?;
    Ok(hex(start)?..hex(end)?)
}

/// Is killed when dropped. Its output goes to files, so it never blocks on the test.
pub struct Process {
    child: Child,
    program: String,
    pid: String,
    stdout: String,
    stderr: String,
    resumed: usize,
    /// The namespace's init cannot end before this process is reaped.
    sandbox: Sandbox,
}

impl Process {
    pub fn start(sandbox: &Sandbox, command: Command) -> Result<Self> {
        Self::start_with(sandbox, command, |_| ())
    }

    /// `redirect` may replace the standard streams.
    pub fn start_with(
        sandbox: &Sandbox,
        mut command: Command,
        redirect: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let (stdout, stderr) = (sandbox.new_path("stdout"), sandbox.new_path("stderr"));
        command.stdin(Stdio::piped()).stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        redirect(&mut command);
        let program = command.get_program().to_string_lossy().into_owned();
        let child = sandbox.enter(command)?;
        let status = fs::read(format!("/proc/{}/status", child.id()))?;
        let status = String::from_utf8_lossy(&status);
        let pids = status.lines().find(|line| line.starts_with("NSpid:"));
        let pid = pids.and_then(|pids| pids.split('\t').next_back());
        Ok(Self {
            pid: pid.context("no NSpid")?.to_owned(),
            child,
            program,
            stdout,
            stderr,
            resumed: 0,
            sandbox: sandbox.clone(),
        })
    }

    /// Its PID in the sandbox.
    pub fn pid(&self) -> &str {
        &self.pid
    }

    /// The ID, in the sandbox, of its thread with this name.
    pub fn thread_id(&self, name: &str) -> Result<String> {
        for thread in fs::read_dir(self.sandbox.outside(&format!("/proc/{}/task", self.pid)))? {
            let thread = thread?;
            if fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it.trim() == name) {
                return Ok(thread.file_name().to_string_lossy().into());
            }
        }
        bail!("{} has no thread {name}", self.program)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// The CPU clock of all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let pid = self.child.id().try_into()?;
        // SAFETY: both calls write only to the locals that they are given.
        let read = unsafe {
            libc::clock_getcpuclockid(pid, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(read, "{} has no CPU clock", self.program);
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }

    /// Has the kernel take back the pages of its mapped files, as it does when memory is short.
    pub fn page_out_files(&self) -> Result<()> {
        let handle = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.child.id()))?;
        for line in maps.lines().filter(|line| line.contains(" /")) {
            let Range { start, end } = mapped_range(line)?;
            let range = libc::iovec { iov_base: start as *mut _, iov_len: (end - start) as usize };
            let (call, advice) = (libc::SYS_process_madvise, libc::MADV_PAGEOUT);
            // SAFETY: the call reads one `iovec`, whose addresses are the other process's.
            let result =
                unsafe { libc::syscall(call, handle.as_raw_fd(), &range, 1_usize, advice, 0) };
            ensure!(result >= 0, "cannot page out {line}: {}", std::io::Error::last_os_error());
        }
        Ok(())
    }

    pub fn stdout(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stdout)?).into())
    }

    pub fn stderr(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stderr)?).into())
    }

    /// Waits until `find` finds something, and fails early if the process ends without it.
    pub fn await_output<T>(&mut self, find: impl Fn(&Self) -> Result<Option<T>>) -> Result<T> {
        let found = within(patience(), || {
            let ended = self.child.try_wait()?.is_some();
            let found = find(self)?;
            ensure!(ended || found.is_some(), "{} is silent", self.program);
            Ok(found)
        });
        let found = found.and_then(|found| found.context("it ended early"));
        found.with_context(|| self.describe())
    }

    /// Waits until the workload is in its next `pause_for_test`.
    pub fn await_pause(&mut self) -> Result<()> {
        self.await_output(|process| {
            let pauses = process.stdout()?.matches("paused\n").count();
            Ok((pauses > process.resumed).then_some(()))
        })
    }

    pub fn resume(&mut self) -> Result<()> {
        self.await_pause()?;
        self.resumed += 1;
        self.send("\n")
    }

    pub fn send(&mut self, input: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("no input pipe")?;
        Ok(stdin.write_all(input.as_bytes())?)
    }

    /// Closes its input and waits for its end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.child.stdin = None;
        // Go builds its tools on first use.
        within(3 * patience(), || self.child.try_wait()?.context("it runs"))
            .with_context(|| self.describe())
    }

    /// Like `wait`, but requires success, and returns the output.
    pub fn finish(&mut self) -> Result<String> {
        let status = self.wait()?;
        ensure!(status.success(), "{status} from {}", self.describe());
        self.stdout()
    }

    fn describe(&self) -> String {
        let stderr = self.stderr().unwrap_or_default();
        format!("{}, which said: {stderr}", self.program)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot end {}: {error}", self.program);
        }
    }
}

/// The last figure that a workload gave to `report` under this name.
pub fn reported(stdout: &str, name: &str) -> Result<u64> {
    let mut lines = stdout.lines().rev();
    let figure = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(figure.with_context(|| format!("no {name} in {stdout:?}"))?.parse()?)
}
