//! Checks that come before anything is loaded, so that each fault gets its own sentence.

use std::fs;
use std::path::Path;

use cairn_profile::{Counter, Event, Rate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::error::during;
use super::machine::sysctl;
use super::object::Object;
use super::perf::has_counter;
use super::tracefs::Tracefs;
use super::{CodeHooks, Features, HookChoice, Limits, Scope, StartError};

pub fn check(events: &[Event], allow_unsafe_kernel: bool) -> Result<(), StartError> {
    check_capabilities()?;
    check_proc()?;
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

pub fn check_version() -> Result<(), StartError> {
    let uname = rustix::system::uname();
    match real_version(&uname.release().to_string_lossy(), &uname.version().to_string_lossy()) {
        Some(version @ [major, minor, patch]) if can_freeze(version) => {
            Err(StartError::UnsafeKernel(format!("{major}.{minor}.{patch}")))
        }
        _ => Ok(()),
    }
}

pub fn check_btf() -> Result<(), StartError> {
    super::btf::with_types(super::offsets::read).map(drop)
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

/// Debian's release says `6.1.0-18-amd64`, and its version string `... Debian 6.1.76-1 ...`.
fn real_version(release: &str, version: &str) -> Option<[u32; 3]> {
    let text = version.split_once("Debian ").map_or(release, |(_, rest)| rest);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

/// On these kernels, hardened usercopy takes a lock that the interrupted code may hold.
fn can_freeze(version: [u32; 3]) -> bool {
    ([5, 19, 0]..[6, 1, 36]).contains(&version) || ([6, 2, 0]..[6, 3, 10]).contains(&version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_exactly_the_kernels_that_can_freeze() {
        for (release, version, refused) in [
            ("5.18.19", "#1 SMP", false),
            ("5.19.0-46-generic", "#47-Ubuntu SMP", true),
            ("6.1.35", "#1 SMP", true),
            ("6.1.36", "#1 SMP", false),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", true),
            ("6.1.0-18-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)", false),
            ("6.2.16", "#1 SMP", true),
            ("6.3.9-arch1-1", "#1 SMP", true),
            ("6.3.10", "#1 SMP", false),
            ("6.4", "#1 SMP", false),
        ] {
            assert_eq!(can_freeze(real_version(release, version).unwrap()), refused, "{release}");
        }
    }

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
