//! Holds back the log and a command's output while the screen is in use.

use std::collections::VecDeque;
use std::io::{self, PipeWriter, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cairn_profile::text::printable;
use parking_lot::Mutex;

use crate::console::say;

const MAX_BYTES: usize = 64 << 10;
/// A command's descendants may keep its output open for ever.
const DRAIN_WAIT: Duration = Duration::from_millis(200);

/// Passes what is written on to stderr, unless it is held.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_held: bool,
    tail: VecDeque<u8>,
    left_out: u64,
    readers: Vec<JoinHandle<()>>,
}

/// Prints what was held when it is dropped.
pub struct Held(Transcript);

impl Transcript {
    pub fn hold(&self) -> Held {
        self.0.lock().is_held = true;
        Held(self.clone())
    }

    /// A stream for a command to write to.
    pub fn pipe(&self) -> io::Result<PipeWriter> {
        let (mut reader, writer) = io::pipe()?;
        let mut transcript = self.clone();
        let copy = move || {
            if let Err(error) = io::copy(&mut reader, &mut transcript) {
                tracing::warn!("cannot read the command's output: {error}");
            }
        };
        let thread = thread::Builder::new().name("cairn-output".to_owned()).spawn(copy)?;
        self.0.lock().readers.push(thread);
        Ok(writer)
    }

    /// Waits briefly for the last output of a command that has ended.
    pub fn drain(&self) {
        let start = Instant::now();
        while start.elapsed() < DRAIN_WAIT
            && !self.0.lock().readers.iter().all(JoinHandle::is_finished)
        {
            thread::sleep(DRAIN_WAIT / 50);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().tail.is_empty()
    }

    /// What is held, safe to show.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().lines()
    }
}

impl State {
    fn lines(&mut self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        // Of a line that was redrawn, as a progress bar is, the last state counts.
        let lines = text.lines().map(|line| line.rsplit('\r').find(|part| !part.is_empty()));
        lines
            .map(|line| printable(&line.unwrap_or_default().replace('\t', "    ")).into())
            .collect()
    }
}

impl Write for Transcript {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.0.lock();
        if state.is_held {
            state.tail.extend(bytes);
            let excess = state.tail.len().saturating_sub(MAX_BYTES);
            state.tail.drain(..excess);
            state.left_out += excess as u64;
        } else {
            drop(state);
            // A closed stderr is no reason to stop reading a command.
            let _ = io::stderr().write_all(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        if state.left_out > 0 {
            let size = bytesize::ByteSize(state.left_out);
            say(format!("cairn: left out {size} of earlier output; redirect it to keep it all"));
        }
        state.lines().into_iter().for_each(say);
        state.tail.clear();
        state.is_held = false;
    }
}
