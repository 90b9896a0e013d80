//! `cargo xtask conformance`: delivery to real servers.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::command::Checked;
use crate::paths;
use crate::test::Suite;

const PYROSCOPE: &str = "CAIRN_TEST_PYROSCOPE";

pub fn run() -> Result<()> {
    let mut suite = Suite::prepare()?;
    add_otlp_receiver(&mut suite)?;
    let mut arguments = vec!["--ignored", "conformance::"];
    match env::var_os(PYROSCOPE) {
        Some(program) => suite.environment.push((PYROSCOPE, std::path::absolute(program)?.into())),
        None => {
            eprintln!("skipped for Pyroscope: {PYROSCOPE} names no server's program");
            arguments.push("--skip=conformance::pyroscope::");
        }
    }
    suite.run_end_to_end(&Vec::from_iter(arguments.into_iter().map(OsString::from)))
}

/// Builds the Collector's receiver, and names it to the tests.
pub fn add_otlp_receiver(suite: &mut Suite) -> Result<()> {
    let receiver = paths::cached("otlp-receiver")?;
    Command::new("go")
        .envs(suite.environment.iter().cloned())
        .args(["build", "-o"])
        .arg(&receiver)
        .current_dir(paths::workspace().join("tests/workloads/otlp_receiver"))
        .run()?;
    suite.environment.push(("CAIRN_TEST_OTLP_RECEIVER", receiver.into()));
    Ok(())
}
