//! `cargo xtask compare`: Cairn beside other profilers and real libraries, and beside itself.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Checked;
use crate::paths;
use crate::test::Suite;
use crate::tools::apt::{self, Package};
use crate::tools::{conda, npm, publishers};
use crate::vm::debian;

pub const PEERS: [&str; 10] = [
    "perf",
    "py-spy",
    "async-profiler",
    "cpu-prof",
    "excimer",
    "rbspy",
    "nytprof",
    "perf-map",
    "context",
    "gate",
];

pub fn run(peer: Option<String>) -> Result<()> {
    let peers = peer.as_deref().map_or(PEERS.into(), |peer| vec![peer]);
    let mut suite = Suite::prepare()?;
    if peers.contains(&"py-spy") {
        let library = "/usr/lib/python3/dist-packages/pycodestyle.py";
        apt::install(&[Package::with_file("python3-pycodestyle", library)])?;
        let py_spy = conda::program("py-spy", "py-spy", "py-spy")?;
        suite.environment.push(("CAIRN_TEST_PY_SPY", py_spy.into()));
    }
    if peers.contains(&"async-profiler") {
        suite.environment.push(("CAIRN_TEST_ASYNC_PROFILER", async_profiler()?.into()));
    }
    if peers.contains(&"cpu-prof") {
        let [tsc, library] = npm::script_and_input()?.map(OsString::from);
        suite.environment.extend([("CAIRN_TEST_TSC", tsc), ("CAIRN_TEST_TS_LIBRARY", library)]);
    }
    // Installed, these would change the system's interpreters.
    for (peer, variable, packages) in [
        ("excimer", "CAIRN_TEST_EXCIMER", &["php-excimer", "php-parser"][..]),
        ("nytprof", "CAIRN_TEST_NYTPROF", &["libdevel-nytprof-perl"]),
    ] {
        if peers.contains(&peer) {
            let root = debian::cached(peer, |into| debian::unpack_with_libraries(packages, into))?;
            suite.environment.push((variable, root.into()));
        }
    }
    if peers.contains(&"rbspy") {
        let rbspy = conda::program("rbspy", "rbspy", "rbspy")?;
        suite.environment.push(("CAIRN_TEST_RBSPY", rbspy.into()));
    }
    if peers.contains(&"context") {
        suite.environment.push(("CAIRN_TEST_CUSTOM_LABELS", publishers::custom_labels()?.into()));
    }
    let mut arguments = Vec::from(["--ignored", "--nocapture"].map(OsString::from));
    arguments.extend(peers.iter().map(|peer| format!("{}::", peer.replace('-', "_")).into()));
    suite.run_end_to_end(&arguments)
}

/// Its makers' archive, which holds the library.
fn async_profiler() -> Result<PathBuf> {
    let folder = paths::cached("async-profiler")?;
    let archive = folder.join("async-profiler-4.6.jar");
    if !archive.exists() {
        apt::install(&[Package::with_program("maven", "mvn")])?;
        Command::new("mvn")
            .args(["--quiet", "dependency:copy", "-Dartifact=tools.profiler:async-profiler:4.6"])
            .arg(format!("-DoutputDirectory={}", folder.display()))
            .run()?;
    }
    Ok(archive)
}
