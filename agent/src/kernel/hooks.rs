//! Attaches the programs that run at tracepoints.

use std::os::fd::{AsFd, OwnedFd};

use aya::Btf;
use aya::programs::{BtfTracePoint, ProgramFd, TracePoint};

use super::error::during;
use super::object::{Object, loading};
use super::tracefs::Tracefs;
use super::{StartError, perf};
use crate::profile::Event;

/// A program, and where it runs.
enum Hook {
    /// At a tracepoint whose arguments BTF describes.
    Typed(&'static str, &'static str),
    /// At these of the `syscalls:sys_*` tracepoints.
    SystemCalls(&'static str, &'static [&'static str]),
}

/// In each list, what ends a thing comes before what begins it, so that none is seen only to begin.
const LIFECYCLE: &[Hook] = &[
    Hook::Typed("exited", "sched_process_exit"),
    Hook::Typed("executed", "sched_process_exec"),
    Hook::Typed("forked", "sched_process_fork"),
];

const CODE: &[Hook] = &[
    Hook::SystemCalls(
        "leave_call",
        &["exit_mmap", "exit_munmap", "exit_mprotect", "exit_pkey_mprotect", "exit_mremap"],
    ),
    Hook::SystemCalls("enter_mmap", &["enter_mmap"]),
    Hook::SystemCalls("enter_munmap", &["enter_munmap"]),
    Hook::SystemCalls("enter_mprotect", &["enter_mprotect", "enter_pkey_mprotect"]),
    Hook::SystemCalls("enter_mremap", &["enter_mremap"]),
    Hook::SystemCalls("enter_fork", &["enter_fork", "enter_clone", "enter_clone3"]),
];

const WAITS: &[Hook] =
    &[Hook::Typed("woken", "sched_wakeup"), Hook::Typed("switched", "sched_switch")];

// The calls of these two are in the order of `SystemCall`.

const SAMPLED_MAPPINGS: &[Hook] = &[
    Hook::SystemCalls("leave_mapping", &["exit_mmap", "exit_munmap", "exit_mremap", "exit_brk"]),
    Hook::SystemCalls(
        "sample_mapping",
        &["enter_mmap", "enter_munmap", "enter_mremap", "enter_brk"],
    ),
];

const DESCRIBED_MAPPINGS: &[Hook] = &[
    Hook::SystemCalls(
        "leave_mapping",
        &[
            "exit_mmap",
            "exit_munmap",
            "exit_mremap",
            "exit_brk",
            "exit_mprotect",
            "exit_pkey_mprotect",
        ],
    ),
    Hook::SystemCalls(
        "describe_mapping",
        &[
            "enter_mmap",
            "enter_munmap",
            "enter_mremap",
            "enter_brk",
            "enter_mprotect",
            "enter_pkey_mprotect",
        ],
    ),
];

/// A kernel may be built without these calls, and then has no tracepoints for them.
const OPTIONAL: [&str; 3] = ["pkey_mprotect", "clone3", "fork"];

/// The hooks stay attached until this is dropped, which takes the kernel most of a second.
pub struct Hooks {
    object: Object,
    links: Vec<OwnedFd>,
}

impl Hooks {
    /// With no events, they describe mapping calls.
    pub(super) fn attach(object: Object, events: &[Event]) -> Result<Self, StartError> {
        let btf = Btf::from_sys_fs().map_err(during("read the kernel's BTF"))?;
        let tracefs = Tracefs::open()?;
        let mut attached = Self { object, links: Vec::new() };
        let of_events = events.iter().flat_map(|event| match event {
            Event::OffCpu { .. } => WAITS,
            Event::Mmap => SAMPLED_MAPPINGS,
            _ => &[],
        });
        let calls = if events.is_empty() { DESCRIBED_MAPPINGS } else { CODE };
        for hook in LIFECYCLE.iter().chain(calls).chain(of_events) {
            match *hook {
                Hook::Typed(name, tracepoint) => {
                    let program: &mut BtfTracePoint = attached.object.program(name)?;
                    program.load(tracepoint, &btf).map_err(loading(name))?;
                    program.attach().map_err(during(format!("attach to {tracepoint}")))?;
                }
                Hook::SystemCalls(name, calls) => attached.at_calls(&tracefs, name, calls)?,
            }
        }
        for (event, index) in events.iter().zip(0..) {
            if let Event::Tracepoint { name, .. } = event {
                let (id, program) = (tracefs.id_of_event(name)?, attached.load("hit")?);
                attached.links.push(perf::attach_to_tracepoint(name, id, program.as_fd(), index)?);
            }
        }
        Ok(attached)
    }

    /// The cookie of each attachment is its place in `calls`.
    fn at_calls(
        &mut self,
        tracefs: &Tracefs,
        name: &str,
        calls: &[&str],
    ) -> Result<(), StartError> {
        let program = self.load(name)?;
        for (call, cookie) in calls.iter().zip(0..) {
            let tracepoint = format!("syscalls:sys_{call}");
            match tracefs.id(&tracepoint)? {
                Some(id) => self.links.push(perf::attach_to_tracepoint(
                    &tracepoint,
                    id,
                    program.as_fd(),
                    cookie,
                )?),
                None if OPTIONAL.iter().any(|optional| call.ends_with(optional)) => {}
                None => return Err(StartError::Lacking(format!("the tracepoint {tracepoint}"))),
            }
        }
        Ok(())
    }

    fn load(&mut self, name: &str) -> Result<ProgramFd, StartError> {
        let program: &mut TracePoint = self.object.program(name)?;
        if program.fd().is_err() {
            program.load().map_err(loading(name))?;
        }
        program.fd().map_err(loading(name))?.try_clone().map_err(loading(name))
    }
}
