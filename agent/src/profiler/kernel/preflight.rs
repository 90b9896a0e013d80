//! Checks that come before anything is loaded, so that each fault gets its own sentence.

use std::path::Path;
use std::{fs, io};

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use cairn_profile::{Counter, Event, Rate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::error::during;
use super::fallback::Fallback;
use super::machine::sysctl;
use super::object::Object;
use super::offsets;
use super::perf::has_counter;
use super::setups::Layouts;
use super::tracefs::Tracefs;
use super::uprobes::Uprobes;
use super::version::Version;
use super::{CodeHooks, Features, HookChoice, Limits, Scope, StartError, btf};

pub fn check(events: &[Event], allow_unsafe_kernel: bool) -> Result<(), StartError> {
    check_capabilities()?;
    check_proc()?;
    check_seccomp()?;
    allow_locked_memory()?;
    check_lockdown()?;
    if !allow_unsafe_kernel {
        check_version()?;
    }
    events.iter().try_for_each(check_event)
}

pub fn check_capabilities() -> Result<(), StartError> {
    let held =
        rustix::thread::capabilities(None).map_err(during("read the capabilities"))?.effective;
    missing_capabilities(held).map_or(Ok(()), |missing| Err(StartError::Capabilities(missing)))
}

pub fn check_proc() -> Result<(), StartError> {
    let own_pid = std::process::id().to_string();
    let is_own = fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own_pid.as_str());
    is_own.then_some(()).ok_or(StartError::ForeignProc)
}

/// A parser does not start without its filter, and then no frame would have a name.
pub fn check_seccomp() -> Result<(), StartError> {
    let (question, action) = (libc::SECCOMP_GET_ACTION_AVAIL, libc::SECCOMP_RET_TRAP);
    // SAFETY: the call only reads the action.
    if unsafe { libc::syscall(libc::SYS_seccomp, question, 0, &raw const action) } == 0 {
        return Ok(());
    }
    Err(match io::Error::last_os_error().kind() {
        io::ErrorKind::PermissionDenied => StartError::Denied {
            action: "give the parsers their seccomp filter".to_owned(),
            remedy: "allow the system call seccomp in Cairn's own seccomp profile",
        },
        _ => StartError::Lacking("seccomp filters".to_owned()),
    })
}

/// A container seldom has the file that shows the mode, so this also asks the verifier. Lockdown
/// takes away the helper that reads kernel memory, and leaves the one that reads user memory.
pub fn check_lockdown() -> Result<(), StartError> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let allows = |helper| is_helper_supported(ProgramType::TracePoint, helper).ok();
    let is_locked = modes.contains("[confidentiality]")
        || (allows(BpfHelper::BPF_FUNC_probe_read_kernel) == Some(false)
            && allows(BpfHelper::BPF_FUNC_probe_read_user) == Some(true));
    if is_locked { Err(StartError::Lockdown) } else { Ok(()) }
}

pub fn check_version() -> Result<(), StartError> {
    match Version::running() {
        Some(version) if version.can_freeze() => Err(StartError::UnsafeKernel(version.to_string())),
        _ => Ok(()),
    }
}

/// Returns whether Cairn would use the reduced programs.
pub fn check_btf() -> Result<bool, StartError> {
    btf::with_types(|types| {
        let fallback = Fallback::choose(types)?;
        offsets::read(types).map(|_| fallback.is_some_and(|it| it.is_reduced()))
    })
}

/// Before Linux 5.11, all of a user's BPF programs and maps count against this limit, even those with
/// which features are probed.
pub fn allow_locked_memory() -> Result<(), StartError> {
    if Version::running().is_none_or(|version| version >= Version([5, 11, 0])) {
        return Ok(());
    }
    setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None }).map_err(|_| {
        StartError::Denied {
            action: "lock memory for the BPF maps".to_owned(),
            remedy: "before Linux 5.11, grant CAP_SYS_RESOURCE or set `ulimit -l unlimited`",
        }
    })
}

