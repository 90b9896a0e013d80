//! The kernel's features, counters and cgroups. Nothing is attached, and nothing is sampled.

use std::fs;

use bytesize::ByteSize;
use cairn_profile::{Counter, Event};

use super::finding::Finding;
use super::privileges;
use crate::config::{Config, Mode};
use crate::output::discovery;
use crate::profiler::kernel::{
    CodeHooks, FULL_KERNEL, MISSING_WHEN_REDUCED, NEWER_KERNEL, Scope, StartError, preflight,
};

const SEE_THE_LOG: &str = "check again with --log-level debug for the kernel's own words";
const UNPRIVILEGED: &str = "needs CAP_BPF and CAP_PERFMON";

pub fn examine(config: &Config) -> Vec<Finding> {
    let is_privileged = preflight::check_capabilities().is_ok();
    let btf = preflight::check_btf();
    let (has_btf, is_reduced) = (btf.is_ok(), matches!(btf, Ok(true)));
    let btf = btf.map(|_| "has the types and helpers that Cairn uses");

    let mut findings = vec![version(config), Finding::of("btf", btf, NEWER_KERNEL), namespaces()];
    findings.extend(is_reduced.then(|| {
        Finding::warning("features", MISSING_WHEN_REDUCED, &format!("for those, use {FULL_KERNEL}"))
    }));
    findings.extend(privileges::examine());
    let seccomp = preflight::check_seccomp().map(|()| "parsers can filter their system calls");
    findings.push(Finding::of("seccomp", seccomp, NEWER_KERNEL));
    if let outcome @ Err(_) = preflight::allow_locked_memory() {
        findings.push(Finding::of("memlock", outcome.map(|()| ""), SEE_THE_LOG));
    }
    let lockdown = preflight::check_lockdown();
    let obstacle = match lockdown {
        Err(_) => Some("needs a kernel without that lockdown"),
        _ if !is_privileged => Some(UNPRIVILEGED),
        _ => (!has_btf).then_some("needs the check btf to pass"),
    };
    let may_load = is_privileged && lockdown.is_ok();
    findings.push(match lockdown {
        Ok(()) if !is_privileged => Finding::skipped("lockdown", UNPRIVILEGED),
        _ => Finding::of("lockdown", lockdown.map(|()| "BPF may read kernel memory"), SEE_THE_LOG),
    });
    findings.extend(may_load.then(|| fallbacks(config)).flatten());
    let programs = obstacle.is_none().then(|| programs(config));
    let hooks = programs.as_ref().and_then(|outcome| outcome.as_ref().ok().copied());
    findings.push(tracepoints(config, hooks, is_privileged));
    findings.push(match programs {
        None => Finding::skipped("bpf", obstacle.unwrap_or_default()),
        Some(outcome) => {
            let accepted = outcome.map(|_| "the kernel accepts the maps and the sampler");
            Finding::of("bpf", accepted, SEE_THE_LOG)
        }
    });
    findings.extend(hooks.map(|hooks| {
        let cost = match hooks {
            CodeHooks::MmapLock => "only what locks an address space",
            CodeHooks::Syscalls => "every system call a little",
        };
        Finding::ok("hooks", format!("{}, which slows {cost}", hooks.name()))
    }));
    findings.push(memory(config));
    findings.push(if is_privileged {
        counters()
    } else {
        Finding::skipped("counters", UNPRIVILEGED)
    });
    findings.extend(config.events().iter().map(|event| self::event(event, is_privileged)));
    findings.push(cgroups(config));
    findings.extend(config.cgroup.as_deref().map(|path| {
        let outcome = preflight::check_cgroup(path).map(|()| path.display());
        Finding::of("cgroup", outcome, "give a directory of the cgroup v2 hierarchy")
    }));
    findings
}

fn version(config: &Config) -> Finding {
    let release = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    match preflight::check_version() {
        Err(_) if config.allow_unsafe_kernel => Finding::warning(
            "kernel",
            format!(
                "{release} can freeze when BPF reads a process's memory, unless it has the fix"
            ),
            "upgrade to 6.1.36, 6.3.10 or later",
        ),
        outcome => Finding::of("kernel", outcome.map(|()| release), NEWER_KERNEL),
    }
}

