//! Two Go toolchains: one for `go tool pprof` and current binaries, one for the oldest binaries
//! that Cairn names.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::apt::{self, Package};
use super::conda;
use crate::paths;

pub struct Toolchains {
    pub current_folder: PathBuf,
    pub old_program: PathBuf,
}

pub fn install() -> Result<Toolchains> {
    // The `nocgo` builds bring no C compiler of their own. They do cgo with the system's.
    let mut current = match conda::install("go", "go-nocgo", "bin/go")? {
        Some(prefix) => prefix.join("bin/go"),
        None => system_go()?,
    };
    let old_program = if let Some(chosen) = env::var_os("CAIRN_TEST_OLD_GO") {
        chosen.into()
    } else if let Some(prefix) = conda::install("go-1.18", "go-nocgo=1.18", "bin/go")? {
        prefix.join("bin/go")
    } else {
        eprintln!(
            "note: the tests of old Go binaries will use {}; for Go 1.18, put micromamba on PATH \
             or set CAIRN_TEST_OLD_GO",
            current.display()
        );
        current.clone()
    };
    current.pop();
    Ok(Toolchains { current_folder: current, old_program })
}

fn system_go() -> Result<PathBuf> {
    apt::install(&[Package::with_program("golang-go", "go")])?;
    paths::program("go").context("golang-go is installed, but `go` is not on PATH")
}
