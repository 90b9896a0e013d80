//! What is missing on Linux 5.10. What works there has the usual tests.

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::profile::Sample;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::SOURCES;

use super::Guest;
use crate::scripts::is_interpreted;
use crate::settings::{ensure_record_refused, ensure_refused};

const MISSING: &str = "no other event, no frames of interpreters and VMs, and no spans";

#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn other_events_and_maps_are_refused_in_one_sentence() -> Result<()> {
    Guest::new()?;
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    for event in ["off-cpu", "cpu,page-faults", "heap", "crash"] {
        let name = event.trim_start_matches("cpu,");
        ensure_record_refused(&sandbox, &["-e", event], &[name, "needs Linux 5.15"])?;
    }
    ensure_refused(&sandbox, &[&cairn, "maps", "--", "true"], &["maps needs Linux 5.15"])?;
    let limited = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-sys_resource"];
    ensure_refused(&sandbox, &[&limited[..], &[&cairn, "run"]].concat(), &["CAP_SYS_RESOURCE"])
}

/// 5.10 keeps its mappings as 5.15 does, and no newer kernel that can be booted here does.
#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn check_and_the_log_list_what_is_missing_and_the_tree_of_mappings_is_read() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let report = sandbox.run(&[&cairn()?, "check"])?;
    ensure!(report.contains(MISSING) && report.contains("\nok    fallbacks "), "{report}");
    let daemon = Daemon::start(&sandbox, &[])?;
    ensure!(daemon.process.stderr()?.contains(MISSING));
    daemon.stop()
}

#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn an_interpreter_has_whole_native_stacks_and_its_threads() -> Result<()> {
    Guest::new()?;
    let script = format!("{SOURCES}/spinner.pl");
    let profile = Sandbox::new()?.record(&["perl", &script, "chain", "5000", "5"])?.profile;
    ensure!(!profile.frames().any(is_interpreted), "{profile}");
    profile.of_process("busy").ensure_share("whole", 95, |it: &Sample| {
        it.reaches_its_threads_start() && it.has("perl_run") && it.label("thread") == "busy"
    })
}
