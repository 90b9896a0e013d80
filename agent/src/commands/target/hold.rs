//! Holds a launched command still while its probes go in, so that they miss no call.
//!
//! This uses ptrace, since nothing else stops a process unseen by its parent and lets it go on if
//! Cairn is killed. Only each process's main thread is traced. It is stopped after a fork, after an exec, and
//! after each library that the dynamic linker maps before the program starts.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{mem, ptr, thread};

use cairn_profile::units::Pid;

/// A program that never says that it is loaded is taken to be after so many system calls.
const MAX_LOADER_CALLS: u32 = 2000;

const PTRACE_GET_SYSCALL_INFO: u32 = 0x420e;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Until the command's own program is loaded.
    FirstProgram,
    /// For as long as it runs, and its descendants too. They can tell: a signal that they ignore
    /// still interrupts their calls, and nothing else can trace them.
    Tree,
}

/// The start of the kernel's `ptrace_syscall_info`.
#[repr(C)]
#[derive(Default)]
struct SystemCall {
    /// 1 at its entry.
    phase: u8,
    place: [u64; 2],
    number: u64,
    arguments: [u64; 6],
}

/// A process in which the dynamic linker is at work.
struct Loading {
    calls_left: u32,
    has_new_code: bool,
}

/// `prepare` is called for a process that stands still, and returns false once it is not needed.
pub fn hold(
    command: &mut Command,
    extent: Extent,
    prepare: impl Fn(Pid) -> bool + Send + 'static,
) -> io::Result<()> {
    let (mut ours, childs) = UnixStream::pair()?;
    let descriptor = ours.as_raw_fd();
    // SAFETY: the closure makes only system calls: it neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || {
            // So that the read ends if Cairn does.
            libc::close(descriptor);
            (&childs).write_all(&std::process::id().to_ne_bytes())?;
            (&childs).read(&mut [0]).map(drop)
        });
    }
    let run = move || {
        let mut root = [0; 4];
        ours.read_exact(&mut root)?;
        let root = i32::from_ne_bytes(root);
        let forks = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;
        let options = if extent == Extent::Tree { options | forks } else { options };
        let seized = request(libc::PTRACE_SEIZE, root, options).inspect_err(|error| {
            tracing::warn!("cannot hold the command, so its first calls may be missed: {error}");
        });
        drop(ours);
        // The thread's end lets go of all that it traces.
        seized.and_then(|()| Tracer { root, extent, prepare, loading: HashMap::new() }.run())
    };
    thread::Builder::new().name("cairn-hold".to_owned()).spawn(run).map(drop)
}

struct Tracer<F> {
    root: i32,
    extent: Extent,
    prepare: F,
    loading: HashMap<i32, Loading>,
}

impl<F: Fn(Pid) -> bool> Tracer<F> {
    fn run(mut self) -> io::Result<()> {
        loop {
            // A stop that is only looked at keeps its signal, should Cairn be killed meanwhile.
            let (pid, code, status) = wait(libc::P_ALL, 0, libc::WSTOPPED | libc::WNOWAIT)?;
            if code == libc::CLD_TRAPPED {
                if !self.resume(pid, status & 0xff, status >> 8) {
                    return Ok(());
                }
            } else if pid == self.root {
                return Ok(());
            } else {
                // This passes its exit on to its parent.
                wait(libc::P_PID, pid, 0)?;
                self.loading.remove(&pid);
            }
        }
    }

    /// Returns whether to go on tracing.
    fn resume(&mut self, pid: i32, signal: i32, event: i32) -> bool {
        let needs_probes = match (event, signal) {
            (libc::PTRACE_EVENT_EXEC, _) => {
                self.loading
                    .insert(pid, Loading { calls_left: MAX_LOADER_CALLS, has_new_code: false });
                true
            }
            // The first stop of a new process.
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => true,
            // Job control has stopped it, and it stays stopped.
            (libc::PTRACE_EVENT_STOP, _) => {
                let _ = request(libc::PTRACE_LISTEN, pid, 0);
                return true;
            }
            (_, SYSCALL_STOP) => self.has_mapped_code(pid),
            _ => false,
        };
        let is_wanted = !needs_probes || (self.prepare)(Pid(pid as u32));
        let is_loading = self.loading.contains_key(&pid);
        let passed_on = if event == 0 && signal != SYSCALL_STOP { signal } else { 0 };
        // This fails only if the process has been killed.
        let _ = request(
            if is_loading { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT },
            pid,
            passed_on,
        );
        is_wanted && (self.extent == Extent::Tree || is_loading || signal != SYSCALL_STOP)
    }

    /// At a stop in a system call. A C library tells the kernel of its main thread once all is mapped.
    fn has_mapped_code(&mut self, pid: i32) -> bool {
        let Some(loading) = self.loading.get_mut(&pid) else { return false };
        let mut call = SystemCall::default();
        // SAFETY: the kernel writes at most that many bytes, and any are valid for the type.
        unsafe {
            libc::ptrace(PTRACE_GET_SYSCALL_INFO as _, pid, size_of_val(&call), &raw mut call)
        };
        if call.phase != 1 {
            return mem::take(&mut loading.has_new_code);
        }
        let is_executable = call.arguments[2] & libc::PROT_EXEC as u64 != 0;
        loading.has_new_code = call.number == libc::SYS_mmap as u64 && is_executable;
        loading.calls_left -= 1;
        if loading.calls_left == 0 || call.number == libc::SYS_set_tid_address as u64 {
            self.loading.remove(&pid);
        }
        false
    }
}

fn request(request: libc::c_uint, pid: i32, data: i32) -> io::Result<()> {
    // SAFETY: these requests take a number, and no address.
    match unsafe { libc::ptrace(request, pid, ptr::null_mut::<u8>(), data as usize) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The process, the code and the status of a change in one that this thread traces.
fn wait(kind: libc::idtype_t, pid: i32, flags: i32) -> io::Result<(i32, i32, i32)> {
    let flags = flags | libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
    loop {
        // SAFETY: all zeros are a valid `siginfo_t`, and the kernel fills in that of a child.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            if libc::waitid(kind, pid as u32, &mut info, flags) == 0 {
                return Ok((info.si_pid(), info.si_code, info.si_status()));
            }
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
