//! The agent, built for one machine, and the libraries that it runs with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::VERSION;
use super::tree::Tree;
use crate::arch::Arch;
use crate::command::{Checked, cargo};
use crate::paths;
use crate::tools::cross::Cross;

/// With the features that the tests see.
const BUILD: [&str; 5] = ["build", "--locked", "--profile=optimized", "--workspace", "--bin=cairn"];

pub struct Build {
    pub arch: Arch,
    pub binary: PathBuf,
    /// Where another machine's libraries are.
    libraries: Option<PathBuf>,
}

impl Build {
    /// The binary that the user chose, or else a fresh one.
    pub fn for_this_machine(chosen: Option<PathBuf>) -> Result<Self> {
        let build = |binary| Self { arch: Arch::HOST, binary, libraries: None };
        let Some(chosen) = chosen else {
            cargo().args(BUILD).run()?;
            return Ok(build(paths::release()?.with_file_name("optimized/cairn")));
        };
        let version = Command::new(&chosen).arg("--version").read()?;
        ensure!(
            version == format!("cairn {VERSION}"),
            "{} is {version}, and this checkout is cairn {VERSION}",
            chosen.display()
        );
        Ok(build(chosen))
    }

    pub fn for_arm64() -> Result<Self> {
        let cross = Cross::install()?;
        let libraries = Some(cross.root.join("usr/aarch64-linux-gnu/lib"));
        cross.cargo(&BUILD).run()?;
        Ok(Self { arch: Arch::Arm64, binary: cross.agent("optimized"), libraries })
    }

    pub fn copy_with_libraries(&self, tree: &Tree, name: &str) -> Result<()> {
        let Some(libraries) = &self.libraries else {
            return tree.copy_with_libraries(&self.binary, name);
        };
        tree.copy_executable(&self.binary, name)?;
        let needs = Command::new("readelf").arg("--dynamic").arg(&self.binary).read()?;
        let needs = needs.lines().filter(|line| line.contains("(NEEDED)"));
        let needs = needs.filter_map(|line| line.split(['[', ']']).nth(1));
        for library in needs.chain(["ld-linux-aarch64.so.1"]) {
            tree.copy_executable(libraries.join(library), &format!("lib/{library}"))?;
        }
        Ok(())
    }
}
