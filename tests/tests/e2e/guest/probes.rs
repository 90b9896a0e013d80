//! Kprobes, which need a kernel that has them. An older one also has a perf event for each uprobe.

use anyhow::{Result, ensure};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::Guest;

#[test]
#[ignore = "needs a guest"]
fn a_kprobe_counts_each_call_and_a_misspelt_one_gets_suggestions() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let script = "for n in 1 2 3 4 5; do printf a; done";
    let profile =
        sandbox.record_event("kprobe:vfs_write/period=1/", &["sh", "-c", script])?.profile;
    let whole = profile
        .count_of(|it| it.passes(&["ksys_write", "vfs_write"]) && it.reaches_its_threads_start());
    ensure!(profile.count() == 5 && whole == 5, "{profile}");
    let mut refused =
        sandbox.spawn(&[&cairn()?, "record", "-e", "kprobe:vfs_wrte", "--", "true"])?;
    ensure!(!refused.wait()?.success() && refused.stderr()?.contains("the nearest are vfs_write"));
    Ok(())
}
