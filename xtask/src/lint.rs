//! `cargo xtask lint`.

use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::build_ebpf::cargo_for_bpf;
use crate::command::{Checked, cargo};
use crate::tools::apt::{self, Package};
use crate::tools::typescript;
use crate::{dist, paths};

const MYPY: &str = "/usr/bin/mypy";
const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];

pub fn run() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path=tests/fuzz/Cargo.toml"]).run()?;
    Command::new(typescript::compiler()?)
        .args(["--checkJs", "--strict", "--project", "agent/page"])
        .current_dir(paths::workspace())
        .run()?;
    apt::install(&[Package::with_file("mypy", MYPY)])?;
    Command::new(MYPY)
        .args(["--strict", "--cache-dir=/dev/null", "tests/workloads"])
        .current_dir(paths::workspace())
        .run()?;
    // The release profile shares its build scripts and macros with `cargo xtask test`.
    cargo()
        .args(["clippy", "--locked", "--release"])
        .args(["--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .run()?;
    for arch in Arch::ALL {
        cargo_for_bpf("clippy", arch, &[])?.args(DENY_WARNINGS).run()?;
    }
    dist::lint::run()
}
