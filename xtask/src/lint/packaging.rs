//! Checks that the published crates can be packaged, and that each package has all its files.
//!
//! Building the packages would take minutes. `cargo xtask dist --test-git` builds from a clean copy.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{Checked, cargo};
use crate::paths;

/// Each crate's name, its folder, and what it needs from there in order to build.
const PUBLISHED: [(&str, &str, &[&str]); 4] = [
    ("cairn", "agent", &["src", "page"]),
    ("cairn-ebpf", "agent-ebpf", &["src", "objects"]),
    ("cairn-profile", "agent/crates/profile", &["src"]),
    ("cairn-worker", "agent/crates/worker", &["src"]),
];

pub fn check() -> Result<()> {
    let packages = PUBLISHED.map(|(name, ..)| format!("--package={name}"));
    package().arg("--no-verify").args(&packages).run()?;
    for ((name, folder, needs), selection) in PUBLISHED.iter().zip(&packages) {
        let packed = package().args(["--list", selection]).read()?;
        let packed = BTreeSet::from_iter(packed.lines());
        let folder = paths::workspace().join(folder);
        let needed = Command::new("find")
            .args(*needs)
            .args(["-name", ".*", "-prune", "-o", "-type", "f", "-print"])
            .current_dir(folder)
            .read()?;
        let missing = Vec::from_iter(needed.lines().filter(|file| !packed.contains(file)));
        ensure!(missing.is_empty(), "the package {name} lacks {}", missing.join(", "));
    }
    Ok(())
}

fn package() -> Command {
    let mut command = cargo();
    command.args(["package", "--quiet", "--locked", "--allow-dirty"]);
    command
}
