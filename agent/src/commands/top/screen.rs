//! The terminal: taken over, painted, and given back as it was.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{env, panic};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::crossterm::terminal::{self, Clear, ClearType};
use ratatui::crossterm::{cursor, execute, queue};
use ratatui::layout::Rect;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, kill_current_process_group};

use super::draw::draw;
use super::keys::{self, Key};
use super::transcript::Transcript;
use super::view::View;

/// For a terminal that does not know its size, as a serial line may not.
const USUAL_SIZE: Rect = Rect::new(0, 0, 80, 24);
const LARGEST_SIZE: Rect = Rect::new(0, 0, 1000, 500);

pub struct Keyboard(File);

pub struct Screen {
    keyboard: Keyboard,
    transcript: Transcript,
    /// What the terminal shows, if that is known.
    painted: Option<Buffer>,
}

impl Keyboard {
    /// `None` unless Cairn is in the foreground of a terminal that can show a screen.
    pub fn find() -> Option<Self> {
        if !io::stdout().is_terminal() || env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        let file = match io::stdin().is_terminal() {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open("/dev/tty"),
        };
        let file = file.ok()?;
        // SAFETY: neither call touches memory.
        let (foreground, own) = unsafe { (libc::tcgetpgrp(file.as_raw_fd()), libc::getpgrp()) };
        (foreground < 0 || foreground == own).then_some(Self(file))
    }
}

impl Screen {
    pub fn enter(keyboard: Keyboard, transcript: Transcript) -> io::Result<Self> {
        // A panic aborts, and so drops nothing.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let screen = Self { keyboard, transcript, painted: None };
        take_over().map(|()| screen)
    }

    pub fn keyboard(&self) -> BorrowedFd<'_> {
        self.keyboard.0.as_fd()
    }

    /// What has been typed, or `None` once the terminal has hung up. Does not wait.
    pub fn keys(&mut self) -> io::Result<Option<Vec<Key>>> {
        let mut ready = [PollFd::new(&self.keyboard.0, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut ready, Some(&Timespec::default())))? == 0 {
            return Ok(Some(Vec::new()));
        }
        let mut bytes = [0; 4096];
        match self.keyboard.0.read(&mut bytes) {
            Ok(0) => Ok(None),
            Ok(length) => Ok(Some(keys::parse(&bytes[..length]))),
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Some(Vec::new())),
            Err(error) => Err(error),
        }
    }

    /// Sends only what has changed.
    pub fn show(&mut self, view: &mut View) -> io::Result<()> {
        let area = size();
        let mut next = Buffer::empty(area);
        draw(view, &self.transcript, &mut next);
        if self.painted.as_ref() == Some(&next) {
            return Ok(());
        }
        let mut output = BufWriter::with_capacity(64 << 10, io::stdout());
        let painted = match self.painted.take().filter(|painted| painted.area == area) {
            Some(painted) => painted,
            None => queue!(output, Clear(ClearType::All)).map(|()| Buffer::empty(area))?,
        };
        CrosstermBackend::new(&mut output).draw(painted.diff(&next).into_iter())?;
        self.painted = Some(next);
        output.flush()
    }

    /// Makes the next `show` paint everything.
    pub fn forget(&mut self) {
        self.painted = None;
    }

    /// Does what Ctrl-Z would, and returns when the shell resumes Cairn.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        kill_current_process_group(Signal::TSTP)?;
        self.forget();
        take_over()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
}

/// This fails only where no terminal is left to restore.
fn give_back() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let leave = terminal::LeaveAlternateScreen;
        let _ = execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, leave);
        let _ = terminal::disable_raw_mode();
    }
}

fn size() -> Rect {
    let known = terminal::window_size().ok().map(|size| Rect::new(0, 0, size.columns, size.rows));
    known.filter(|area| !area.is_empty()).unwrap_or(USUAL_SIZE).intersection(LARGEST_SIZE)
}
