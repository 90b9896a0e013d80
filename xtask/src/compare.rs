//! `cargo xtask compare`: Cairn beside `perf record`, on real programs.

use std::ffi::OsString;

use anyhow::Result;

use crate::test::Suite;

pub fn run() -> Result<()> {
    Suite::prepare()?.run_end_to_end(&["--ignored", "--nocapture", "perf::"].map(OsString::from))
}
