//! A PID and mount namespace for one test, so that the agent sees only what the test starts.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use crate::process::Process;

/// Whether every agent that the tests start is kept from what Linux 5.15 lacks.
pub fn is_as_linux_5_15() -> bool {
    env::var_os("CAIRN_TEST_LINUX_5_15").is_some()
}

/// Has a folder for the test's files, and no tracefs. Everything in it ends with it.
#[derive(Clone)]
pub struct Sandbox(Arc<Namespaces>);

struct Namespaces {
    /// `unshare`, whose child is the namespace's init and ends when its input does.
    holder: Child,
    folder: TempDir,
    names_given: AtomicU32,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "the end-to-end tests need root; run `cargo xtask test`"
        );
        let mut holder = Command::new("unshare")
            .args(["--pid", "--fork", "--mount-proc", "--kill-child"])
            .args(["env", "--ignore-signal=CHLD", "cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start unshare")?;
        let (input, output) =
            (holder.stdin.as_mut()).zip(holder.stdout.as_mut()).context("no pipes")?;
        input.write_all(b"\n")?;
        output.read_exact(&mut [0]).context("unshare failed")?;

        let sandbox = Self(Arc::new(Namespaces {
            holder,
            folder: TempDir::with_prefix("cairn-test-")?,
            names_given: AtomicU32::new(0),
        }));
        for mount in sandbox.read("/proc/1/mounts")?.lines().rev() {
            if let [_, point, "tracefs" | "debugfs", ..] = Vec::from_iter(mount.split(' '))[..] {
                sandbox.run(&["umount", "--lazy", point])?;
            }
        }
        Ok(sandbox)
    }

    /// A path in the test's folder, which is also where its processes start.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.folder.path().display())
    }

    /// Like `path`, but never the same twice.
    pub fn new_path(&self, name: &str) -> String {
        let number = self.0.names_given.fetch_add(1, Ordering::Relaxed);
        self.path(&format!("{number}-{name}"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.path(name);
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Copies a file into the test's folder, where it may be changed.
    pub fn copy(&self, source: &str, name: &str) -> Result<String> {
        let path = self.path(name);
        self.run(&["install", "-D", source, &path])?;
        Ok(path)
    }

    /// Reads a file as the sandbox's processes see it.
    pub fn read(&self, path: &str) -> Result<String> {
        let bytes = fs::read(self.outside(path)).with_context(|| format!("cannot read {path}"))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// The path by which the test reaches what the sandbox calls `path`.
    pub fn outside(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", self.0.holder.id())
    }

    /// A command for `start`, with none of the user's settings for Cairn.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy().to_uppercase();
            if text.starts_with("CAIRN_") || text.ends_with("_PROXY") || text == "DEBUGINFOD_URLS" {
                command.env_remove(name);
            }
        }
        command.envs(env::var_os("CAIRN_TEST_HOOKS").map(|hooks| ("CAIRN_HOOKS", hooks)));
        command.envs(is_as_linux_5_15().then_some(("CAIRN_AS_LINUX_5_15", "1")));
        command
    }

    pub fn spawn(&self, words: &[&str]) -> Result<Process> {
        Process::start(self, self.command(words))
    }

    /// Runs a command that must succeed, and returns its output.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        self.spawn(words)?.finish()
    }

    /// Starts a child of the test inside the namespaces.
    pub(crate) fn enter(&self, mut command: Command) -> Result<Child> {
        let namespace = |name| File::open(format!("/proc/{}/ns/{name}", self.0.holder.id()));
        let (pids, mounts) = (namespace("pid_for_children")?, namespace("mnt")?);
        let folder = std::ffi::CString::new(self.path(""))?;
        // SAFETY: the closure makes three system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // A shell's background job, as CI may be, ignores Ctrl-C and passes that on.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
                Ok(rustix::process::chdir(folder.as_c_str())?)
            });
        }
        // A thread that has joined a PID namespace can start no threads, so this one is spent.
        thread::spawn(move || {
            move_into_link_name_space(pids.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
            let child = command.spawn();
            child.with_context(|| format!("cannot start {:?}", command.get_program()))
        })
        .join()
        .map_err(|_| anyhow!("the spawning thread panicked"))?
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // This closes init's input first, and the kernel then ends the rest.
        if let Err(error) = self.holder.wait() {
            eprintln!("cannot end the sandbox: {error}");
        }
    }
}
