//! Names from symbol tables and from the kernel.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::elf::{Elf, hex};
use cairn_tests::profile::Sample;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

#[test]
fn cpp_is_demangled() -> Result<()> {
    let program = Workload::new("mangled.cpp").build()?;
    let profile = Sandbox::new()?.record(&[&program, "200"])?.profile;
    profile.ensure_share("demangled", 90, |sample| {
        sample.folded().contains("main;geometry::Solver<double>::solve")
    })
}

#[test]
fn rust_is_demangled_in_both_schemes() -> Result<()> {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let program = Workload::new("sorter.rs").flags(flags).build()?;
        let profile = Sandbox::new()?.record(&[&program, "200"])?.profile;
        profile.ensure_share("demangled, with no hash", 50, |sample| {
            sample.has("sorter::ledger::Ledger::fill")
                || sample.has("<sorter::ledger::Ledger>::fill")
        })?;
    }
    Ok(())
}

#[test]
fn kernel_frames_are_named_and_lie_below_the_users() -> Result<()> {
    let frames = Workload::new("frames.c").build()?;
    let profile = Sandbox::new()?.record(&[&frames, "system-call", "300"])?.profile;
    profile.ensure_share("in vfs_read", 50, |sample| {
        sample.passes(&["main", "through_system_call", cairn_tests::SYSTEM_CALL_ENTRY, "vfs_read"])
    })?;
    let kallsyms = std::fs::read_to_string("/proc/kallsyms")?;
    let known: BTreeSet<_> =
        kallsyms.lines().filter_map(|line| line.split_whitespace().nth(2)).collect();
    // Cairn's own BPF programs are sampled too, and have left the list with it.
    for frame in profile
        .frames()
        .filter(|frame| frame.is_kernel() && frame.is_named() && frame.path() != "[bpf]")
    {
        ensure!(known.contains(frame.function.as_str()), "{frame:?}");
    }
    Ok(())
}

#[test]
fn the_vdso_is_named() -> Result<()> {
    let frames = Workload::new("frames.c").build()?;
    let profile = Sandbox::new()?.record(&[&frames, "vdso", "500"])?.profile;
    profile.ensure_share("named in the vDSO", 0, |sample| {
        let mut frames = sample.frames.iter();
        frames.any(|frame| frame.path() == "[vdso]" && frame.function.ends_with("time"))
    })
}

fn in_bpf_program(sample: &Sample, colour: &str) -> bool {
    let mut names = sample.frames.iter().map(|frame| &frame.function);
    names.any(|name| name.ends_with(&format!("{colour}_program")))
}

#[test]
fn bpf_programs_loaded_later_are_named_and_never_by_a_stale_name() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let program = Workload::new("bpf.c").build()?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let mut workload = sandbox.spawn(&[&program, "4", "200"])?;
    workload.await_pause()?;
    daemon.profile(1)?;
    daemon.stop()?;
    let profile = receiver.service("bpf")?;
    profile.ensure_no_wrong_name()?;
    profile.ensure_share("in the red programs' time", 10, |sample| sample.has("call_red"))?;
    // Only the last program, a blue one, is sure to be loaded still when it is named.
    let last = profile.only(|sample| sample.has("call_blue"));
    last.ensure_share("named", 50, |sample| in_bpf_program(sample, "blue"))
}

#[test]
fn a_stripped_file_is_named_from_dynsym_and_never_by_a_neighbour() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let full = actor("green").flags(&["-rdynamic"]).build()?;
    let stripped = sandbox.copy(&full, "green")?;
    sandbox.run(&["strip", &stripped])?;
    let profile = sandbox.record(&[&stripped, "spin", "400"])?.profile;
    // The static green_work lies just after the exported green_idle0_entry.
    profile.ensure_no_wrong_name()?;

    let symbols = sandbox.run(&["nm", &full])?;
    let work = symbols.lines().find_map(|line| line.strip_suffix(" t green_work"));
    let (work, elf) = (hex(work.unwrap_or_default())?, Elf::read(&full)?);
    let is_work = |name: &str| {
        let offset = name.strip_prefix("green+").and_then(|offset| hex(offset).ok());
        offset.and_then(|offset| elf.address_of(offset)) == Some(work)
    };
    profile.ensure_share("in one box, at the function's start", 90, |sample| {
        let names = Vec::from_iter(sample.user_frames().map(|frame| frame.function.as_str()));
        matches!(names[..], [leaf, "green_entry", ..] if is_work(leaf))
    })
}
