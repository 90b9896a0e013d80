//! The real libraries that publish spans and labels, for the tests of context.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt::{self, Package};
use crate::command::{Checked, cargo};
use crate::paths;

const DDTRACE: &str = "4.16.0";

/// A folder with Datadog's tracer, for the system's Python.
pub fn ddtrace() -> Result<PathBuf> {
    let folder = paths::cached(&format!("ddtrace-{DDTRACE}"))?;
    if !folder.join("ddtrace").exists() {
        apt::install(&[Package::with_file("python3-pip", "/usr/lib/python3/dist-packages/pip")])?;
        eprintln!("installing ddtrace into {}", folder.display());
        Command::new("/usr/bin/python3")
            .args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"])
            .arg(&folder)
            .arg(format!("ddtrace=={DDTRACE}"))
            .run()?;
    }
    Ok(folder)
}

/// The workload that uses Parca's crate.
pub fn custom_labels() -> Result<PathBuf> {
    apt::install(&[Package::with_file("libclang-dev", "/usr/share/doc/libclang-dev/copyright")])?;
    let target = paths::cached("custom-labels")?;
    cargo()
        .args([
            "build",
            "--locked",
            "--manifest-path=tests/workloads/custom_labels/Cargo.toml",
            "--target-dir",
        ])
        .arg(&target)
        .run()?;
    Ok(target.join("debug/custom-labelled"))
}
