//! Keeps a full stderr from stalling the agent: log lines wait in a queue, and one thread writes them.

use std::io;
use std::mem::MaybeUninit;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{ptr, thread};

use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const MAX_LINES: usize = 1024;
/// How long the last lines may take to be written when Cairn exits.
const LAST_CALL: Duration = Duration::from_millis(500);

static QUEUE: OnceLock<(NonBlocking, Mutex<Option<WorkerGuard>>)> = OnceLock::new();

/// Starts the queue on its first call. A line that finds it full is dropped.
pub fn writer() -> NonBlocking {
    let start = || {
        let queue =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_LINES).thread_name("cairn-log");
        let (writer, guard) = with_signals_blocked(|| queue.finish(io::stderr()));
        (writer, Some(guard).into())
    };
    QUEUE.get_or_init(start).0.clone()
}

pub fn is_started() -> bool {
    QUEUE.get().is_some()
}

pub fn dropped_lines() -> u64 {
    QUEUE.get().map_or(0, |(writer, _)| writer.error_counter().dropped_lines() as u64)
}

/// Waits a moment for the queue to empty, and closes it.
pub fn finish() {
    let Some(guard) = QUEUE.get().and_then(|(_, guard)| guard.lock().take()) else { return };
    // If the queue is stuck, the guard says so on a standard stream, which may be stuck too.
    let (done, flushed) = mpsc::channel::<()>();
    if thread::Builder::new().spawn(move || drop((guard, done))).is_ok() {
        _ = flushed.recv_timeout(LAST_CALL);
    }
}

/// A thread inherits the mask, and so can never take a signal that a command is waiting for.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are valid as zeros, and outlive the calls.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
        let outcome = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        outcome
    }
}
