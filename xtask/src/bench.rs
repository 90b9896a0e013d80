//! `cargo xtask bench`: what the unwinder achieves, and what it and each event cost.

use std::ffi::OsString;

use anyhow::Result;

use crate::test::Suite;

pub fn run(filters: &[OsString]) -> Result<()> {
    Suite::prepare()?.run_as_root(&["--bench=unwinding", "--bench=events", "--"], filters)
}
