//! Go binaries, stripped as they are in production.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result, ensure};
use cairn_tests::elf::Elf;
use cairn_tests::pace::lengthened;
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::tools::go_tool;

fn stripped() -> Workload {
    Workload::new("gopher.go").flags(&["-ldflags=-s -w"])
}

fn old(workload: Workload) -> Result<Workload> {
    let go = env::var("CAIRN_TEST_OLD_GO").context("set CAIRN_TEST_OLD_GO to Go 1.18's `go`")?;
    Ok(workload.compiler(&go))
}

/// The samples of the scene. Those of the runtime's monitor thread are left out, since their number
/// depends on what it costs this machine to wake a thread.
fn record(program: &str, scene: &str) -> Result<Profile> {
    // A cold sample on the system stack has no copy of its goroutine's stack. So the samples that
    // come while the program's rules are being loaded must weigh little.
    let time = if matches!(scene, "cgo" | "systemstack") { lengthened(2500, 4) } else { 800 };
    let profile = Sandbox::new()?.record(&[program, scene, &time.to_string()])?.profile;
    Ok(profile.only(|sample| !sample.has("runtime.sysmon")))
}

fn check_plain(workload: Workload) -> Result<Profile> {
    let profile = record(&workload.build()?, "plain")?;
    profile.ensure_share("named and whole", 90, |sample| {
        sample.root() == "runtime.goexit"
            && sample.has_chain(&["runtime.main", "main.main", "main.outer", "main.inner"])
    })?;
    Ok(profile)
}

/// The C functions of a stripped binary may have no names, so this goes by the Go frames above them.
fn check_cgo(workload: Workload, switch: &str) -> Result<()> {
    let profile = record(&workload.with_source("gopher_cgo.go").build()?, "cgo")?;
    profile.ensure_share("from C back to main", 90, |sample| {
        sample.root() == "runtime.goexit"
            && sample.passes(&["main.main", "main.intoC", switch])
            && sample
                .user_frames()
                .next()
                .is_some_and(|leaf| !leaf.is_named() || leaf.function == "c_inner")
    })
}

fn check_systemstack(workload: Workload, switch: &str) -> Result<()> {
    let profile = record(&workload.build()?, "systemstack")?;
    profile.ensure_share("from the system stack back to main", 85, |sample| {
        sample.root() == "runtime.goexit"
            && sample.passes(&["main.main", "main.trace", switch, "runtime.Stack.func1"])
    })
}

#[test]
fn names_and_lines_agree_with_go_tool_addr2line() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, stripped().build()?);
    let elf = Elf::read(&program)?;
    let mut found = BTreeMap::new();
    let signals = record(&program, "signals")?;
    signals.ensure_share("in the signal handler", 1, |sample| sample.has("runtime.sigtramp"))?;
    for profile in [check_plain(stripped())?, record(&program, "systemstack")?, signals] {
        for sample in &profile.samples {
            for location in sample.frames.split_inclusive(|frame| !frame.inlined) {
                let (innermost, enclosing) = (&location[0], &location[location.len() - 1]);
                if innermost.path() == program {
                    let address = elf.address_of(innermost.offset).context("not in code")?;
                    let place = format!("{}:{}", innermost.source, innermost.line);
                    found.insert(address, [enclosing.function.clone(), place]);
                }
            }
        }
    }
    let mut addr2line = go_tool(&sandbox, &["addr2line", &program])?;
    for address in found.keys() {
        addr2line.send(&format!("{address:#x}\n"))?;
    }
    let answer = addr2line.finish()?;
    let lines = Vec::from_iter(answer.lines());
    ensure!(lines.len() == 2 * found.len(), "{answer}");
    for ((address, found), expected) in found.iter().zip(lines.chunks(2)) {
        ensure!(found == expected, "at {address:#x}: {found:?}, not {expected:?}");
    }
    Ok(())
}

#[test]
fn pie() -> Result<()> {
    check_plain(stripped().flags(&["-buildmode=pie"])).map(drop)
}

#[test]
fn cgo() -> Result<()> {
    check_cgo(stripped(), "runtime.cgocall")
}

#[test]
fn cgo_with_symbols() -> Result<()> {
    let program = Workload::new("gopher.go").with_source("gopher_cgo.go").build()?;
    record(&program, "cgo")?.ensure_share("named in both languages", 90, |sample| {
        sample.passes(&["main.main", "main.intoC", "c_outer", "c_inner"])
    })
}

#[test]
fn systemstack() -> Result<()> {
    check_systemstack(stripped(), "runtime.Stack")
}

/// Before Go 1.21, only the goroutine's own record, and no stack, holds the direct caller of a
/// function that switches stacks.
#[test]
fn old_go() -> Result<()> {
    check_plain(old(stripped())?)?;
    check_systemstack(old(stripped())?, "runtime.systemstack")
}

#[test]
fn old_go_with_pie_and_cgo() -> Result<()> {
    check_cgo(old(stripped().flags(&["-buildmode=pie"]))?, "runtime.asmcgocall")
}
