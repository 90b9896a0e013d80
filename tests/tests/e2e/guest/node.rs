//! The whole node, from the initial PID namespace.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::metrics::Metrics;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::Guest;

#[test]
#[ignore = "profiles the whole machine, so it needs a guest"]
fn record_all_sees_other_namespaces_and_kernel_threads() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let mut red = sandbox.spawn(&[&actor("red").build()?, "pause", "spin", "999000"])?;
    red.resume()?;
    // Kernel threads write these pages back.
    let script = r#"while "$0" spin 100; do dd if=/dev/zero of=file bs=1M count=16; sync; done"#;
    let _green = sandbox.spawn(&["sh", "-c", script, &actor("green").build()?])?;

    let (output, metrics) = (sandbox.path("node.pb.gz"), sandbox.path("metrics"));
    let status = Command::new(cairn()?)
        .args(["record", "-a", "-F", "499", "-d", "4s", "-o", &output])
        .args(["--metrics-file", &metrics])
        .status()?;
    ensure!(status.success(), "{status}");

    let profile = Profile::read(&output)?;
    let accounts = Metrics::parse(&fs::read_to_string(metrics)?)?.accounts()?;
    ensure!(accounts.exported == profile.count(), "{accounts:?}");
    for colour in ["red", "green"] {
        profile.of_process(colour).ensure_runs(colour)?;
    }
    let threads = profile.only(|sample| sample.has("kthread"));
    threads.ensure_share("named workers", 0, |sample| {
        sample.passes(&["kthread", "worker_thread", "process_one_work"])
    })?;
    ensure!(
        threads.count_of(|sample| sample.user_frames().any(|it| it.is_named())) == 0,
        "kernel threads have user frames:\n{threads}"
    );
    let idle = profile.only(|sample| sample.has("do_idle"));
    ensure!(idle.count() == 0, "idle time is profiled:\n{idle}");
    Ok(())
}