fn namespaces() -> Finding {
    // A kernel without time namespaces has no such file.
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
    if monotonic.is_some_and(|offset| offset.split_whitespace().any(|number| number != "0")) {
        let detail = "a time namespace shifts the monotonic clock";
        return Finding::failed("namespaces", detail, "run Cairn in the initial time namespace");
    }
    const INITIAL: &str = "pid:[4026531836]";
    let scope = match fs::read_link("/proc/self/ns/pid") {
        Ok(link) if link.as_os_str() == INITIAL => "every process on the node is in view",
        _ => "only the processes of this PID namespace are in view",
    };
    Finding::of("namespaces", preflight::check_proc().map(|()| scope), "mount /proc")
}

fn fallbacks(config: &Config) -> Option<Finding> {
    let settings = config.profiler(Mode::Daemon, Scope::All, config.events());
    let outcome = preflight::check_fallback(&settings.limits)?;
    let outcome =
        outcome.map(|()| "the programs for older kernels find the mappings that /proc shows");
    Some(Finding::of("fallbacks", outcome, SEE_THE_LOG))
}

fn programs(config: &Config) -> Result<CodeHooks, StartError> {
    let settings = config.profiler(Mode::Daemon, Scope::All, config.events());
    preflight::check_programs(&settings.events, &settings.limits, settings.hooks)
}

fn tracepoints(config: &Config, hooks: Option<CodeHooks>, is_privileged: bool) -> Finding {
    let are_needed = hooks != Some(CodeHooks::MmapLock) || config.events().contains(&Event::Mmap);
    match preflight::check_tracepoints() {
        Err(_) if !are_needed => Finding::skipped("tracepoints", "these settings need no tracefs"),
        Err(StartError::Denied { .. }) if !is_privileged => {
            Finding::skipped("tracepoints", UNPRIVILEGED)
        }
        outcome => Finding::of(
            "tracepoints",
            outcome.map(|()| "tracefs has those of system calls"),
            "run as root, or mount tracefs at /sys/kernel/tracing",
        ),
    }
}

fn memory(config: &Config) -> Finding {
    let budget = config.budget(Mode::Daemon);
    match budget.mismatch() {
        None => Finding::ok("memory", format!("the budget is {}", ByteSize(budget.bytes()))),
        Some(mismatch) => Finding::warning("memory", mismatch.detail, mismatch.remedy),
    }
}

fn counters() -> Finding {
    let listed = preflight::counters().map(|counters| {
        let names = Vec::from_iter(counters.iter().map(Counter::to_string)).join(", ");
        match counters.contains(&Counter::Cycles) {
            true => names,
            false => format!("{names}; none in hardware"),
        }
    });
    Finding::of("counters", listed, "use a kernel with perf events")
}

fn event(event: &Event, is_privileged: bool) -> Finding {
    let name = format!("event {}", event.name());
    match preflight::check_event(event) {
        Err(StartError::NoEvent { name: missing, others }) => Finding::failed(
            &name,
            format!("this machine lacks {missing}"),
            &format!("choose another: {others}"),
        ),
        Err(StartError::Denied { .. } | StartError::Failed { .. }) if !is_privileged => {
            Finding::skipped(&name, UNPRIVILEGED)
        }
        outcome => Finding::of(&name, outcome.map(|()| "available"), SEE_THE_LOG),
    }
}

fn cgroups(config: &Config) -> Finding {
    let root = config.cgroup_root.display();
    match discovery::layout(&config.cgroup_root) {
        Some(layout) => Finding::ok("cgroups", format!("{layout} under {root}")),
        None => Finding::warning(
            "cgroups",
            format!("{root} holds no cgroups, so processes go by their executables"),
            "mount the host's cgroups, and set cgroup_root to that place",
        ),
    }
}
