//! Attaches the programs that run at tracepoints.

use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use aya::maps::Array;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{ProgramFd, RawTracePoint, RawTracePointRunOptions, TestRun, TracePoint};
use cairn_ebpf::filter::{MAX_PREDICATES, Predicate};
use cairn_ebpf::probe::{Cookie, Role};
use cairn_profile::{Event, Probe};

use super::error::during;
use super::object::{Loaded, Object, loading};
use super::tracefs::Tracefs;
use super::{HookChoice, StartError, perf};

/// A program, and where it runs.
enum Hook {
    /// At a tracepoint, with its raw arguments.
    Raw(&'static str, &'static str),
    /// At these of the `syscalls:sys_*` tracepoints.
    SystemCalls(&'static str, &'static [&'static str]),
}

/// In each list, what ends a thing comes before what begins it, so that none is seen only to begin.
const LIFECYCLE: &[Hook] = &[
    Hook::Raw("exited", "sched_process_exit"),
    Hook::Raw("executed", "sched_process_exec"),
    Hook::Raw("forked", "sched_process_fork"),
];

const CODE_AT_THE_LOCK: &[Hook] = &[
    Hook::Raw("unlocking", "mmap_lock_released"),
    Hook::Raw("locked", "mmap_lock_acquire_returned"),
];

const CODE_AT_SYSTEM_CALLS: &[Hook] = &[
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

const WAITS: &[Hook] = &[Hook::Raw("woken", "sched_wakeup"), Hook::Raw("switched", "sched_switch")];

/// Ends waits, and so comes before [`WAITS`].
const SCHED_EXIT: Hook = Hook::Raw("resumed", "sched_exit_tp");

const CRASHES: &[Hook] = &[Hook::Raw("signalled", "signal_deliver")];

const OOM_KILLS: &[Hook] =
    &[Hook::Raw("victim_marked", "mark_victim"), Hook::Raw("killing", "signal_generate")];

const WAKERS: Hook = Hook::Raw("waking", "sched_waking");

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

/// How the calls that change code are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeHooks {
    MmapLock,
    Syscalls,
}

impl CodeHooks {
    pub(super) fn choose(object: &mut Object, choice: HookChoice) -> Result<Self, StartError> {
        let is_cheap = object.lock.is_some_and(|lock| lock.has_cgroup_path == 0);
        match choice {
            HookChoice::Auto if is_cheap => Ok(prove_lock_hooks(object).unwrap_or_else(|error| {
                tracing::warn!("hooking system calls, which slows each a little: {error}");
                Self::Syscalls
            })),
            HookChoice::Auto | HookChoice::Syscalls => Ok(Self::Syscalls),
            HookChoice::MmapLock => prove_lock_hooks(object),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::MmapLock => "mmap_lock",
            Self::Syscalls => "syscalls",
        }
    }

    fn list(self) -> &'static [Hook] {
        match self {
            Self::MmapLock => CODE_AT_THE_LOCK,
            Self::Syscalls => CODE_AT_SYSTEM_CALLS,
        }
    }
}

/// Has their programs verified, and tries their reading of the tree on the agent's own mappings.
fn prove_lock_hooks(object: &mut Object) -> Result<CodeHooks, StartError> {
    /// The probe has no lock, and another thread may be mapping something.
    const ATTEMPTS: u32 = 20;
    object.lock.ok_or(StartError::NoLockHooks)?;
    for hook in CODE_AT_THE_LOCK {
        if let Hook::Raw(name, _) = hook {
            load_raw(object, name)?;
        }
    }
    let probe = load_raw(object, "probe_tree")?;
    let agrees = (0..ATTEMPTS).any(|attempt| {
        thread::sleep(Duration::from_micros(100) * attempt);
        probe.test_run(RawTracePointRunOptions::new()).is_ok_and(|it| it.return_value == 1)
    });
    agrees.then_some(CodeHooks::MmapLock).ok_or(StartError::NoLockHooks)
}

fn load_raw<'a>(object: &'a mut Object, name: &str) -> Result<&'a mut RawTracePoint, StartError> {
    let program: &mut RawTracePoint = object.program(name)?;
    if program.fd().is_err() {
        program.load().map_err(loading(name))?;
    }
    Ok(program)
}

/// The hooks stay attached until this is dropped, which for those of system calls takes the kernel
/// most of a second.
pub struct Hooks {
    _raw_links: Vec<RawTracePointLink>,
    _links: Vec<OwnedFd>,
    _loaded: Loaded,
}

