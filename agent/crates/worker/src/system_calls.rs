//! The seccomp filter of a parser.
//!
//! A parser may use its memory, the files that it is sent and its socket to the agent. No call that
//! it may make takes a path, makes a socket or starts a process, so it has no way to the network.

use std::collections::BTreeMap;
use std::error::Error;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::path_calls;

type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;
type Failure = Box<dyn Error + Send + Sync>;

/// The calls that are allowed with any arguments.
const ALLOWED: &[libc::c_long] = &[
    // Descriptors that it has. Unlike `fstat`, the newer `statx` and `newfstatat` also take paths.
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_fstat,
    libc::SYS_lseek,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_write,
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // The seeds of hash tables, and locks.
    libc::SYS_clock_gettime,
    libc::SYS_futex,
    libc::SYS_getrandom,
    // Exiting, aborting, and going on after a stop.
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    // `uretprobe`. From Linux 6.11 on, a function with a return probe makes this call as it returns.
    #[cfg(target_arch = "x86_64")]
    335,
];

/// Every other call then fails with `EPERM`. It does not kill the parser, because C libraries try
/// calls that they can do without, and those differ by version.
pub fn restrict() -> Result<(), Failure> {
    let mut rules = any_arguments(ALLOWED);
    let without = |argument, bits: libc::c_int| (argument, SeccompCmpOp::MaskedEq(bits as u64), 0);
    let equal = |argument, value: libc::c_int| (argument, SeccompCmpOp::Eq, value as u64);
    let no_code = || without(2, libc::PROT_EXEC);
    let to_itself = || rule([equal(0, std::process::id() as libc::c_int)]);
    // The limit on its memory would not count anonymous mappings that are shared or are stacks, nor
    // those that were filled and then made read-only.
    let of_file = rule([no_code(), without(3, libc::MAP_ANONYMOUS)])?;
    let private = rule([no_code(), without(3, libc::MAP_SHARED | libc::MAP_GROWSDOWN)])?;
    rules.extend([
        (libc::SYS_mmap, vec![of_file, private]),
        (libc::SYS_mprotect, vec![rule([equal(2, libc::PROT_READ | libc::PROT_WRITE)])?]),
        (libc::SYS_tgkill, vec![to_itself()?]),
        (libc::SYS_tkill, vec![to_itself()?]),
        // A debug build checks each descriptor before it closes it.
        (libc::SYS_fcntl, vec![rule([equal(1, libc::F_GETFD)])?]),
    ]);
    path_calls::install_handler()?;
    // Of two filters' answers to a call, the trap counts.
    apply(any_arguments(path_calls::TRAPPED), SeccompAction::Trap, SeccompAction::Allow)?;
    apply(rules, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32))
}

fn any_arguments(calls: &[libc::c_long]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn apply(rules: Rules, listed: SeccompAction, others: SeccompAction) -> Result<(), Failure> {
    let filter = SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Holds if each of some arguments, by its index, passes its test against a value.
fn rule<const N: usize>(tests: [(u8, SeccompCmpOp, u64); N]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, test, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)
    };
    SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;
    use std::ptr::null;
    use std::time::{Duration, Instant};

    use libc::{
        AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AT_FDCWD, SOCK_DGRAM, SOCK_STREAM, syscall,
    };
    use rustix::process::{Pid, WaitOptions, waitpid};

    use crate::channel::Channel;
    use crate::protocol::{Interpreter, Key, Ready, Request, Summary};
    use crate::{FunctionAround, Role};

    /// Makes each call, and says how it ended. Without the filter, any user may make them all.
    fn try_forbidden_calls() -> String {
        let (file, program) = (c"/etc/passwd".as_ptr(), c"/bin/true".as_ptr());
        let (arguments, environment) = ([program, null()], [null::<u8>()]);
        let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
        let mut zeros = [0_u64; 64];
        let zeros = zeros.as_mut_ptr();
        let (code, private) = (libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let mut report = String::new();
        let mut note = |name: &str, result: i64| {
            let error = io::Error::last_os_error().raw_os_error().filter(|_| result < 0);
            report += &format!("{name}: {error:?}\n");
        };
        // SAFETY: the strings and lists end in zero, and `zeros` is larger than any call's structure.
        unsafe {
            for family in [AF_INET, AF_INET6, AF_NETLINK, AF_UNIX] {
                note("socket", syscall(libc::SYS_socket, family, SOCK_DGRAM, 0));
            }
            note("openat", syscall(libc::SYS_openat, AT_FDCWD, file, libc::O_RDONLY));
            note("openat2", syscall(libc::SYS_openat2, AT_FDCWD, file, zeros, 24_usize));
            note("fopen", if libc::fopen(file, c"r".as_ptr()).is_null() { -1 } else { 0 });
            note("io_uring", syscall(libc::SYS_io_uring_setup, 1, zeros));
            note("statx", syscall(libc::SYS_statx, AT_FDCWD, file, 0, 0, zeros));
            note("socketpair", syscall(libc::SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, zeros));
            note("memfd_create", syscall(libc::SYS_memfd_create, file, 0));
            note("mmap of code", libc::mmap(std::ptr::null_mut(), 1, code, private, -1, 0) as i64);
            for uncounted in [libc::MAP_SHARED | libc::MAP_ANONYMOUS, private | libc::MAP_GROWSDOWN]
            {
                let address =
                    libc::mmap(std::ptr::null_mut(), 1, libc::PROT_WRITE, uncounted, -1, 0);
                note("mmap beyond the limit", address as i64);
            }
            let page = libc::mmap(std::ptr::null_mut(), 1, libc::PROT_WRITE, private, -1, 0);
            for protection in [libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE | code] {
                note("mprotect", libc::mprotect(page, 1, protection).into());
            }
            note("fork", libc::fork().into());
            note("execve", syscall(libc::SYS_execve, program, arguments, environment));
            note(
                "execveat",
                syscall(libc::SYS_execveat, AT_FDCWD, program, arguments, environment, 0),
            );
        }
        report
    }

    /// Runs inside a request, where a file that had taken the parser over would run.
    fn detect(_: &[u8], _: FunctionAround<'_>) -> Option<Interpreter> {
        let layout = Err(try_forbidden_calls());
        Some(Interpreter {
            runtime: 0,
            loops: Vec::new(),
            has_trampolines: false,
            jit_frame: None,
            layout,
        })
    }

    #[test]
    fn a_parser_can_open_no_socket_and_no_file_and_start_no_program() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        // SAFETY: the child takes no lock but the allocator's, which `fork` resets, and never returns.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::dup2(theirs.as_raw_fd(), 0);
                let _ = crate::serve(Role::Parser { memory_bytes: 1 << 40 }, detect);
                libc::_exit(0);
            }
            Pid::from_raw(child).unwrap()
        };
        drop(theirs);
        let parser = Channel::from(OwnedFd::from(ours));
        let deadline = Some(Instant::now() + Duration::from_secs(30));
        parser.receive::<Ready>(deadline).unwrap().unwrap();
        parser.send(&Request::Open(Key(0)), &[File::open("/bin/true").unwrap().as_fd()]).unwrap();
        let summary: Option<Summary> = parser.receive(deadline).unwrap();
        drop(parser);
        waitpid(Some(child), WaitOptions::empty()).unwrap();

        let report = summary.unwrap().interpreter.unwrap().layout.unwrap_err();
        let refused = format!(": {:?}", Some(libc::EPERM));
        assert_eq!(report.lines().filter(|line| line.ends_with(&refused)).count(), 19, "{report}");
    }
}
