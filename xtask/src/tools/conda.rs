//! conda-forge's packages, through micromamba.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Checked;
use crate::paths;

/// The cache folder `name`, with `packages` installed in it unless `proof` exists there already.
/// They may come with micromamba's flags. `None` if that would take micromamba, and there is none.
pub fn install(name: &str, packages: &str, proof: &str) -> Result<Option<PathBuf>> {
    let prefix = paths::cached(name)?;
    if prefix.join(proof).exists() {
        return Ok(Some(prefix));
    }
    let Some(micromamba) = paths::program("micromamba") else {
        return Ok(None);
    };
    eprintln!("installing {packages} into {}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let mut command = Command::new(micromamba);
    command
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages.split(' '));
    command.run()?;
    Ok(Some(prefix))
}

/// A program of `package`, from the cache folder `name`. Without micromamba, the one on `PATH`.
pub fn program(name: &str, package: &str, program: &str) -> Result<PathBuf> {
    let file = format!("bin/{program}");
    (install(name, package, &file)?.map(|prefix| prefix.join(file)))
        .or_else(|| paths::program(program))
        .with_context(|| format!("this task needs {program}; put it or micromamba on PATH"))
}
