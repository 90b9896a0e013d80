//! The least that a kernel must pass.

use anyhow::{Result, ensure};
use cairn_tests::colours::swap;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::NO_FRAME_POINTERS;

use super::Guest;

/// Cairn starts only if the verifier has accepted every one of its programs.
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
        profile
            .ensure_share(colour, 30, |sample| sample.runs(colour) && sample.root() == "_start")?;
    }
    Ok(())
}
