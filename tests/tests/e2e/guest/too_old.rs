//! Linux 5.10.

use anyhow::{Result, ensure};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::Guest;
use crate::settings::{ensure_record_refused, ensure_refused};

#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn one_sentence_names_what_is_missing() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let mentions = ["lacks the BPF helper bpf_for_each_map_elem", "Linux 5.15 or later"];
    ensure_record_refused(&sandbox, &[], &mentions)?;
    ensure_refused(&sandbox, &[&cairn()?, "run"], &mentions)
}

/// 5.10 keeps its mappings as 5.15 does, and no newer kernel that can be booted here does.
#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn the_programs_for_5_15_can_read_a_red_black_tree_of_mappings() -> Result<()> {
    Guest::new()?;
    // Before Linux 5.11, maps count as locked memory.
    let mut check =
        Sandbox::new()?.spawn(&["prlimit", "--memlock=unlimited", &cairn()?, "check"])?;
    let (status, report) = (check.wait()?, check.stdout()?);
    ensure!(!status.success() && report.contains("\nok    fallbacks "), "{report}");
    Ok(())
}