/// Tries how the programs for older kernels find mappings. `None` if Cairn would not use them here.
pub fn check_fallback(limits: &Limits) -> Option<Result<(), StartError>> {
    let layouts = btf::with_types(|types| Layouts::read(types, &Scope::All, &[], limits));
    let layouts = layouts.ok().filter(|it| it.fallback.is_some())?;
    Some(
        Object::load_with(layouts, &Scope::All, &[], limits, Features::without_context(0))
            .map(drop),
    )
}

/// A kernel has the tracepoints of all its system calls, or of none.
pub fn check_tracepoints() -> Result<(), StartError> {
    const ONE: &str = "syscalls:sys_enter_mmap";
    let id = Tracefs::open()?.id(ONE)?;
    id.map(drop).ok_or_else(|| StartError::Lacking(format!("the tracepoint {ONE}")))
}

/// Makes the maps, has the sampler verified and chooses the hooks. Attaches nothing, and leaves
/// nothing.
pub fn check_programs(
    events: &[Event],
    limits: &Limits,
    hooks: HookChoice,
) -> Result<CodeHooks, StartError> {
    let mut object =
        Object::load(&Scope::All, events, limits, Features::without_context(u64::MAX))?;
    object.sampler()?;
    if events.iter().any(Event::probes_processes) {
        Uprobes::load(&mut object)?;
    }
    CodeHooks::choose(&mut object, hooks)
}

pub fn check_cgroup(path: &Path) -> Result<(), StartError> {
    super::cgroup::open(path).map(drop)
}

pub fn check_event(event: &Event) -> Result<(), StartError> {
    if let Event::Cpu { frequency }
    | Event::Wall { frequency }
    | Event::Counter { rate: Rate::Frequency(frequency), .. } = *event
        && let Some(most) = sysctl("perf_event_max_sample_rate").filter(|&most| frequency > most)
    {
        return Err(StartError::Frequency { asked: frequency, most });
    }
    match event {
        Event::Tracepoint { name, filter, .. } => {
            let tracefs = Tracefs::open()?;
            tracefs.id_of_event(name)?;
            filter.iter().try_for_each(|it| tracefs.compile_filter(name, it, 0).map(drop))
        }
        _ if event.probes_processes() => super::perf::check_probes("uprobe").map(drop),
        Event::Probe { .. } => super::perf::check_probes("kprobe").map(drop),
        &Event::Counter { counter, .. } if !has_counter(counter)? => {
            let others = Vec::from_iter(counters()?.iter().map(Counter::to_string)).join(", ");
            let others = format!(
                "it has cpu, off-cpu, wall, mmap, heap, crash, oom, {others} and tracepoints"
            );
            Err(StartError::NoEvent { name: format!("the counter {counter}"), others })
        }
        _ => Ok(()),
    }
}

/// The named counters that this machine has.
pub fn counters() -> Result<Vec<Counter>, StartError> {
    let probe = |(counter, _)| has_counter(counter).map(|has| has.then_some(counter)).transpose();
    Counter::NAMED.into_iter().filter_map(probe).collect()
}

/// Each CPU takes two descriptors and each open file one, which the usual soft limit cannot hold.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

fn missing_capabilities(held: CapabilitySet) -> Option<String> {
    let missing: Vec<_> = [
        (CapabilitySet::BPF | CapabilitySet::SYS_ADMIN, "CAP_BPF"),
        (CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN, "CAP_PERFMON"),
    ]
    .into_iter()
    .filter_map(|(any_of, name)| (!held.intersects(any_of)).then_some(name))
    .collect();
    (!missing.is_empty()).then(|| missing.join(" and "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_capabilities_that_are_missing() {
        assert_eq!(
            missing_capabilities(CapabilitySet::empty()).unwrap(),
            "CAP_BPF and CAP_PERFMON"
        );
        assert_eq!(missing_capabilities(CapabilitySet::BPF).unwrap(), "CAP_PERFMON");
        assert_eq!(missing_capabilities(CapabilitySet::SYS_ADMIN), None);
    }
}
