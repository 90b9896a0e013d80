//! Linux 5.10.

use anyhow::Result;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::Guest;
use crate::settings::{ensure_record_refused, ensure_refused};

#[test]
#[ignore = "needs a guest with Linux 5.10"]
fn one_sentence_names_what_is_missing() -> Result<()> {
    Guest::new()?;
    let sandbox = Sandbox::new()?;
    let mentions = ["lacks the BPF helper bpf_loop", "Linux 5.17 or later"];
    ensure_record_refused(&sandbox, &[], &mentions)?;
    ensure_refused(&sandbox, &[&cairn()?, "run"], &mentions)
}
