//! The programs for Linux 5.15, on this kernel. `cargo xtask test-5.15` runs every test with them.

use anyhow::{Result, ensure};
use cairn_tests::colours::swap;
use cairn_tests::daemon::Daemon;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::NO_FRAME_POINTERS;

use crate::settings::ensure_refused;

const SWITCHED: [&str; 2] = ["env", "CAIRN_AS_LINUX_5_15=1"];

#[test]
fn the_log_says_why_the_fallbacks_are_used() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut command = Daemon::command(&sandbox, "")?;
    command.env("CAIRN_AS_LINUX_5_15", "true");
    let daemon = Daemon::from_command(&sandbox, command)?;
    ensure!(daemon.process.stderr()?.contains("CAIRN_AS_LINUX_5_15 is set"));
    daemon.stop()
}

#[test]
fn the_fallbacks_unwind_libraries_that_replace_each_other() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let (output, workload) =
        (sandbox.new_path("out.pb.gz"), swap("dlopen", 400, NO_FRAME_POINTERS)?);
    let mut words = [&SWITCHED[..], &[&cairn, "record", "-F499", "-o", &output]].concat();
    ensure_refused(
        &sandbox,
        &[&words[..], &["--hooks=mmap_lock", "--", "true"]].concat(),
        &["mmap_lock"],
    )?;

    words.push("--");
    words.extend(workload.iter().map(String::as_str));
    sandbox.run(&words)?;
    let profile = Profile::read(&output)?;
    profile.ensure_no_wrong_name()?;
    for colour in ["red", "green"] {
        let called = profile.only(|sample| sample.has(&format!("call_{colour}")));
        ensure!(called.count() * 50 > profile.count(), "{profile}");
        called.ensure_share(colour, 95, |it| it.runs(colour) && it.root() == "_start")?;
    }
    Ok(())
}