impl Hooks {
    pub(super) fn for_sampling(
        object: Object,
        code: CodeHooks,
        events: &[Event],
        has_wakers: bool,
    ) -> Result<Self, StartError> {
        let has_waits = events.iter().any(|event| event.wait_frequency().is_some());
        let sched_exit = (has_waits && object.has_sched_exit).then_some(&SCHED_EXIT);
        let of_events = events.iter().flat_map(|event| match event {
            Event::OffCpu { .. } | Event::Wall { .. } => WAITS,
            Event::Mmap => SAMPLED_MAPPINGS,
            Event::Crash => CRASHES,
            Event::Oom => OOM_KILLS,
            _ => &[],
        });
        let mut hooks = HooksBuilder::attach(
            object,
            code.list()
                .iter()
                .chain(sched_exit)
                .chain(of_events)
                .chain(has_wakers.then_some(&WAKERS)),
        )?;
        for (event, index) in events.iter().zip(0..) {
            if let Event::Tracepoint { name, filter, .. } = event {
                let (id, program) = (hooks.tracefs()?.id_of_event(name)?, hooks.load("hit")?);
                filter.iter().try_for_each(|filter| hooks.set_filter(name, filter, index))?;
                hooks.links.push(perf::attach_to_tracepoint(
                    name,
                    id,
                    program.as_fd(),
                    index.into(),
                )?);
            } else if let Event::Probe { probe, .. } = event
                && let Probe::Kernel { symbol } = &**probe
            {
                let cookie = Cookie::new(Role::KernelHit, index, 0).0;
                let program = hooks.object.probe_program()?;
                hooks.links.push(perf::attach_to_kprobe(symbol, program.as_fd(), cookie)?);
            }
        }
        hooks.finish()
    }

    pub(super) fn for_describing(object: Object) -> Result<Self, StartError> {
        HooksBuilder::attach(object, DESCRIBED_MAPPINGS.iter())?.finish()
    }
}

struct HooksBuilder {
    object: Object,
    /// Opened only if it is needed.
    tracefs: Option<Tracefs>,
    raw_links: Vec<RawTracePointLink>,
    links: Vec<OwnedFd>,
}

impl HooksBuilder {
    fn finish(self) -> Result<Hooks, StartError> {
        let loaded = self.object.into_loaded()?;
        Ok(Hooks { _raw_links: self.raw_links, _links: self.links, _loaded: loaded })
    }

    fn set_filter(&mut self, tracepoint: &str, filter: &str, event: u8) -> Result<(), StartError> {
        let first = u32::from(event) * MAX_PREDICATES as u32;
        let predicates = self.tracefs()?.compile_filter(tracepoint, filter, first)?;
        let mut map = self.object.borrowed_map::<Array<_, Predicate>>("PREDICATES")?;
        let set = |(predicate, index)| map.set(index, predicate, 0);
        predicates.into_iter().zip(first..).try_for_each(set).map_err(during("set a filter"))
    }

    fn attach(
        object: Object,
        list: impl Iterator<Item = &'static Hook>,
    ) -> Result<Self, StartError> {
        let mut hooks = Self { object, tracefs: None, raw_links: Vec::new(), links: Vec::new() };
        for hook in LIFECYCLE.iter().chain(list) {
            match *hook {
                Hook::Raw(name, tracepoint) => {
                    let program = load_raw(&mut hooks.object, name)?;
                    let link = program.attach(tracepoint).and_then(|id| program.take_link(id));
                    hooks.raw_links.push(link.map_err(during(format!("attach to {tracepoint}")))?);
                }
                Hook::SystemCalls(name, calls) => hooks.at_calls(name, calls)?,
            }
        }
        Ok(hooks)
    }

    fn tracefs(&mut self) -> Result<&Tracefs, StartError> {
        let tracefs = self.tracefs.take().map_or_else(Tracefs::open, Ok)?;
        Ok(self.tracefs.insert(tracefs))
    }

    /// The cookie of each attachment is its place in `calls`.
    fn at_calls(&mut self, name: &str, calls: &[&str]) -> Result<(), StartError> {
        let program = self.load(name)?;
        for (call, cookie) in calls.iter().zip(0..) {
            let tracepoint = format!("syscalls:sys_{call}");
            match self.tracefs()?.id(&tracepoint)? {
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
