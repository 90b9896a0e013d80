//! The least that a kernel must pass.

use anyhow::{Result, ensure};
use cairn_tests::colours::swap;
use cairn_tests::daemon::Daemon;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::{Sandbox, is_as_linux_5_15};
use cairn_tests::workload::NO_FRAME_POINTERS;

use super::Guest;

/// Which programs are loaded, and which of their branches are verified, depends on the settings.
#[test]
#[ignore = "needs a guest"]
fn the_programs_of_the_other_events_and_of_maps_load() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let hooks = if is_as_linux_5_15() { "syscalls" } else { "mmap_lock" };
    let daemon = Daemon::configured(
        &sandbox,
        &format!(
            "hooks: {hooks}\nevents: [wall, mmap, faults, heap, crash, oom, \
             {{name: 'sched:sched_process_fork', filter: 'comm ~ a*'}}]\n\
             context: {{threads: true, traces: true, labels: [user]}}"
        ),
    )?;
    daemon.stop()?;
    sandbox.run(&[&cairn()?, "record", "-e", "off-cpu", "--wakers", "--", "true"])?;
    let changes = sandbox.run(&[&cairn()?, "maps", "--", "true"])?;
    ensure!(changes.contains("/libc.so.6"), "{changes}");
    Ok(())
}

#[test]
#[ignore = "needs a guest"]
fn the_programs_load_and_unwind_libraries_that_replace_each_other() -> Result<()> {
    Guest::new()?;
    let command = swap("dlopen", 400, NO_FRAME_POINTERS)?;
    let recording = Sandbox::new()?.record(&command)?;
    let (profile, accounts) = (recording.profile, recording.metrics.accounts()?);
    ensure!(accounts.exported == profile.count() && accounts.dropped == 0);
    profile.ensure_no_wrong_name()?;
    for colour in ["red", "green"] {
        // Under emulation the loader takes most of the time, so the share is of the library's callers.
        let called = profile.only(|sample| sample.has(&format!("call_{colour}")));
        ensure!(called.count() * 50 > profile.count(), "{profile}");
        called
            .ensure_share(colour, 95, |sample| sample.runs(colour) && sample.root() == "_start")?;
    }
    Ok(())
}
