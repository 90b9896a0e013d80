//! `cargo xtask compare`: Cairn beside `perf record` and py-spy, on real programs.

use std::ffi::OsString;

use anyhow::Result;

use crate::test::Suite;
use crate::tools::apt::{self, Package};
use crate::tools::conda;

pub fn run(peer: Option<String>) -> Result<()> {
    let peers = peer.as_deref().map_or(vec!["perf", "py-spy"], |peer| vec![peer]);
    let mut suite = Suite::prepare()?;
    if peers.contains(&"py-spy") {
        let library = "/usr/lib/python3/dist-packages/pycodestyle.py";
        apt::install(&[Package::with_file("python3-pycodestyle", library)])?;
        let py_spy = conda::program("py-spy", "py-spy", "py-spy")?;
        suite.environment.push(("CAIRN_TEST_PY_SPY", py_spy.into()));
    }
    let mut arguments = Vec::from(["--ignored", "--nocapture"].map(OsString::from));
    arguments.extend(peers.iter().map(|peer| format!("{}::", peer.replace('-', "_")).into()));
    suite.run_end_to_end(&arguments)
}
