//! The table of CPython's fields, from each version's headers.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Checked;
use crate::paths;
use crate::tools::conda;

pub const MINOR_VERSIONS: [u16; 6] = [9, 10, 11, 12, 13, 14];

const TABLE: &str = "agent/src/profiler/runtimes/python/layouts.rs";
const HEAD: &str = "\
//! Written by `cargo xtask layouts`, from each version's headers.

use cairn_ebpf::runtimes::python::{ABSENT, Layout};

use super::build::Version;

pub const VERSIONS: &[Version] = &[
";

/// conda-forge's build of that version, if there is micromamba to install it.
pub fn install(minor: u16) -> Result<Option<PathBuf>> {
    conda::install(&format!("python-3.{minor}"), &format!("python=3.{minor}"), "bin/python3")
}

pub fn run() -> Result<()> {
    let mut table = HEAD.to_owned();
    for minor in MINOR_VERSIONS {
        let fields = probe(minor)?;
        writeln!(table, "Version {{ minor: {minor}, layout: {},", layout(&fields, 1))?;
        let has_positions = fields.lines().any(|line| !line.ends_with(" -1"));
        let positions = has_positions.then(|| format!("Some({})", layout(&fields, 2)));
        writeln!(table, "debug_offsets: {} }},", positions.as_deref().unwrap_or("None"))?;
    }
    let path = paths::workspace().join(TABLE);
    fs::write(&path, table + "];")?;
    Command::new("rustfmt").arg(path).run()
}

/// A line for each field: its name, its offset and its position in the debug offsets, or -1.
fn probe(minor: u16) -> Result<String> {
    let prefix = install(minor)?.context("this task needs micromamba on PATH")?;
    super::probe("python", &[prefix.join(format!("include/python3.{minor}"))], &[])
}

fn layout(fields: &str, column: usize) -> String {
    let field = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        format!("{}: {},", words[0], words[column].replace("-1", "ABSENT"))
    };
    format!("Layout {{ {} }}", String::from_iter(fields.lines().map(field)))
}
