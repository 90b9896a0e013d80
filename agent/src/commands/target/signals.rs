//! Receives the signals that end a recording through a descriptor, with no handler installed.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use libc::{c_int, signalfd_siginfo, sigset_t};
use rustix::io::Errno;
use rustix::process::Signal;

pub struct Signals {
    descriptor: OwnedFd,
    inherited: Inherited,
}

/// The signal state that Cairn was started with, and hands on to the command.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: sigset_t,
    ignored_children: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: Signal,
    /// Whether it is Ctrl-C, which the terminal sends to the whole process group.
    pub typed: bool,
}

impl Signals {
    /// Blocks the signals in this thread, and so in all the threads that it starts later.
    /// `more` are received besides SIGINT, SIGTERM and SIGHUP.
    pub fn block(more: &[Signal]) -> io::Result<Self> {
        let ignored_children = is_ignored(libc::SIGCHLD);
        let mut wanted = MaybeUninit::<sigset_t>::zeroed();
        let mut mask = MaybeUninit::<sigset_t>::zeroed();
        // SAFETY: both sets are valid as zeros and outlive the calls, no handler is installed, and
        // nothing else owns the descriptor that `signalfd` returns.
        unsafe {
            if ignored_children {
                // The kernel would otherwise discard the command's exit status.
                libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            }
            libc::sigaddset(wanted.as_mut_ptr(), libc::SIGINT);
            libc::sigaddset(wanted.as_mut_ptr(), libc::SIGTERM);
            for signal in more {
                libc::sigaddset(wanted.as_mut_ptr(), signal.as_raw());
            }
            if !is_ignored(libc::SIGHUP) {
                libc::sigaddset(wanted.as_mut_ptr(), libc::SIGHUP);
            }
            let raw = libc::signalfd(-1, wanted.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if raw < 0 {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, wanted.as_ptr(), mask.as_mut_ptr());
            Ok(Self {
                descriptor: OwnedFd::from_raw_fd(raw),
                inherited: Inherited { mask: mask.assume_init(), ignored_children },
            })
        }
    }

    pub fn inherited(&self) -> Inherited {
        self.inherited
    }

    /// The next pending signal. Does not wait.
    pub fn next(&self) -> io::Result<Option<Received>> {
        let mut bytes = [0; size_of::<signalfd_siginfo>()];
        match rustix::io::read(&self.descriptor, &mut bytes) {
            Err(Errno::AGAIN) => return Ok(None),
            outcome => outcome?,
        };
        // SAFETY: the buffer has the structure's size, and the structure holds only integers.
        let info: signalfd_siginfo = unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) };
        let signal = Signal::from_named_raw(info.ssi_signo as c_int);
        Ok(signal.map(|signal| Received {
            signal,
            typed: signal == Signal::INT && info.ssi_code == libc::SI_KERNEL,
        }))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Inherited {
    /// Safe to call between fork and exec.
    pub fn restore(&self) {
        // SAFETY: the mask came from the kernel, and `SIG_IGN` is not a handler.
        unsafe {
            if self.ignored_children {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only writes the old one, which is valid as zeros too.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
