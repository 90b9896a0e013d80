//! The released Cairn, which the benchmark measures today's against.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::command::{Checked, cargo};
use crate::paths;

const COMMIT: &str = "68a21c41606244a83fa5d852e8768cb139c40f54";

/// Names a binary of that commit, so that it need not be built.
pub const VARIABLE: &str = "CAIRN_TEST_RELEASED";

/// Builds the commit from the checkout's history into the cache, unless it is there.
pub fn binary() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os(VARIABLE) {
        return Ok(std::path::absolute(chosen)?);
    }
    let short = &COMMIT[..7];
    let folder = paths::cached(&format!("cairn-{short}"))?;
    let binary = folder.join("cairn");
    if binary.exists() {
        return Ok(binary);
    }
    let mut look_up = git(&["cat-file", "-e", COMMIT]);
    ensure!(
        look_up.stderr(Stdio::null()).status().is_ok_and(|status| status.success()),
        "the released commit {short} is not in this checkout's history; in a shallow clone run \
         `git fetch --unshallow`, or set {VARIABLE} to a binary of that commit"
    );
    eprintln!("building Cairn {short} into {}", folder.display());
    fs::create_dir_all(&folder)?;
    let source = tempfile::tempdir_in(&folder)?;
    let archive = source.path().join("source.tar");
    git(&["archive", COMMIT, "--output"]).arg(&archive).run()?;
    Command::new("tar").arg("-xf").arg(archive).current_dir(&source).run()?;
    cargo()
        .args(["build", "--locked", "--release", "--workspace", "--bin=cairn"])
        .arg("--target-dir=target")
        .current_dir(&source)
        .run()?;
    fs::rename(source.path().join("target/release/cairn"), &binary)?;
    Ok(binary)
}

fn git(arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.args(arguments).current_dir(paths::workspace());
    git
}
