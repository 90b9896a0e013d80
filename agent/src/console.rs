//! Writes to the standard streams, which their readers may have closed.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Writes a line to stderr in one piece. A closed stderr is no reason to give up a profile.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Writes to stdout. Breaks if its reader has gone, which is no error.
pub fn print(text: impl AsRef<[u8]>) -> io::Result<ControlFlow<()>> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        outcome => outcome.map(ControlFlow::Continue),
    }
}

/// Whether a short write would return at once, if only with an error.
pub fn has_room(stream: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
}
