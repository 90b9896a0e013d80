//! `cargo xtask run`: from a checkout to a flame graph.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::command::{Checked, as_root, cargo};
use crate::paths;
use crate::tools::apt;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

pub fn run(arguments: &[OsString]) -> Result<()> {
    apt::install(&[apt::C_COMPILER])?;
    cargo().args(["build", "--locked", "--release"]).run()?;
    // Where the address may have been changed, the daemon's own log line is the one to trust.
    let configured = arguments.iter().any(|argument| {
        let argument = argument.to_string_lossy();
        argument.starts_with("--listen") || argument.starts_with("--config")
    });
    if !configured && env::var_os("CAIRN_LISTEN").is_none() {
        eprintln!("Flame graphs of the last 15 minutes: http://{DEFAULT_ADDRESS}/ (Ctrl-C stops)");
    }
    let error = as_root(paths::release()?.join("cairn"))?.arg("run").args(arguments).exec();
    Err(error).context("cannot start cairn")
}
