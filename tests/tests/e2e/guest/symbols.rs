//! The kernel's own names.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::elf::hex;
use cairn_tests::pace::eventually;
use cairn_tests::profile::{Frame, Profile};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use super::Guest;

#[test]
#[ignore = "changes a sysctl, so it needs a guest"]
fn with_kptr_restrict_2_kernel_frames_are_hidden_and_user_frames_named() -> Result<()> {
    let _hidden = Guest::new()?.set("/proc/sys/kernel/kptr_restrict", "2")?;
    let frames = Workload::new("frames.c").build()?;
    let recording = Sandbox::new()?.record(&[&frames, "system-call", "500"])?;
    recording.metrics.accounts()?;
    let (profile, said) = (recording.profile, recording.stderr);
    ensure!(said.matches("kptr_restrict").count() == 1, "{said}");
    profile.ensure_share("hidden below named callers", 50, |sample| {
        sample.passes(&["main", "through_system_call", "[kernel: symbols hidden]"])
    })?;
    let shown = profile.frames().find(|frame| frame.offset >> 63 == 1);
    ensure!(shown.is_none(), "a kernel address is shown: {shown:?}");
    Ok(())
}

/// Requires frames in `module`, each named as `/proc/kallsyms` has it.
fn ensure_named_in(profile: &Profile, module: &str) -> Result<()> {
    let owner = format!("[{module}]");
    let mut functions = Vec::new();
    for line in fs::read_to_string("/proc/kallsyms")?.lines() {
        if let Some(symbol) = line.strip_suffix(&owner)
            && let [address, "t" | "T", name] = Vec::from_iter(symbol.split_whitespace())[..]
        {
            functions.push((hex(address)?, name.to_owned()));
        }
    }
    functions.sort();
    let frames: Vec<&Frame> = profile.frames().filter(|it| it.path() == owner).collect();
    ensure!(!frames.is_empty(), "no frame is in {module}:\n{profile}");
    for frame in frames {
        let holder = functions.iter().rfind(|(start, _)| *start <= frame.offset);
        let (_, name) = holder.with_context(|| format!("{frame:?} is outside {module}"))?;
        ensure!(frame.function == *name, "{frame:?} is in {name}");
    }
    Ok(())
}

#[test]
#[ignore = "loads kernel modules, so it needs a guest"]
fn modules_loaded_after_the_start_are_named_and_never_after_their_predecessor() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    // The agent reads the kernel's symbols for its first kernel frame.
    daemon.profile(1)?;
    let mut gone = Vec::new();
    for (module, device) in [("brd", "if=/dev/ram0"), ("null_blk", "if=/dev/nullb0")] {
        sandbox.run(&["/busybox/modprobe", module])?;
        let script = r#"while dd "$0" of=/dev/null bs=4k count=4k iflag=direct; do [ -e stop ] && break; done; rm stop"#;
        let mut reader = sandbox.spawn(&["sh", "-c", script, device])?;
        eventually(|| ensure_named_in(&daemon.profile(1)?, module))?;
        let profile = daemon.profile(1)?;
        ensure_named_in(&profile, module)?;
        let stale = (profile.frames()).find(|frame| gone.iter().any(|it| it == frame.path()));
        ensure!(stale.is_none(), "{stale:?}");
        sandbox.write("stop", "")?;
        reader.finish()?;
        sandbox.run(&["/busybox/rmmod", module])?;
        gone.push(format!("[{module}]"));
    }
    daemon.metrics()?;
    daemon.stop()
}
