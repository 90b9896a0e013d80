//! `cargo xtask compare`: Cairn beside `perf record`, on real programs.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;

use crate::test::Suite;
use crate::tools::apt::{self, Package};

pub fn run() -> Result<()> {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let ubuntu = release.lines().any(|line| line == "ID=ubuntu");
    let perf = if ubuntu {
        "linux-tools-generic"
    } else {
        "linux-perf"
    };
    apt::install(&[Package::with_program(perf, "perf")])?;
    Suite::prepare()?.run_end_to_end(&["--ignored", "--nocapture", "perf::"].map(OsString::from))
}
