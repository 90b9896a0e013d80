//! A pseudo-terminal, for what Cairn shows only to people.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::{io, ptr};

use anyhow::{Result, ensure};

use crate::pace::eventually;
use crate::process::Process;
use crate::sandbox::Sandbox;

pub struct Terminal {
    master: File,
    shown: Vec<u8>,
}

impl Terminal {
    /// Starts a command in the foreground of a new terminal.
    pub fn start(sandbox: &Sandbox, words: &[&str]) -> Result<(Self, Process)> {
        let (mut master, mut slave) = (-1, -1);
        let size = libc::winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: openpty takes null for the name and the settings, and on success it returns two
        // descriptors that nothing else owns.
        let (master, slave) = unsafe {
            let result =
                libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), &size);
            ensure!(result == 0, io::Error::last_os_error());
            (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&master, true)?;

        let mut command = sandbox.command(words);
        command.env("TERM", "xterm");
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                match libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            });
        }
        let (stdin, stdout) = (slave.try_clone()?, slave.try_clone()?);
        let process = Process::start_with(sandbox, command, |command| {
            command.stdin(stdin).stdout(stdout).stderr(slave);
        })?;
        let shown = Vec::new();
        Ok((Self { master, shown }, process))
    }

    /// Waits until all that was ever shown, control sequences included, satisfies `wanted`.
    pub fn await_text(&mut self, wanted: impl Fn(&str) -> bool) -> Result<String> {
        eventually(|| {
            let mut buffer = [0; 4096];
            // An error says that there is nothing more, for now or for ever.
            while let Ok(length @ 1..) = self.master.read(&mut buffer) {
                self.shown.extend(&buffer[..length]);
            }
            let text = String::from_utf8_lossy(&self.shown);
            ensure!(wanted(&text), "the terminal shows {text:?}");
            Ok(text.into_owned())
        })
    }

    pub fn press_ctrl_c(&mut self) -> Result<()> {
        Ok(self.master.write_all(b"\x03")?)
    }
}
