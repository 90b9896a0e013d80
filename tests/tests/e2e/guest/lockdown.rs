//! A kernel in lockdown. That cannot be undone, so this test has a guest to itself.

use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::Guest;
use crate::settings::{ensure_record_refused, ensure_refused};

#[test]
#[ignore = "locks the kernel down, so it needs a guest"]
fn integrity_works_and_confidentiality_is_named() -> Result<()> {
    Guest::new()?;
    let (with_file, without_file, cairn) = (Sandbox::new()?, Sandbox::new()?, cairn()?);
    with_file.run(&["mount", "-t", "securityfs", "none", "/sys/kernel/security"])?;
    const FILE: &str = "/sys/kernel/security/lockdown";
    ensure!(without_file.read(FILE).is_err(), "securityfs is mounted everywhere");

    fs::write(with_file.outside(FILE), "integrity")?;
    with_file.run(&[&cairn, "record", "--", "true"])?;

    fs::write(with_file.outside(FILE), "confidentiality")?;
    let mentions = ["lockdown=confidentiality", "lockdown=integrity"];
    for sandbox in [with_file, without_file] {
        ensure_record_refused(&sandbox, &[], &mentions)?;
        ensure_refused(&sandbox, &[&cairn, "run"], &mentions)?;
        let mut check = sandbox.spawn(&[&cairn, "check"])?;
        let (status, report) = (check.wait()?, check.stdout()?);
        let is_named =
            |line: &str| line.starts_with("FAIL  lockdown") && line.contains(mentions[0]);
        ensure!(!status.success() && report.lines().any(is_named), "{report}");
    }
    Ok(())
}
