use std::error::Error;
use std::io;
use std::path::PathBuf;

use cairn_profile::units::Pid;

use crate::capabilities;

pub const NEWER_KERNEL: &str = if cfg!(target_arch = "aarch64") {
    "use Linux 5.18 or later, built with BTF and system call tracepoints"
} else {
    "use Linux 5.10 or later, built with BTF and system call tracepoints"
};

/// The kernels on which nothing is missing.
pub const FULL_KERNEL: &str = "Linux 5.15 from 5.15.167 on, or 6.1";

/// Why profiling cannot start, in one sentence that says what to do.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot profile without {0}; {remedy}", remedy = capabilities::how_to_get(.0))]
    Capabilities(String),
    #[error("cannot {action}: permission denied; {remedy}")]
    Denied { action: String, remedy: &'static str },
    #[error("this kernel lacks {0}; {NEWER_KERNEL}")]
    Lacking(String),
    #[error("{0} needs {FULL_KERNEL}; this kernel allows only the event cpu")]
    Reduced(String),
    #[error(
        "the kernel is in lockdown=confidentiality, which forbids BPF to read kernel memory; \
         boot with lockdown=integrity"
    )]
    Lockdown,
    #[error("cannot follow mappings at this kernel's mmap_lock; set hooks to auto or syscalls")]
    NoLockHooks,
    #[error(
        "Linux {0} can freeze when BPF reads a process's memory; upgrade to 6.1.36, 6.3.10 or later, \
         or pass --allow-unsafe-kernel if this kernel has the fix"
    )]
    UnsafeKernel(String),
    #[error(
        "/proc does not show this PID namespace; mount one that does, as `unshare --mount-proc` would"
    )]
    ForeignProc,
    #[error(
        "cannot sample at {asked} Hz: kernel.perf_event_max_sample_rate is {most}; choose a lower frequency"
    )]
    Frequency { asked: u32, most: u32 },
    #[error("this machine lacks {name}; {others}")]
    NoEvent { name: String, others: String },
    #[error("cannot profile the cgroup {}: {cause}; give a directory of the cgroup v2 hierarchy", path.display())]
    Cgroup { path: PathBuf, cause: String },
    #[error(
        "there is no process {0}; give the PID of a running one, as this PID namespace shows it"
    )]
    NoProcess(Pid),
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
}

/// Turns the failure of a step into its sentence.
pub fn during<E: Error + 'static>(action: impl Into<String>) -> impl FnOnce(E) -> StartError {
    move |error| {
        let action = action.into();
        // A verifier's log is many lines, and only a developer can use it.
        tracing::debug!("cannot {action}: {error:?}");
        let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
            .last()
            .unwrap_or(&error);
        match root.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
            Some(libc::EPERM) => StartError::Denied {
                action,
                remedy: "run as root, outside a user namespace and any seccomp profile that forbids it",
            },
            Some(libc::ENOMEM | libc::E2BIG) => StartError::Failed {
                action,
                cause: format!(
                    "{root}; lower the configuration's limits or raise the memory limit"
                ),
            },
            _ => StartError::Failed { action, cause: root.to_string() },
        }
    }
}
