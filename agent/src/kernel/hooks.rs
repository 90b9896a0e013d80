//! Attaches the programs that watch mapping calls and the life of processes.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use aya::Btf;
use aya::programs::{BtfTracePoint, TracePoint};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::error::during;
use super::object::{Object, loading};
use super::{StartError, perf};

const LIFECYCLE: [(&str, &str); 3] = [
    ("exited", "sched_process_exit"),
    ("executed", "sched_process_exec"),
    ("forked", "sched_process_fork"),
];

/// Exits come first, so that no call is seen to begin and not to end.
const SYSTEM_CALLS: [(&str, &[&str]); 6] = [
    (
        "leave_call",
        &["exit_mmap", "exit_munmap", "exit_mprotect", "exit_pkey_mprotect", "exit_mremap"],
    ),
    ("enter_mmap", &["enter_mmap"]),
    ("enter_munmap", &["enter_munmap"]),
    ("enter_mprotect", &["enter_mprotect", "enter_pkey_mprotect"]),
    ("enter_mremap", &["enter_mremap"]),
    ("enter_fork", &["enter_fork", "enter_clone", "enter_clone3"]),
];

/// A kernel may be built without these calls, and then has no tracepoints for them.
const OPTIONAL: [&str; 3] = ["pkey_mprotect", "clone3", "fork"];

/// The hooks stay attached until this is dropped, which takes the kernel most of a second.
pub struct Hooks {
    _object: Object,
    _events: Vec<OwnedFd>,
}

impl Hooks {
    pub(super) fn attach(mut object: Object) -> Result<Self, StartError> {
        let btf = Btf::from_sys_fs().map_err(during("read the kernel's BTF"))?;
        for (name, tracepoint) in LIFECYCLE {
            let program: &mut BtfTracePoint = object.program(name)?;
            program.load(tracepoint, &btf).map_err(loading(name))?;
            program.attach().map_err(during(format!("attach to {tracepoint}")))?;
        }

        let tracefs = Tracefs::open()?;
        let mut events = Vec::new();
        for (name, tracepoints) in SYSTEM_CALLS {
            let program: &mut TracePoint = object.program(name)?;
            program.load().map_err(loading(name))?;
            let program = program.fd().map_err(loading(name))?;
            for tracepoint in tracepoints {
                match tracefs.system_call_id(tracepoint) {
                    Ok(id) => events.push(perf::attach_to_tracepoint(id, program.as_fd())?),
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        return Err(during("read tracefs")(error));
                    }
                    Err(_) if OPTIONAL.iter().any(|call| tracepoint.ends_with(call)) => {}
                    Err(_) => {
                        return Err(StartError::Lacking(format!(
                            "the tracepoint syscalls:sys_{tracepoint}"
                        )));
                    }
                }
            }
        }
        Ok(Self { _object: object, _events: events })
    }
}

/// The `events` directory of tracefs.
struct Tracefs(OwnedFd);

impl Tracefs {
    /// Where tracefs is not mounted, this makes a mount that is attached to no directory, so no
    /// process can see it.
    fn open() -> Result<Self, StartError> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let detached = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let root = fsmount(
                &context,
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )?;
            rustix::fs::openat(root, "events", flags, Mode::empty())
        };
        match rustix::fs::open("/sys/kernel/tracing/events", flags, Mode::empty())
            .or_else(|_| detached())
        {
            Ok(events) => Ok(Self(events)),
            Err(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS) => Err(StartError::Denied {
                action: "open tracefs".to_owned(),
                remedy: "mount it at /sys/kernel/tracing or grant CAP_SYS_ADMIN",
            }),
            Err(error) => Err(StartError::Lacking(format!("tracefs ({error})"))),
        }
    }

    fn system_call_id(&self, name: &str) -> io::Result<u64> {
        let path = format!("syscalls/sys_{name}/id");
        let file = rustix::fs::openat(&self.0, path, OFlags::CLOEXEC, Mode::empty())?;
        let mut text = String::new();
        std::fs::File::from(file).read_to_string(&mut text)?;
        text.trim().parse().map_err(io::Error::other)
    }
}
