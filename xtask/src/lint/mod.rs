//! `cargo xtask lint`.

mod bpf_stack;
mod imports;
mod old_kernels;
mod packaging;
mod runtimes;
mod structure;

use std::process::Command;

use anyhow::Result;

use crate::build_ebpf::{Build, cargo_for_bpf};
use crate::command::{Checked, cargo};
use crate::tools::apt::{self, Package};
use crate::tools::npm;
use crate::{dist, paths};

const MYPY: &str = "/usr/bin/mypy";
const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];

type Check = fn() -> Result<()>;

/// The quickest come first.
pub const CHECKS: [(&str, Check); 9] = [
    ("structure", structure::check),
    ("runtimes", runtimes::check),
    ("linux-5.15", old_kernels::check_5_15),
    ("linux-5.10", old_kernels::check_5_10),
    ("format", format),
    ("types", types),
    ("packaging", packaging::check),
    ("clippy", clippy),
    ("deploy", dist::lint::run),
];

/// With no `names`, every check.
pub fn run(names: &[String]) -> Result<()> {
    let is_wanted = |name| names.is_empty() || names.iter().any(|it| it == name);
    CHECKS.iter().filter(|(name, _)| is_wanted(*name)).try_for_each(|(_, check)| check())
}

fn format() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path=tests/fuzz/Cargo.toml"]).run()
}

/// Those of the page's JavaScript, and of the Python workloads.
fn types() -> Result<()> {
    Command::new(npm::compiler()?)
        .args(["--checkJs", "--strict", "--project", "agent/page"])
        .current_dir(paths::workspace())
        .run()?;
    apt::install(&[Package::with_file("mypy", MYPY)])?;
    Command::new(MYPY)
        .args(["--strict", "--cache-dir=/dev/null", "tests/workloads"])
        .current_dir(paths::workspace())
        .run()
}

fn clippy() -> Result<()> {
    // The release profile shares its build scripts and macros with `cargo xtask test`.
    cargo()
        .args(["clippy", "--locked", "--release"])
        .args(["--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .run()?;
    for build in Build::ALL {
        cargo_for_bpf("clippy", build, &[])?.args(DENY_WARNINGS).run()?;
    }
    Ok(())
}
