//! `cargo xtask lint`.

use anyhow::Result;

use crate::build_ebpf::cargo_for_bpf;
use crate::command::{Checked, cargo};
use crate::dist;

const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];

pub fn run() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    // The release profile shares its build scripts and macros with `cargo xtask test`.
    cargo()
        .args(["clippy", "--locked", "--release"])
        .args(["--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .run()?;
    cargo_for_bpf("clippy", &[])?.args(DENY_WARNINGS).run()?;
    dist::lint::run()
}
