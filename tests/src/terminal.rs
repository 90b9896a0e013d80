//! A pseudo-terminal, for what Cairn shows only to people.

use std::fs::File;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::{io, ptr};

use anyhow::{Result, ensure};

use crate::pace::eventually;
use crate::process::Process;
use crate::sandbox::Sandbox;

const ROWS: u16 = 40;
const COLUMNS: u16 = 120;

pub struct Terminal {
    master: File,
    shown: Vec<u8>,
    emulator: vt100::Parser,
}

impl Terminal {
    /// Starts a command in the foreground of a new terminal.
    pub fn start(sandbox: &Sandbox, words: &[&str]) -> Result<(Self, Process)> {
        let (mut master, mut slave) = (-1, -1);
        let size = window(ROWS, COLUMNS);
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
        let emulator = vt100::Parser::new(ROWS.try_into()?, COLUMNS.try_into()?, 0);
        Ok((Self { master, shown: Vec::new(), emulator }, process))
    }

    /// Waits until all that was ever shown, control sequences included, satisfies `wanted`.
    pub fn await_text(&mut self, wanted: impl Fn(&str) -> bool) -> Result<String> {
        eventually(|| {
            self.receive();
            let text = String::from_utf8_lossy(&self.shown);
            ensure!(wanted(&text), "the terminal shows {text:?}");
            Ok(text.into_owned())
        })
    }

    /// Waits until the text that a person would see satisfies `wanted`.
    pub fn await_screen(&mut self, wanted: impl Fn(&str) -> bool) -> Result<String> {
        eventually(|| {
            self.receive();
            let screen = self.emulator.screen();
            let text = Vec::from_iter(screen.rows(0, screen.size().1.get())).join("\n");
            ensure!(wanted(&text), "the screen shows:\n{text}");
            Ok(text)
        })
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.master.write_all(keys.as_bytes())?)
    }

    pub fn press_ctrl_c(&mut self) -> Result<()> {
        self.press("\x03")
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> Result<()> {
        self.receive();
        self.emulator.screen_mut().set_size(rows.try_into()?, columns.try_into()?);
        // SAFETY: the request reads one `winsize`.
        let result = unsafe {
            libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &window(rows, columns))
        };
        ensure!(result == 0, io::Error::last_os_error());
        Ok(())
    }

    /// Whether it is as a shell expects it: on the main screen, with a cursor, echo and Ctrl-C.
    pub fn is_ordinary(&mut self) -> Result<bool> {
        self.receive();
        let mut settings = MaybeUninit::<libc::termios>::zeroed();
        // SAFETY: the call writes one `termios`, which is valid as zeros too.
        let settings = unsafe {
            let result = libc::tcgetattr(self.master.as_raw_fd(), settings.as_mut_ptr());
            ensure!(result == 0, io::Error::last_os_error());
            settings.assume_init()
        };
        let (screen, cooked) = (self.emulator.screen(), libc::ECHO | libc::ICANON | libc::ISIG);
        Ok(settings.c_lflag & cooked == cooked
            && !screen.alternate_screen()
            && !screen.hide_cursor())
    }

    fn receive(&mut self) {
        let mut buffer = [0; 4096];
        // An error says that there is nothing more, for now or for ever.
        while let Ok(length @ 1..) = self.master.read(&mut buffer) {
            self.shown.extend(&buffer[..length]);
            self.emulator.process(&buffer[..length]);
        }
    }
}

fn window(rows: u16, columns: u16) -> libc::winsize {
    libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
