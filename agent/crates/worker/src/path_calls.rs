//! Answers the calls by which a library opens and measures one of the parser's own descriptors.
//!
//! blazesym takes only paths, and a parser may make no call that takes one. So the filter turns
//! these into a signal, whose handler does the same with the descriptor alone, or fails the call.
//! It has no right that the rest of the parser lacks.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::{io, mem, ptr};

const OWN: &str = "/proc/self/fd/";

pub const TRAPPED: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    libc::SYS_openat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
];

pub fn path_of(file: BorrowedFd<'_>) -> PathBuf {
    format!("{OWN}{}", file.as_raw_fd()).into()
}

pub fn install_handler() -> io::Result<()> {
    // SAFETY: all zeros are a valid action, and the handler has the signature for `SA_SIGINFO`.
    let status = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO);
        let mut only: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut only, libc::SIGSYS);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::sigaction(libc::SIGSYS, &action, ptr::null_mut())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

extern "C" fn handle(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the registers of the call, whose pointers its caller vouches for.
    unsafe {
        let machine = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        {
            use libc::{REG_R8, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};
            let [call, arguments @ ..] = [REG_RAX, REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8]
                .map(|register| machine.gregs[register as usize]);
            machine.gregs[REG_RAX as usize] = answer(call, arguments).unwrap_or(REFUSED);
        }
        #[cfg(target_arch = "aarch64")]
        {
            let [call, arguments @ ..] = [8, 0, 1, 2, 3, 4].map(|at| machine.regs[at] as c_long);
            machine.regs[0] = answer(call, arguments).unwrap_or(REFUSED) as u64;
        }
    }
}

const REFUSED: c_long = -libc::EPERM as c_long;

/// # Safety
///
/// The arguments must be valid for the call.
unsafe fn answer(call: c_long, [first, second, third, _, fifth]: [c_long; 5]) -> Option<c_long> {
    // SAFETY: paths end in zero, and each call's output is large enough for its structure.
    unsafe {
        let text = |at: c_long| (at != 0).then(|| CStr::from_ptr(at as *const _).to_str().ok())?;
        let succeeded = |result: c_long| (result >= 0).then_some(result);
        let measure = |into: *mut libc::stat| {
            text(second).filter(|path| path.is_empty())?;
            succeeded(libc::syscall(libc::SYS_fstat, first, into))
        };
        match call {
            libc::SYS_newfstatat => measure(third as *mut _),
            libc::SYS_statx => {
                /// The kernel's `statx`, as far as its size.
                #[repr(C)]
                struct Start {
                    mask: u32,
                    unknown: [u32; 9],
                    size: i64,
                }
                const STATX_SIZE: u32 = 0x200;
                let mut status: libc::stat = mem::zeroed();
                measure(&mut status)?;
                *(fifth as *mut Start) =
                    Start { mask: STATX_SIZE, unknown: [0; 9], size: status.st_size };
                Some(0)
            }
            _ => {
                let path = text(if call == libc::SYS_openat { second } else { first })?;
                succeeded(libc::dup(path.strip_prefix(OWN)?.parse().ok()?).into())
            }
        }
    }
}
